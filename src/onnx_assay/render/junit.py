"""A report as JUnit XML, with one test case a subject."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onnx_assay.checks import Report, Result
from onnx_assay.core.text import printable
from onnx_assay.render import words

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_text(report: Report) -> str:
    root = Element("testsuites", name="onnx-assay")
    name = printable(" ".join(("onnx-assay", report.command, *report.models)))
    suite = SubElement(root, "testsuite", name=name)
    group = printable(report.models[0] if report.models else report.command)
    tried = report.coverage.verdicts if report.coverage else {}
    by_subject: dict[str, list[Result]] = {subject: [] for subject in tried}
    for result in report.results:
        by_subject.setdefault(result.subject, []).append(result)
    for subject, results in by_subject.items():
        case = SubElement(suite, "testcase", classname=group, name=printable(subject))
        _fill(case, results, tried.get(subject), report.command)
    if report.interrupted or not by_subject:
        reason = words.interruption(report) if report.interrupted else "nothing was judged"
        case = SubElement(suite, "testcase", classname=group, name="the run")
        SubElement(case, "error", message=reason, type="incomplete")
    counts = {key: str(len(suite.findall(f"testcase/{tag}"))) for key, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib.update(tests=str(len(suite)), **counts)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _fill(case: Element, results: list[Result], tried: dict[str, int] | None, command: str) -> None:
    """`tried` counts a campaign's models by verdict."""
    parts = [printable(words.tally(tried))] if tried else []
    text = "\n\n".join([*parts, *(_in_full(result, command) for result in results)])
    defects = [result for result in results if result.is_defect]
    unknown = [result for result in results if words.tone(result) == "unknown"]
    if defects:
        first = defects[0]
        more = f" (and {len(defects) - 1} more)" * (len(defects) > 1)
        message, kind = printable(first.message + more), printable(words.verdict(first))
        SubElement(case, "failure", message=message, type=kind).text = text
        return
    if unknown:
        SubElement(
            case, "skipped", message=printable(f"{unknown[0].verdict}: {unknown[0].message}")
        )
    elif tried is not None and not {"same", "proved"} & tried.keys():
        SubElement(case, "skipped", message="inconclusive: it passed no model")
    SubElement(case, "system-out").text = text


def _in_full(result: Result, command: str) -> str:
    lines = [f"{words.title(result)}: {words.verdict(result)}", *words.message(result).split("\n")]
    for row in words.rows(result):
        lines += [f"{'' if i else row.label:12}{text}" for i, text in enumerate(row.texts)]
    if advice := words.advice(result, command):
        lines.append(f"{'next':12}{advice}")
    if result.smallest:
        lines += ["", *result.smallest.split("\n")]
    return "\n".join(map(printable, lines))
