"""A drawing of some nodes, laid out in layers, as SVG."""

from collections.abc import Iterator
from typing import TypeAlias

from fast_sugiyama import from_edges
from rich.cells import cell_len

from onnx_assay.checks.drawings import Box, Drawing
from onnx_assay.render import words
from onnx_assay.render.page.markup import Markup, clipped, tag

Point: TypeAlias = tuple[float, float]

_BESIDE, _GAP, _MARGIN = 14, 24, 16
_LETTER, _LINE, _PADDING = 6.7, 14, 5
_LETTERS = 22  # That fit on a line of a box.
_PANE, _SMALLEST = 520, 0.85  # A drawing shrinks only so far to fit half of the page.


def graph_figure(caption: str, drawing: Drawing | None, word: str) -> Markup:
    """`word` is what a marked node is called."""
    if drawing is None:
        body = tag("p.note", "Nothing here could be matched to those nodes.")
        return tag("figure.graph", tag("figcaption", caption), body)
    letters = max((cell_len(x) for box in drawing.boxes for _, x in _lines(box)), default=0)
    wide = max(letters, 8) * _LETTER + 4 * _PADDING
    places, links = _layout(drawing, wide + _BESIDE)
    heights = [_height(box) for box in drawing.boxes]
    tall = [0.0] * (1 + max(layer for _, layer in places.values()))
    for index, height in enumerate(heights):
        tall[places[index][1]] = max(tall[places[index][1]], height)
    centres = {
        index: (x + wide / 2 + 4, _MARGIN + sum(tall[:layer]) + layer * _GAP + tall[layer] / 2)
        for index, (x, layer) in places.items()
    }
    width = max(x for x, _ in centres.values()) + wide / 2 + 4
    height = sum(tall) + (len(tall) - 1) * _GAP + 2 * _MARGIN
    # A link's bends are as tall as their layer, so that it passes beside the boxes there.
    spans = {i: heights[i] if i < len(heights) else tall[places[i][1]] for i in places}
    scale = min(1, max(_SMALLEST, _PANE / width))
    marked = "; ".join(f"{box.title} {box.text}" for box in drawing.boxes if box.marked)
    picture = tag(
        "svg",
        [
            _link(centres[a], spans[a], centres[b], spans[b], wide * (b < len(heights)))
            for a, b in links
        ],
        [_box(box, centres[index], wide, word) for index, box in enumerate(drawing.boxes)],
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=width * scale,
        height=height * scale,
        role="img",
        aria_label=f"{caption}. {word.capitalize()}: {marked}" if marked else caption,
    )
    rest = f", without {words.counted(drawing.left_out, f'more {word} node')}"
    heading = tag("figcaption", caption, rest if drawing.left_out else None)
    return tag("figure.graph", heading, tag("div.scrolls", picture))


def _layout(
    drawing: Drawing, across: float
) -> tuple[dict[int, tuple[float, int]], list[tuple[int, int]]]:
    """Each box's offset and layer, and the links. Numbers past the boxes are bends in a link."""
    count = len(drawing.boxes)
    places: dict[int, tuple[float, int]] = {}
    links: list[tuple[int, int]] = []
    left = 0.0
    for positions, edges in _components(drawing, across):
        bends = iter(range(count + len(places), count + len(places) + len(positions)))
        own = {index: index if index < count else next(bends) for index in sorted(positions)}
        layers = sorted({y for _, y in positions.values()}, reverse=True)
        low = min(x for x, _ in positions.values())
        places |= {own[i]: (left + x - low, layers.index(y)) for i, (x, y) in positions.items()}
        links += sorted((own[a], own[b]) for a, b in edges)
        left = max(x for x, _ in places.values()) + across
    return places, links


def _components(
    drawing: Drawing, across: float
) -> Iterator[tuple[dict[int, Point], list[tuple[int, int]]]]:
    # The layout numbers its bends from the highest box that it is given.
    linked = sorted({index for link in drawing.links for index in link})
    dense = {index: number for number, index in enumerate(linked)}
    pairs = sorted({(dense[a], dense[b]) for a, b in drawing.links})

    def own(number: int) -> int:
        return linked[number] if number < len(linked) else len(drawing.boxes) + number

    settings = {"vertex_spacing": across, "dummy_vertices": True, "dummy_size": 0.2}
    for positions, _, _, edges in from_edges(pairs, **settings) if pairs else ():
        yield {own(i): point for i, point in positions}, [(own(a), own(b)) for a, b in edges]
    for index in sorted({*range(len(drawing.boxes))} - {*linked}):
        yield {index: (0, 0)}, []


def _link(start: Point, above: float, end: Point, below: float, wide: float) -> Markup:
    """`wide` is the width of the box at its end, and 0 at a bend."""
    (x0, y0), (x1, y1) = (start[0], start[1] + above / 2), (end[0], end[1] - below / 2)
    # Links that meet at a box are spread along its edge.
    x1 += max(-wide / 3, min(wide / 3, (x0 - x1) / 4))
    middle = max(y0, y1 - _GAP) + _GAP / 2 - 3
    path = f"M{x0:.0f} {y0:.0f}V{max(y0, y1 - _GAP):.0f}"
    path += f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle - 4:.0f} {x1:.0f} {y1 - 4:.0f}"
    return tag("path.link", d=path + ("v3m-3-4l3 4l3-4" if wide else f"v{below + 4:.0f}"))


def _lines(box: Box) -> list[tuple[str, str]]:
    is_node = box.kind == "node"
    title = clipped(box.title, _LETTERS - 2 * box.marked, keep_end=not is_node)
    title = "◆ " * box.marked + title
    text = "is not defined" if box.kind == "undefined" else box.text
    found = [("title", title), ("detail", clipped(text, _LETTERS, keep_end=is_node))]
    if box.marked:
        attributes = box.attributes.split(" ")
        shown = attributes if len(attributes) <= 4 else [*attributes[:3], "…"]
        found += [("detail", clipped(each, _LETTERS)) for each in shown]
    found += [("within", clipped(f"in {name}", _LETTERS)) for name in box.within[-1:]]
    return [(kind, text) for kind, text in found if text]


def _height(box: Box) -> float:
    return _LINE * len(_lines(box)) + 2 * _PADDING


def _box(box: Box, centre: Point, wide: float, word: str) -> Markup:
    height = _height(box)
    x, top = centre[0], centre[1] - height / 2
    kind = box.kind if box.kind in ("input", "output", "constant", "undefined") else "node"
    about = [f"{word} " * box.marked + f"{kind} {box.title}", box.name, box.text, box.attributes]
    stubs = [(top - 13, box.more_before), (top + height + 1, box.more_after)]
    baselines = range(_PADDING + _LINE - 3, int(height), _LINE)
    return tag(
        f"g.box.{kind}.{'marked' * box.marked}",
        tag("title", " · ".join(filter(None, [*about, *(f"in {x}" for x in box.within)]))),
        [tag("path.stub", d=f"M{x + wide / 2 - 12:.0f} {y:.0f}v12") for y, more in stubs if more],
        tag(
            "rect",
            x=x - wide / 2,
            y=top,
            width=wide,
            height=height,
            rx=16 if kind in ("input", "output") else 4,
        ),
        [
            tag(f"text.{style}", text, x=x, y=top + y)
            for (style, text), y in zip(_lines(box), baselines, strict=True)
        ],
    )
