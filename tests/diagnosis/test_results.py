"""What a diagnosis adds to the results of `check` and `compare`."""

import copy

import onnx
import pytest
from click.testing import CliRunner

import onnx_assay as assay
from onnx_assay.cli.main import main
from onnx_assay.render import plain_text
from tests.diagnosis import faulty
from tests.diagnosis.helpers import X, buried, chain, finding, operators_of, status_of


def test_a_result_is_stored_and_shown_with_its_diagnosis(tmp_path):
    report = assay.check(buried("Atan"), [faulty.runtime], X)
    report.save(tmp_path / "report.json")
    assert assay.Report.load(tmp_path / "report.json") == report
    assert operators_of(onnx.parser.parse_model(report.results[0].smallest).graph.node) == ["Atan"]
    assert "the kernel's or the importer's" in plain_text(report)


def test_a_chain_blames_its_link_in_the_names_of_the_users_model():
    def expand(model):
        """Rightly, into nodes with new names that the runtime gets wrong."""
        nodes = list(model.graph.node)
        nodes[1:2] = [
            onnx.parser.parse_node(text)
            for text in ("a = Softplus(v0)", "b = Abs(a)", "c = Neg(b)", "v1 = Neg(c)")
        ]
        graph = onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output)
        model.graph.CopyFrom(graph)
        return model

    result = finding(chain("Sinh", "Softplus", "Softsign"), [expand, faulty.runtime])
    assert (result.subject, result.link, result.passes) == ("expand+faulty", "faulty", ("abs_neg",))
    assert [(node.name, node.op_type) for node in result.nodes] == [("n1", "Softplus")]
    assert "Abs" in result.smallest


def test_ctrl_c_in_a_diagnosis_keeps_the_verdicts_so_far():
    calls = []

    def interrupted(model):
        if calls:
            raise KeyboardInterrupt
        calls.append(model)
        return faulty.optimiser(model)

    with pytest.raises(KeyboardInterrupt) as stop:
        assay.check(buried("Abs", "Neg"), [faulty.runtime, interrupted, faulty.optimiser], X)
    report = stop.value.report
    assert report.interrupted
    assert [(r.verdict, r.passes) for r in report.results] == [
        ("differs", ("abs_neg",)),
        ("differs", ()),
    ]


def test_two_models_are_cut_to_where_they_part(tmp_path):
    before = buried("Abs", "Neg")
    after = faulty.optimiser(copy.deepcopy(before))
    (result,) = assay.compare(before, after, X, repro=tmp_path).results
    assert [(node.name, node.op_type) for node in result.nodes] == [("n12", "Identity")]
    model = onnx.load(f"{result.reproducer}/model.onnx")
    assert operators_of(model.graph.node) == ["Neg"]
    assert status_of(result.reproducer) == 1
    onnx.save(model, f"{result.reproducer}/after.onnx")
    assert status_of(result.reproducer) == 0


def test_the_command_diagnoses_unless_told_not_to(tmp_path):
    onnx.save(chain("Abs", "Neg"), tmp_path / "model.onnx")
    command = ["check", str(tmp_path / "model.onnx"), "--on", "py:tests.diagnosis.faulty:runtime"]
    whole = CliRunner().invoke(main, [*command, "--repro", str(tmp_path / "out")])
    plain = CliRunner().invoke(main, [*command, "--no-diagnose"])
    assert whole.exit_code == plain.exit_code == 1
    assert "abs_neg" in whole.stdout
    assert "abs_neg" not in plain.stdout
    assert (tmp_path / "out" / "faulty-abs-neg" / "repro.py").is_file()
