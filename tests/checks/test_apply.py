import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import onnx_assay as assay
from onnx_assay.cli.main import main
from tests.diagnosis import faulty
from tests.diagnosis.helpers import X, chain, operators_of, parsed
from tests.known_cases import known_case, needs


def test_a_sound_result_is_written(tmp_path):
    def tidy(model):
        model.graph.node[0].op_type = "Identity"
        return model

    report = assay.apply(chain("Abs", "Abs"), tidy, tmp_path / "out.onnx")
    assert report.ok
    assert report.results[0].written == str(tmp_path / "out.onnx")
    assert operators_of(onnx.load(tmp_path / "out.onnx").graph.node) == ["Identity", "Abs"]


@pytest.mark.parametrize("transform", [faulty.optimiser, [lambda model: model, faulty.optimiser]])
def test_every_guilty_pass_is_left_out_and_no_other(transform, tmp_path):
    model = chain("Floor", "Ceil", "Sin", "Cos", "Abs", "Neg")
    report = assay.apply(model, transform, tmp_path / "out.onnx")
    assert report.ok
    assert sorted(report.results[0].passes) == ["abs_neg", "floor_ceil", "sin_cos", "sin_cos_again"]
    assert assay.evaluate(tmp_path / "out.onnx", X)["y"] == pytest.approx(
        -np.abs(np.cos(np.sin(np.floor(X["x"]))))
    )


def test_without_a_cure_the_old_file_stays(tmp_path):
    (tmp_path / "out.onnx").write_text("old")
    report = assay.apply(chain("Abs", "Neg", "Atan"), faulty.optimiser, tmp_path / "out.onnx")
    (result,) = report.results
    assert (report.exit_code, result.written, operators_of(result.nodes)) == (1, None, ["Atan"])
    assert "nothing was written" in result.warnings[0]
    assert (tmp_path / "out.onnx").read_text() == "old"


def test_what_cannot_be_verified_is_not_written(tmp_path):
    def rename(model):
        model.graph.node[0].op_type = "Other"
        return model

    model = parsed("g (float[2] x) => (float[2] y) { y = own.Unknown(x) }")
    assert assay.apply(model, rename, tmp_path / "out.onnx").exit_code == 3
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("model.onnx", "is an input"),
        ("inputs.npz", "is an input"),
        (".", "is a folder"),
        ("absent/out.onnx", "does not exist"),
        ("out.onnxtxt", "text"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(output, words, tmp_path):
    onnx.save(chain("Abs"), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **X)
    calls = []
    with pytest.raises(assay.AssayError, match=words):
        assay.apply(
            tmp_path / "model.onnx", calls.append, tmp_path / output, tmp_path / "inputs.npz"
        )
    assert not calls


def test_a_runtime_is_refused(tmp_path):
    with pytest.raises(assay.AssayError, match="is a runtime"):
        assay.apply(chain("Abs"), faulty.runtime, tmp_path / "out.onnx")


@needs("onnxoptimizer")
def test_the_command_writes_a_model_without_the_guilty_pass(tmp_path):
    case = known_case("onnxoptimizer-zero-pad-into-maxpool")
    output, stored = str(tmp_path / "out.onnx"), str(tmp_path / "report.json")
    command = ["apply", str(case.model_path), "--with", case.subject, "-o", output, "--json"]
    assert CliRunner().invoke(main, [*command, output]).exit_code == 2
    ran = CliRunner().invoke(main, [*command, stored])
    assert ran.exit_code == 0
    assert "left out" in ran.stdout
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["passes"] == [
        case.guilty_pass
    ]
    assert np.array_equal(assay.evaluate(output, case.inputs)["y"], case.expected["y"])
