"""A fault of the machine is named, blames no tool, and leaves no file or process behind."""

import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

ROOT = Path(__file__).parents[2]
TEXT = """<ir_version: 10, opset_import: ["": 18]>
    g (float[200,200] x) => (float[200,200] y) { t = Mul(x, w)  y = Neg(t) }"""
# Only the graph that the runtime saves is large, so only looking inside it fails.
FOLDED = """<ir_version: 10, opset_import: ["": 18]> g (float[1,200] x) => (float[1,200] y)
    <int64[2] s = {200, 200}> { w = ConstantOfShape<value = float[1] {2}>(s)
    t = MatMul(x, w)  y = Neg(t) }"""
ROOM = 50_000  # Bytes, which is less than any tensor here.


def unchanged(model):
    return model


def waiting(model):
    if Path("../pid").exists():  # A diagnosis calls it again.
        os.kill(os.getpid(), signal.SIGKILL)
    Path("../draft").write_text(str(os.getpid()))
    Path("../draft").rename("../pid")
    time.sleep(120)


@pytest.fixture
def start(tmp_path):
    """Starts a command beside some models, and checks afterwards that it left nothing."""
    folder, temporary = tmp_path / "models", tmp_path / "temporary"
    folder.mkdir()
    temporary.mkdir()
    model = onnx.parser.parse_model(TEXT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((200, 200), "f"), "w"))
    onnx.save(model, folder / "whole.onnx")
    onnx.save(model, folder / "apart.onnx", save_as_external_data=True, location="weights")
    (folder / "bare.onnxtxt").write_text(TEXT.replace("(x, w)", "(x, x)"))
    (folder / "folded.onnxtxt").write_text(FOLDED)
    (folder / "out.onnx").write_text("what was here before")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    def run(line, room=resource.RLIM_INFINITY, output=subprocess.PIPE):
        def prepare():
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        return subprocess.Popen(
            [sys.executable, "-B", "-m", "onnx_assay", *shlex.split(line)],
            cwd=folder,
            env={**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": f"{ROOT}:{ROOT / 'src'}"},
            stdout=output,
            stderr=subprocess.STDOUT if output is subprocess.PIPE else subprocess.PIPE,
            text=True,
            preexec_fn=prepare,
        )

    yield run
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("inline whole.onnx -o out.onnx", "cannot write out.onnx"),
        ("run whole.onnx -o out.npz", "cannot write out.npz"),
        ("check bare.onnxtxt", "set TMPDIR"),
        ("check folded.onnxtxt", "set TMPDIR"),
        ("check apart.onnx --on py:tests.robustness.test_faults:unchanged", "set TMPDIR"),
        ("check whole.onnx --on 'cmd:cp {in} {out}'", "set TMPDIR"),
    ],
)
def test_a_full_disk_is_named_and_blames_no_tool(start, line, words):
    process = start(line, ROOM)
    assert words in process.communicate()[0]
    assert process.returncode == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["compare bare.onnxtxt bare.onnxtxt", "show bare.onnxtxt", "-h"])
def test_a_full_standard_output_is_no_verdict(start, line):
    with Path("/dev/full").open("w") as full:
        process = start(line, output=full)
    assert process.communicate()[1] == "error: cannot write the output: No space left on device.\n"
    assert process.returncode == 2


def test_a_closed_pipe_keeps_the_verdict(start):
    process = start("compare bare.onnxtxt bare.onnxtxt")
    process.stdout.close()
    assert process.wait() == 0


def test_a_transform_is_not_blamed_for_the_name_of_a_file_beside_it(start):
    process = start("check apart.onnx --on py:tests.robustness.test_faults:unchanged")
    assert "proved" in process.communicate()[0]


@pytest.mark.parametrize(
    ("victim", "sent", "code", "words"),
    [("worker", signal.SIGKILL, 1, "crash"), ("us", signal.SIGINT, 130, "nterrupted")],
)
def test_a_killed_worker_and_ctrl_c_leave_nothing(start, tmp_path, victim, sent, code, words):
    process = start("apply apart.onnx --with py:tests.robustness.test_faults:waiting -o out.onnx")
    while not (tmp_path / "pid").exists() and process.poll() is None:
        time.sleep(0.02)
    family = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid if victim == "us" else int((tmp_path / "pid").read_text()), sent)
    assert words in process.communicate()[0]
    assert process.returncode == code
    assert not psutil.wait_procs(family, timeout=10)[1]
