"""A report for the terminal: the answer first, and one screen for one finding."""

import io
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from onnx_assay.checks import Coverage, Report, Result
from onnx_assay.core.text import printable

_MARKS = {
    "proved": ("✓", "green"),
    "same": ("✓", "green"),
    "differs": ("✗", "red"),
    "failed": ("✗", "red"),
    "unsupported": ("?", "yellow"),
    "inconclusive": ("?", "yellow"),
}
_MOST = 6  # Lines of one kind. The JSON report has them all.
_LONGEST = 600  # Characters of one message.


def print_report(report: Report, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    titles = [printable(f"{result.subject} {result.version}".strip()) for result in report.results]
    width = min(max(map(len, titles), default=0), 40)
    for title, result in zip(titles, report.results, strict=True):
        mark, colour = _MARKS[result.verdict]
        verdict = result.verdict + (f" ({printable(result.symptom)})" if result.symptom else "")
        heading = Text.assemble(
            (f"{mark} ", colour), f"{title:{width}}  ", (verdict, f"bold {colour}")
        )
        console.print(heading)
        _print_rows(console, [("", result.message)] * bool(result.message))
        _print_rows(console, list(_details(result)))
    if report.coverage:
        _print_coverage(console, report.coverage, len(report.results))
    if report.interrupted and report.coverage:
        console.print(Text("interrupted: run the command again to resume", "yellow"))
    elif report.interrupted:
        console.print(Text("interrupted: the remaining results are missing", "yellow"))


def plain_text(report: Report, width: int = 100) -> str:
    file = io.StringIO()
    print_report(report, Console(file=file, width=width, color_system=None, highlight=False))
    return file.getvalue()


def _print_coverage(console: Console, coverage: Coverage, findings: int) -> None:
    passes = sum(map(len, coverage.passes.values()))
    summary = (
        f"{findings} finding{'s' * (findings != 1)} from {coverage.models} models in "
        f"{coverage.seconds:.0f} s, which reached {len(coverage.operators)} operators and "
        f"{passes} passes"
    )
    console.print(Text(summary, "bold"))
    for subject, verdicts in coverage.verdicts.items():
        counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
        _print_rows(console, [("", f"{subject}: {counts}")])


def _print_rows(console: Console, rows: list[tuple[str, str]]) -> None:
    indent = 16 if any(label for label, _ in rows) else 4
    for label, text in rows:
        text = printable(" ".join(text.split("\n")))
        text = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
        # Code and paths are not broken, so that they can be copied.
        whole = label in ("workaround", "reproducer", "written")
        lines = [Text(text)] if whole else Text(text).wrap(console, max(20, console.width - indent))
        for index, line in enumerate(lines):
            line.rstrip()
            lead = f"    {'' if index else label}".ljust(indent)
            console.print(Text.assemble((lead, "dim"), line), soft_wrap=True)


def _details(result: Result) -> Iterator[tuple[str, str]]:
    first, output = result.first, result.output
    if first and output and first.name != output.name:
        yield "starts at", f"{first.name}{first.place}: {first.seen} for {first.expected}"
    yield from _some("nodes" if len(result.nodes) > 1 else "node", list(map(str, result.nodes)))
    yield from _some("changed", list(result.diff))
    if result.passes:
        label = "passes" if len(result.passes) > 1 else "pass"
        yield "left out" if result.written else label, ", ".join(result.passes)
    elif result.stays_without_passes:
        yield "pass", "none: it stays with every pass off, so it is the kernel's or the importer's"
    rows = (
        ("inputs", result.inputs),
        ("seed", None if result.seed is None else str(result.seed)),
        ("workaround", result.workaround),
        ("reproducer", result.reproducer),
        ("written", result.written),
    )
    yield from ((label, text) for label, text in rows if text)
    yield from (("warning", text) for text in result.warnings)


def _some(label: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    shown = (
        texts
        if len(texts) <= _MOST
        else [*texts[: _MOST - 1], f"and {len(texts) - _MOST + 1} more"]
    )
    for index, text in enumerate(shown):
        yield "" if index else label, text
