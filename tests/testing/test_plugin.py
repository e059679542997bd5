import subprocess
import sys

import pytest

SUITE = """
import pytest
from onnx_assay.testing import assert_correct

RELU = "g (float[N] x) => (float[N] y) { y = Relu(x) }"

def test_relu(assay_runtime):
    assert_correct(RELU, assay_runtime)

def test_transform(assay_transform):
    raise RuntimeError
"""
SUBJECTS = """
class Wrong:
    def run(self, model, inputs):
        return {"y": abs(inputs["x"])}

class Young:
    def run(self, model, inputs):
        raise NotImplementedError("Relu comes next year")
"""


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-rs", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300).stdout


def test_subjects_from_the_command_line_in_parallel(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "mine.py").write_text(SUBJECTS)
    subjects = ["ort", "py:mine:Wrong", "py:mine:Young", "ort,provider=Absent", "ortt"]
    options = [f"--assay-on={subject}" for subject in subjects]
    output = run_pytest(tmp_path, "-n2", "--assay-seed=7", "--assay-repro=found", *options)
    assert "1 failed, 1 passed, 3 skipped, 1 error" in output
    for text in ("Relu comes next year", "no provider 'Absent'", "give --assay-with", "seed: 7"):
        assert text in output
    assert "y = Relu(x)" in output and "outcomes.py" not in output
    assert len(list(tmp_path.glob("found/test_relu-py-mine-Wrong-*/*/repro.py"))) == 1


def test_a_project_that_does_not_use_it_loads_nothing_and_sees_nothing(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    assert 'onnx_assay.testing.plugin' in sys.modules\n"
        "    assert not {'onnx', 'numpy', 'rich', 'onnx_assay.core'} & set(sys.modules)\n"
    )
    output = run_pytest(tmp_path)
    assert "1 passed" in output and "assay" not in output


def test_one_worker_serves_every_assertion():
    import psutil

    from onnx_assay.testing import assert_correct

    model, workers = "g (float[2] x) => (float[2] y) { y = Relu(x) }", []
    for runtime in ("ort", "ort:none", "ort"):
        assert_correct(model, runtime, trials=1)
        workers.append({child.pid for child in psutil.Process().children()})
    assert workers[0] and workers[2] <= workers[0]
