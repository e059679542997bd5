"""Each case in `tests/faults` is a kind of false pass or false alarm, with its right verdicts."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_assay.cli import main

FOLDER = Path(__file__).parents[1] / "faults"
CASES = sorted(file.parent for file in FOLDER.glob("*/*/case.json"))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_case_gives_one_of_its_verdicts(folder, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    models = [*folder.glob("model.*")] or [folder / "before.onnxtxt", folder / "after.onnxtxt"]
    inputs = [word for file in folder.glob("inputs.*") for word in ("--inputs", file)]
    command = ["check" if len(models) == 1 else "compare", *models, *inputs, *case["options"]]
    report = tmp_path / "report.json"
    arguments = map(str, [*command, "--no-diagnose", "--json", report])
    run = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    (result,) = json.loads(report.read_text())["results"]
    assert result["verdict"] in case["verdicts"], run.output
    if len(models) == 2 and result["verdict"] == "differs":
        assert "shown" in [change["status"] for change in result["changes"]]
        assert result["nodes"]
