"""A folder of small models, and the command run in it."""

import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_assay.cli import main

HEADER = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'
MODELS = {
    "double": "g (float[N,2] x) => (float[N,2] y) { y = Add(x, x) }",
    "renamed": "g (float[N,2] x) => (float[N,2] y) { t = Identity(x)  y = Add(t, x) }",
    "square": "g (float[N,2] x) => (float[N,2] y) { y = Mul(x, x) }",
    "broken": "g (float[N,2] x) => (float[N,2] y) { y = Add(x, gone) }",
    "unknown": "g (float[N,2] x) => (float[N,2] y) { y = own.Secret(x) }",
    "echo": """g (float[B,W] x, int64[2] ids, bool on) => (float[B,W] a, int64[2] b, bool c) {
        a = Identity(x)  b = Identity(ids)  c = Identity(on) }""",
    "calling": """g (float[N,2] x) => (float[N,2] y) { y = own.Twice(x) }
        <domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }""",
}


@pytest.fixture
def assay(tmp_path, monkeypatch):
    """Takes a command line as it is typed. No command may end in a traceback."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        Path(f"{name}.onnxtxt").write_text(f"{HEADER} {text}")

    def run(line, **settings):
        return CliRunner().invoke(
            main, shlex.split(line), catch_exceptions=False, prog_name="onnx-assay", **settings
        )

    return run


@pytest.fixture
def refused(assay, tmp_path):
    """The message of a command that must exit with 2 and leave every file as it was."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(line):
        before = files()
        result = assay(line)
        assert (result.exit_code, result.stdout) == (2, "")
        assert files() == before
        return result.stderr

    return run
