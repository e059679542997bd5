"""Some nodes in their neighbourhood, as boxes and links. The model need not be valid."""

import math
from collections import ChainMap
from collections.abc import Collection, MutableMapping
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnx_assay.core.errors import AssayError
from onnx_assay.models import Model, node_label, subgraphs
from onnx_assay.models.graphs import Body, callee, captured_names, function_key
from onnx_assay.models.tensors import decode, is_external

Place: TypeAlias = tuple[str, tuple[str, ...], tuple[str, ...]]
"""A node's operator, its outputs, and what it lies within."""

MOST_MARKED, MOST_BOXES = 16, 40
_ENOUGH_BOXES = 12  # No further ring of neighbours is begun past this.
_RINGS, _MOST_BRANCHES = 2, 3
_MOST_NUMBERS, _LONGEST_TEXT = 8, 300


@dataclass(frozen=True)
class Box:
    kind: str
    """`node`, `input`, `constant`, `output`, or `undefined` for a name that nothing gives."""
    title: str
    """A node's operator, or a value's name."""
    text: str = ""
    """A node's outputs, or a value's type or elements."""
    attributes: str = ""
    name: str = ""
    within: tuple[str, ...] = ()
    marked: bool = False
    more_before: bool = False
    """Something that it follows from is not drawn."""
    more_after: bool = False


@dataclass(frozen=True)
class Drawing:
    boxes: tuple[Box, ...]
    links: tuple[tuple[int, int], ...] = ()
    """From a box to a later one that reads it."""
    left_out: int = 0
    """Marked nodes for which there was no room."""

    def __post_init__(self) -> None:
        if not self.boxes or not all(0 <= a < b < len(self.boxes) for a, b in self.links):
            raise ValueError("a drawing's links do not fit its boxes.")


@dataclass(eq=False)
class _Vertex:
    kind: str
    content: NodeProto | TensorProto | ValueInfoProto | None
    name: str = ""
    within: tuple[str, ...] = ()
    sources: list["_Vertex"] = field(default_factory=list)
    readers: list["_Vertex"] = field(default_factory=list)

    @property
    def place(self) -> Place | None:
        node = self.content
        return (node.op_type, (*node.output,), self.within) if isinstance(node, NodeProto) else None


_Scope: TypeAlias = MutableMapping[str, _Vertex]


class _Graph:
    """Every vertex after its sources. Only calls and subgraphs that hold a place are entered."""

    def __init__(self, model: Model, places: Collection[Place]) -> None:
        self.vertices: list[_Vertex] = []
        self._functions = {function_key(function): function for function in model.proto.functions}
        self._paths = {path[: n + 1] for *_, path in places for n in range(len(path))}
        graph = model.proto.graph
        for value, source in zip(graph.output, self._walk(graph, {}, ()), strict=True):
            self._add(_Vertex("output", value, value.name, sources=[source]))

    def _add(self, vertex: _Vertex) -> _Vertex:
        self.vertices.append(vertex)
        for source in vertex.sources:
            source.readers.append(vertex)
        return vertex

    def _find(self, name: str, scope: _Scope) -> _Vertex:
        if name not in scope:
            scope[name] = self._add(_Vertex("undefined", None, name))
        return scope[name]

    def _walk(self, body: Body, scope: _Scope, within: tuple[str, ...]) -> list[_Vertex]:
        if isinstance(body, GraphProto):
            given = {x.name: _Vertex("input", x, x.name, within) for x in body.input}
            tensors = [*body.initializer, *(sparse.values for sparse in body.sparse_initializer)]
            given |= {x.name: _Vertex("constant", x, x.name, within) for x in tensors}
            scope.update({name: self._add(vertex) for name, vertex in given.items()})
        for node in body.node:
            kind = "constant" if node.op_type == "Constant" else "node"
            sources = list(dict.fromkeys(self._sources(node, scope, within)))
            vertex = self._add(_Vertex(kind, node, "".join(map(str, node.output)), within, sources))
            scope.update(dict.fromkeys(node.output, vertex))
        outputs = [x.name for x in body.output] if isinstance(body, GraphProto) else body.output
        return [self._find(name, scope) for name in outputs]

    def _sources(self, node: NodeProto, scope: _Scope, within: tuple[str, ...]) -> list[_Vertex]:
        direct = [self._find(name, scope) for name in node.input if name]
        path = (*within, node_label(node)) if self._paths else ()
        if path not in self._paths:
            return direct + [self._find(name, scope) for name in captured_names(node)]
        if function := self._functions.get(callee(node)):
            pairs = zip(function.input, node.input, strict=False)
            return self._walk(function, {own: scope[name] for own, name in pairs if name}, path)
        return direct + [
            end for graph in subgraphs(node) for end in self._walk(graph, ChainMap({}, scope), path)
        ]

    def at(self, places: Collection[Place]) -> list[_Vertex]:
        return [vertex for vertex in self.vertices if vertex.place in places]

    def writing(self, places: Collection[Place]) -> list[_Vertex]:
        """The nodes that give the values which these of another model gave."""
        values = {(name, within) for _, outputs, within in places for name in outputs if name}
        return [
            vertex
            for vertex in self.vertices
            if (place := vertex.place) and any((name, place[2]) in values for name in place[1])
        ]


def drawings_of(
    before: Model, old: Collection[Place], after: Model | None, new: Collection[Place]
) -> tuple[Drawing | None, Drawing | None]:
    """Where one model has no places, those of the other are sought in it by their values."""
    old, new = set(old), set(new)
    first = _Graph(before, old | new)
    drawn = _drawing(first, first.at(old) or first.writing(new | old))
    if after is None:
        return drawn, None
    second = _Graph(after, old | new)
    lost = [x for vertex in second.vertices if vertex.kind == "undefined" for x in vertex.readers]
    return drawn, _drawing(second, second.at(new) or lost or second.writing(old))


def _drawing(graph: _Graph, guilty: list[_Vertex]) -> Drawing | None:
    guilty = list(dict.fromkeys(guilty))
    marked = guilty[:MOST_MARKED]
    whole = [vertex for vertex in graph.vertices if vertex.sources or vertex.readers]
    if not marked and not 0 < len(whole) <= _ENOUGH_BOXES:
        return None
    shown = _around(marked) if marked else set(whole)
    order = {vertex: n for n, vertex in enumerate(x for x in graph.vertices if x in shown)}
    boxes = tuple(_box(vertex, vertex in marked, shown) for vertex in order)
    links = tuple((order[a], order[b]) for b in order for a in b.sources if a in shown)
    return Drawing(boxes, links, len(guilty) - len(marked))


def _around(marked: list[_Vertex]) -> set[_Vertex]:
    shown, above, below = set(marked), marked, marked
    for ring in range(_RINGS):
        if ring and len(shown) >= _ENOUGH_BOXES:
            break
        # A neighbour's weights are only clutter.
        above = [
            source
            for vertex in above
            for source in vertex.sources[: _MOST_BRANCHES * 2]
            if source not in shown and (source.kind != "constant" or not ring)
        ]
        below = [x for vertex in below for x in vertex.readers[:_MOST_BRANCHES] if x not in shown]
        room = _ENOUGH_BOXES if ring else MOST_BOXES
        shown.update([*dict.fromkeys(above + below)][: max(0, room - len(shown))])
    return shown


def _box(vertex: _Vertex, marked: bool, shown: set[_Vertex]) -> Box:
    content, title, text, attributes, name = vertex.content, vertex.name, "", "", ""
    if isinstance(content, NodeProto) and vertex.kind == "node":
        title, text, name = content.op_type, ", ".join(map(str, content.output)), content.name
        plain = [x for x in content.attribute if x.type != AttributeProto.GRAPH]
        attributes = " ".join(f"{x.name}={_attribute(x)}" for x in plain)
    elif isinstance(content, NodeProto):
        text = " ".join(map(_attribute, content.attribute[:1]))
    elif isinstance(content, TensorProto):
        text = _tensor(content)
    elif isinstance(content, ValueInfoProto) and content.type.HasField("tensor_type"):
        kind = content.type.tensor_type
        sizes = [x.dim_param or (x.dim_value if x.dim_value > 0 else "?") for x in kind.shape.dim]
        text = _typed(kind.elem_type, sizes if kind.HasField("shape") else None)
    before = any(x not in shown and x.kind != "constant" for x in vertex.sources)
    after = vertex.kind == "node" and not shown.issuperset(vertex.readers)
    title, text, attributes, name = (
        str(each)[:_LONGEST_TEXT] for each in (title, text, attributes, name)
    )
    return Box(vertex.kind, title, text, attributes, name, vertex.within, marked, before, after)


def _typed(element: int, sizes: Collection[object] | None) -> str:
    known = element in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(element).lower() if known else "?"
    return name if sizes is None else f"{name}[{','.join(map(str, sizes))}]"


def _tensor(tensor: TensorProto) -> str:
    size = math.prod(tensor.dims)
    if size <= _MOST_NUMBERS and (size == 1 or len(tensor.dims) < 3) and not is_external(tensor):
        try:
            return _numbers(decode(tensor, None).tolist())
        except AssayError:
            pass
    return _typed(tensor.data_type, tensor.dims)


def _numbers(value: object) -> str:
    if isinstance(value, list):
        more = ",…" * (len(value) > _MOST_NUMBERS * 2)
        return f"[{','.join(map(_numbers, value[: _MOST_NUMBERS * 2]))}{more}]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _attribute(attribute: AttributeProto) -> str:
    kinds = AttributeProto
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.type == kinds.TENSOR:
        return _tensor(attribute.t)
    plain = (kinds.FLOAT, kinds.FLOATS, kinds.INT, kinds.INTS, kinds.STRING, kinds.STRINGS)
    return _numbers(helper.get_attribute_value(attribute)) if attribute.type in plain else "…"
