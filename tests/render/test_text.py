"""The terminal report and JUnit."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from rich.cells import cell_len
from rich.console import Console

from onnx_assay.checks import Node, Report, Result
from onnx_assay.core.text import printable
from onnx_assay.render import junit_text, plain_text, print_report
from tests.render import reports

LONG = "/encoder/layer.11/attention/output/LayerNorm/" * 2


def cases(report):
    root = ElementTree.fromstring(junit_text(report).encode())
    return root, {case.get("name"): case for case in root.iter("testcase")}


def test_the_answer_comes_first():
    assert plain_text(reports.check()).startswith("1 of 2 subjects gets the model wrong\n")
    assert plain_text(reports.campaign()).startswith("3 findings from 10 models\n")
    heading, message = plain_text(reports.comparison()).splitlines()[:2]
    assert heading.startswith("✗") and heading.endswith("differs (value)")
    assert "should be" in message


def test_a_long_finding_fits_one_screen_of_80_columns():
    nodes = tuple(Node(f"{LONG}{n}", "Add", (LONG,), (LONG, "名" * 50)) for n in range(40))
    result = Result(LONG, "differs", "value", nodes, ("Fuse",), message="word " * 900)
    lines = plain_text(Report((replace(result, diff=(LONG,) * 50),)), 80).splitlines()
    assert len(lines) <= 24
    assert max(map(cell_len, lines)) <= 80
    assert lines[0].endswith("LayerNorm/  differs (value)")
    assert any(line.strip() == "and 39 more" for line in lines)


def test_code_is_never_broken_and_no_warning_is_dropped():
    code = f'InferenceSession(path, disabled_optimizers=["{"Long" * 20}"])'
    warnings = tuple(f"warning number {n}" for n in range(12))
    text = plain_text(Report((Result("ort", "failed", workaround=code, warnings=warnings),)), 80)
    assert all(f" {each}\n" in text for each in (code, *warnings))


def test_many_findings_are_listed_briefly_and_counted_at_the_end():
    report = reports.campaign()
    text = plain_text(replace(report, results=report.results * 3), 80)
    assert "changed" in plain_text(report) and "changed" not in text
    assert text.count("c/one") == 3
    assert text.splitlines()[-1].startswith("9 findings from 10 models")


def test_a_campaign_in_which_a_subject_passed_nothing_is_not_called_clean():
    assert "says nothing" in plain_text(replace(reports.campaign(), results=()), 200)


def test_colour_is_for_terminals_and_the_marks_suit_the_encoding():
    shown, narrow = io.StringIO(), io.TextIOWrapper(io.BytesIO(), "ascii")
    print_report(
        reports.check(),
        Console(file=shown, force_terminal=True, color_system="standard", no_color=False),
    )
    print_report(reports.check(), Console(file=narrow, force_terminal=False))
    assert "\x1b[1;31mdiffers" in shown.getvalue()
    assert b"\nx " in narrow.buffer.getvalue() and b"\x1b" not in narrow.buffer.getvalue()


def test_only_the_command_line_is_told_of_its_options():
    shown = io.StringIO()
    print_report(reports.comparison(), Console(file=shown))
    assert "--repro" in shown.getvalue() and "--repro" not in plain_text(reports.comparison())


def test_names_stay_text_in_the_terminal():
    text = plain_text(reports.hostile(), 2000)
    assert all(letter.isprintable() or letter == "\n" for letter in text)
    assert all(printable(name) in text for name in reports.HOSTILE)


def test_names_stay_text_in_junit():
    root, found = cases(reports.hostile())
    assert {element.tag for element in root.iter()} <= {
        "testsuites",
        "testsuite",
        "testcase",
        "failure",
    }
    failure = found[printable(" ".join(reports.HOSTILE))].find("failure")
    assert all(printable(name) in failure.text for name in reports.HOSTILE)


@pytest.mark.parametrize(
    ("verdict", "children"),
    [
        ("proved", ["system-out"]),
        ("same", ["system-out"]),
        ("differs", ["failure"]),
        ("failed", ["failure"]),
        ("unsupported", ["skipped", "system-out"]),
        ("inconclusive", ["skipped", "system-out"]),
    ],
)
def test_each_verdict_has_its_junit_element(verdict, children):
    _, found = cases(Report((Result("tool", verdict, message="why"),), models=("m.onnx",)))
    assert [child.tag for child in found["tool"]] == children
    assert found["tool"].get("classname") == "m.onnx"


def test_a_junit_failure_holds_the_diagnosis():
    root, found = cases(reports.check())
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("2", "1", "0")
    failure = next(iter(found.values())).find("failure")
    assert failure.get("message") == reports.check().results[0].message
    assert "c = Softmax(b)" in failure.text


def test_junit_holds_the_drift():
    (case,) = cases(reports.drift())[1].values()
    assert "from MatMul 'coarse'" in case.findtext("failure")
    assert reports.drift().results[0].drift.advice.code in case.findtext("failure")


def test_a_campaign_has_one_junit_case_a_subject_with_or_without_findings():
    report = reports.campaign()
    root, found = cases(replace(report, results=report.results * 2))
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("5", "3", "1")
    assert found["tool-a"].find("failure").get("message").endswith("(and 1 more)")
    assert found["idle"].find("skipped") is not None
    assert found["sound"].findtext("system-out") == "10 same"


def test_an_interrupted_run_does_not_pass_in_junit():
    root, _ = cases(Report((Result("ort", "same"),), interrupted=True))
    assert (root.get("tests"), root.get("errors")) == ("2", "1")
