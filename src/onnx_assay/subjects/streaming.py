"""Running a marked graph piece by piece, so that nobody holds all of its values at once."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import NodeProto, ValueInfoProto

from onnx_assay.models import Model
from onnx_assay.models.cutting import assemble, reads_of, type_of

_PIECE_BYTES = 2**25  # Of values shown. Each piece costs a session.
_PIECE_WEIGHTS = 2**24  # Elements.


@dataclass(frozen=True)
class Piece:
    nodes: Sequence[NodeProto]
    reads: Sequence[str]
    """Values of earlier pieces."""
    gives: Sequence[str]


def pieces_of(marked: Model, sizes: Mapping[str, int | None]) -> list[Piece]:
    """`sizes` holds the original's values in its order, with the bytes of each that is a tensor."""
    graph = marked.proto.graph
    shown = {value.name for value in graph.output}
    if sum(sizes.get(name) or 0 for name in shown) < _PIECE_BYTES:
        return []  # One session then serves every trial.
    nodes = _in_order(graph.node, {name: i for i, name in enumerate(sizes) if name in shown})
    weights = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    last_read = {name: index for index, node in enumerate(nodes) for name in reads_of(node)}
    pieces, earlier, start, size, weight, uncut = [], set[str](), 0, 0, 0, -1
    for index, node in enumerate(nodes):
        size += sum(sizes.get(name) or 0 for name in node.output if name in shown)
        weight += sum(weights.get(name, 0) for name in node.input)
        # Only tensors pass from one piece to the next.
        others = (name for name in node.output if sizes.get(name, 0) is None)
        uncut = max([uncut, *(last_read.get(name, 0) for name in others)])
        is_full = size >= _PIECE_BYTES or weight >= _PIECE_WEIGHTS
        if (is_full and uncut <= index) or index == len(nodes) - 1:
            some = nodes[start : index + 1]
            made = [name for each in some for name in each.output if name]
            reads = dict.fromkeys(x for each in some for x in reads_of(each) if x in earlier)
            gives = [name for name in made if name in shown or last_read.get(name, 0) > index]
            pieces.append(Piece(some, list(reads), gives))
            earlier.update(made)
            start, size, weight = index + 1, 0, 0
    # An output that is an input or a weight has no node to place it.
    return pieces if shown <= earlier else []


def _in_order(nodes: Sequence[NodeProto], places: dict[str, int]) -> list[NodeProto]:
    """Those that some shown value needs, each just before the first such value."""
    ranks = {}
    for index in reversed(range(len(nodes))):
        if known := [places[name] for name in nodes[index].output if name in places]:
            ranks[index] = rank = min(known)
            places.update(
                {name: min(rank, places.get(name, rank)) for name in reads_of(nodes[index])}
            )
    return [nodes[index] for index in sorted(ranks, key=lambda index: (ranks[index], index))]


class Stream(Mapping[str, Any]):
    """A piece runs when one of its values is asked for, and is dropped when they are passed.

    Asking for a dropped value runs the pieces again, and from then on all are kept on disk. The
    original's outputs are always kept.
    """

    def __init__(
        self,
        original: Model,
        marked: Model,
        pieces: Sequence[Piece],
        inputs: Mapping[str, Any],
        run: Callable[[Model, dict[str, Any], bool], Mapping[str, Any]],
    ) -> None:
        self._marked, self._pieces, self._inputs, self._run = marked, pieces, inputs, run
        self._homes = {name: index for index, piece in enumerate(pieces) for name in piece.gives}
        self._last_reads = {name: i for i, piece in enumerate(pieces) for name in piece.reads}
        shown = {value.name for value in marked.proto.graph.output}
        order = (name for node in original.proto.graph.node for name in node.output)
        self._places = {name: place for place, name in enumerate(order) if name in shown}
        self._held: dict[int, Mapping[str, Any]] = {}
        self._passed_on: dict[str, Any] = {}
        self._next, self._keeps_all = 0, False
        self._outputs: dict[str, Any] = dict.fromkeys(x.name for x in original.proto.graph.output)

    def __getitem__(self, name: str) -> Any:
        place, home = self._places[name], self._homes[name]
        if self._outputs.get(name) is not None:
            return self._outputs[name]
        if home < self._next and home not in self._held:
            self._next, self._keeps_all = 0, True
        while home not in self._held:
            for index in () if self._keeps_all else list(self._held):
                if all(self._places.get(other, -1) < place for other in self._pieces[index].gives):
                    del self._held[index]
            self._advance()
        return self._held[home][name]

    def _advance(self) -> None:
        index, piece = self._next, self._pieces[self._next]
        feeds = {name: self._passed_on[name] for name in piece.reads}
        inputs = [ValueInfoProto(name=name, type=type_of(x)) for name, x in feeds.items()]
        outputs = [ValueInfoProto(name=name) for name in piece.gives]
        model = assemble(self._marked, piece.nodes, outputs, inputs, keep_idle=False)
        wanted = {value.name for value in model.proto.graph.input}
        feeds |= {name: value for name, value in self._inputs.items() if name in wanted}
        values = self._held[index] = self._run(model, feeds, self._keeps_all)
        self._outputs |= {name: values[name] for name in piece.gives if name in self._outputs}
        self._passed_on = {n: x for n, x in self._passed_on.items() if self._last_reads[n] > index}
        self._passed_on |= {name: values[name] for name in piece.gives if name in self._last_reads}
        self._next += 1

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
