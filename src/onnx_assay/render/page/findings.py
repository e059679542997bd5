"""One result in full: its facts, its figures, what changed, and the reproducer."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_assay.checks import Result
from onnx_assay.checks.evidence import Evidence
from onnx_assay.render import words
from onnx_assay.render.page.charts import map_figure, score_chart
from onnx_assay.render.page.drift import drift_parts
from onnx_assay.render.page.graphs import graph_figure
from onnx_assay.render.page.markup import Content, Markup, copyable, lines, part, tag

_OWN_PARTS = ("changed", "reproducer")
_MOST_LISTED = 8


def badge(result: Result) -> Markup:
    tone = words.tone(result)
    mark = tag("span", words.MARKS[tone], aria_hidden="true")
    return tag(f"span.badge.{tone}", mark, " ", words.verdict(result))


def finding(result: Result, anchor: str, *, opened: bool, alone: bool) -> Markup:
    """With `alone`, the page's summary has just given its message."""
    operators = ", ".join([*dict.fromkeys(node.op_type for node in result.nodes)][:6])
    heading = tag("h2", badge(result), tag("span", words.title(result)), tag("small", operators))
    message = None if alone else tag("p.message", lines(words.message(result)))
    body = tag("div.body", message, _facts(result), _parts(result))
    return tag("details.finding", tag("summary", heading), body, id=anchor, open=opened)


def _listed(items: list[Markup]) -> Content:
    if len(items) <= _MOST_LISTED + 1:
        return items
    rest = items[_MOST_LISTED:]
    return items[:_MOST_LISTED], tag("details", tag("summary", f"{len(rest):,} more"), rest)


def _facts(result: Result) -> Markup | None:
    def shown(row: words.Row, text: str) -> Markup:
        if row.kind == "copy":
            return copyable(text, row.label)
        return tag("div", tag("code", text) if row.kind == "code" else lines(text))

    pairs = [
        (tag("dt", row.label), tag("dd", _listed([shown(row, text) for text in row.texts])))
        for row in words.rows(replace(result, drift=None))
        if row.label not in _OWN_PARTS
    ]
    return tag("dl", pairs) if pairs else None


def _parts(result: Result) -> Iterator[Content]:
    evidence = result.evidence or Evidence()
    if result.drift:
        yield drift_parts(result.drift)
    if words.is_only_drift(result):
        evidence = Evidence()  # Every node has changed, on purpose.
    if evidence.before or evidence.after:
        yield _graphs(result, evidence)
    if texts := words.changes(result):
        changes = _listed([tag("div.change", text) for text in texts])
        yield part("What changed", "Only what no proof covers.", changes)
    figures = []
    if len(evidence.scores) > 1 or (evidence.scores and result.is_defect):
        first = result.first.name if result.first else None
        figures.append(score_chart(evidence.scores, evidence.judged, first))
    if evidence.maps:
        faults = filter(None, (result.first, result.output))
        counts = {x.name: f" {x.wrong:,} of {x.total:,} wrong" for x in faults}
        maps = [map_figure(each, counts.get(each.name, "")) for each in evidence.maps]
        note = "The more solid a cell, the more of it is wrong."
        figures.append(part("Where the wrong elements lie", note, maps))
    if figures:
        yield tag("div.figures", figures)
    if result.reproducer or result.smallest:
        yield _reproducer(result)


def _graphs(result: Result, evidence: Evidence) -> Markup:
    word = "guilty" if result.is_defect else "changed"
    given = f"As given to {result.link}" if result.link else "The model"
    figures = [graph_figure(given, evidence.before, word)]
    if evidence.after or result.diff:
        sides = (given if result.link else "Before", evidence.before), ("After", evidence.after)
        figures = [graph_figure(caption, drawing, word) for caption, drawing in sides]
    heading = "Where it goes wrong" if result.is_defect else "The first change"
    boxes = [box for side in (evidence.before, evidence.after) if side for box in side.boxes]
    note = f"◆ marks a {word} node."
    if not any(box.marked for box in boxes):
        heading, note = "The graph", "No node was singled out."
    if any(box.more_before or box.more_after for box in boxes):
        note += " A dotted stub leads to nodes that are not drawn."
    return part(
        heading, note, tag(f"div.sides.{'bad' if result.is_defect else 'unknown'}", figures)
    )


def _reproducer(result: Result) -> Markup:
    content = []
    if result.reproducer:
        content.append(tag("p.note", "It exits with 1 until the defect is cured."))
        content.append(copyable(words.repro_command(result.reproducer), "command"))
    if result.smallest:
        content.append(tag("p.note", "The smallest model that was found to show the defect."))
        content.append(copyable(result.smallest.strip("\n"), "model"))
    return part("Reproducer", None, content)
