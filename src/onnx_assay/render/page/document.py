"""The page's frame, and the summary that it opens with."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from onnx_assay import __version__
from onnx_assay.checks import Report, Result
from onnx_assay.render import words
from onnx_assay.render.page.campaigns import coverage_section, findings_table
from onnx_assay.render.page.findings import badge, finding
from onnx_assay.render.page.markup import Content, Markup, clipped, table, tag

_LONGEST_SUMMARY = 400  # Characters of a message. Its own section has the rest.


def html_text(report: Report) -> str:
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    # The browser itself then refuses any request, and any script or style but these two.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{words.headline(report)} · onnx-assay"),
        tag("style", Markup(style)),
    )
    body = tag(
        "body",
        _header(report),
        tag("main", _content(report)),
        tag("footer", f"Seed {report.seed}. Page made by onnx-assay {__version__}."),
        tag("script", Markup(script)),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en').text}\n"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _header(report: Report) -> Markup:
    tone = words.tone(report)
    about = tag(
        "p", f"onnx-assay {report.command} ", [(tag("code", x), " ") for x in report.models]
    )
    theme = tag("button", "Dark", type="button", id="theme", aria_pressed="false")
    mark = tag(f"span.mark.{tone}", words.MARKS[tone], aria_hidden="true")
    return tag(
        "header",
        tag("div.about", about, theme),
        tag("h1", mark, tag("span", words.headline(report))),
        tag("p.notice", f"The run was {words.interruption(report)}.")
        if report.interrupted
        else None,
    )


def _content(report: Report) -> Iterator[Content]:
    results = report.results
    is_campaign = report.coverage is not None or report.command == "replay"
    if not is_campaign:
        rows = (_summary(n, result, report.command) for n, result in enumerate(results, 1))
        headings = "Verdict", "Second model" if report.command == "compare" else "Subject", "Why"
        yield (
            tag("section.summary", table("Verdicts", headings, rows, sorts=False))
            if results
            else None
        )
    elif results:
        advice = "Open a finding for its nodes, its workaround and its reproducer."
        further = (" The ", tag("a", "coverage", href="#coverage"), " is at the end.")
        yield tag("p.note", advice, further if report.coverage else None)
        yield findings_table(results)
    for number, result in enumerate(results, 1):
        opened = len(results) == 1 or (not is_campaign and not result.ok)
        alone = len(results) == 1 and not is_campaign and len(result.message) <= _LONGEST_SUMMARY
        yield finding(result, f"result-{number}", opened=opened, alone=alone)
    if report.coverage:
        yield coverage_section(report.coverage)


def _summary(number: int, result: Result, command: str) -> Markup:
    message = clipped(words.message(result).replace("\n", " "), _LONGEST_SUMMARY)
    advice = words.advice(result, command)
    warnings = words.counted(len(result.warnings), "warning")
    return tag(
        "tr",
        tag("td", badge(result)),
        tag("td.subject", tag("a", words.title(result), href=f"#result-{number}")),
        tag(
            "td.said",
            tag("div", message),
            tag("div.note", f"With {warnings}.") if result.warnings else None,
            tag("div.advice", tag("b", "What to do: "), advice) if advice else None,
        ),
    )
