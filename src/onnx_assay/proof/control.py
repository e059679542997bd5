"""Branches and loops as nested programs, and the sizes that only data can tell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from onnx_assay.core.dtypes import BOOL, INT64, Data, DType
from onnx_assay.core.instructions import Instruction, Region, Sizes, Untyped
from onnx_assay.core.primitives import constant, stack
from onnx_assay.core.reading import Branch, Iteration
from onnx_assay.core.sizes import Size, Truth, Undecided, known, larger, negated, pick
from onnx_assay.core.symbolic import Formula, symbols_in
from onnx_assay.core.tensor import Maybe, Tensor, TensorList, Value
from onnx_assay.core.tensor import Table as Map
from onnx_assay.proof.table import Table

_MOST_UNROLLED = 32

Outline: TypeAlias = tuple[DType, tuple[Size | None, ...]] | None
"""A type in which None is a size that depends on data, or None for no known type."""


class Tracer(Protocol):
    """What control flow needs of the traced reading."""

    table: Table
    visits: dict[Any, int]
    unrolls: bool

    def doubt(self, step: Instruction | None = None) -> None: ...

    def numbers(self, tensor: Tensor) -> Data: ...

    def sizes(self, tensor: Tensor) -> list[Size]: ...


def with_symbols(table: Table, draft: Instruction) -> Instruction:
    """Intern an instruction, with a new symbol for each of its sizes that is None."""
    item = table.intern(draft)
    if item is draft and not isinstance(item, Untyped):
        item.shape = tuple(
            table.algebra.symbol("n", low=0, source=item) if size is None else size
            for size in item.shape
        )
    return item


def made(
    table: Table, name: str, outline: Outline, operands: Iterable[Instruction], **parameters: Any
) -> Instruction:
    """An instruction that is not a primitive."""
    kind = Untyped if outline is None else Instruction
    return with_symbols(table, kind(name, outline, tuple(operands), parameters))  # type: ignore[arg-type]


def results_of(table: Table, whole: Instruction, outlines: Iterable[Outline]) -> list[Instruction]:
    return [
        made(table, "result", outline, [whole], index=index)
        for index, outline in enumerate(outlines)
    ]


def element_of(table: Table, tensor: Instruction, index: int) -> Size:
    item = made(table, "read_size", None, [tensor], index=index)
    if "size" not in item.parameters:
        limits = tensor.dtype.lowest, tensor.dtype.highest
        item.parameters = {"index": index, "size": table.algebra.symbol("k", *limits, source=item)}
    size: Size = table.region.knowledge.simplified(item.parameters["size"])
    return size


def packed(table: Table, value: Value) -> Instruction:
    """Any value as one instruction."""
    if isinstance(value, TensorList):
        items = [packed(table, item) for item in value.items]
        return made(table, "sequence", None, items, **({} if items else {"dtype": value.dtype}))
    if isinstance(value, Maybe):
        content = [] if value.content is None else [packed(table, value.content)]
        return made(table, "optional", None, content)
    if isinstance(value, Map):
        return made(table, "map", None, map(table.adopt, (value.keys, value.values)))
    return table.adopt(value)


def block(table: Table, region: Region, outputs: Iterable[Instruction]) -> Instruction:
    return made(table, "block", None, outputs, region=region)


def arguments(table: Table, outlines: Iterable[Outline]) -> list[Instruction]:
    """Those of the current region."""
    region = table.region
    region.arguments = [
        made(table, "argument", outline, [], region=region, index=index)
        for index, outline in enumerate(outlines)
    ]
    return region.arguments


def own_key(tracer: Tracer, *key: Any) -> Any:
    """A key for a region with arguments. Two such regions of one model must not share facts."""
    place = (tracer.table.region, *key)
    tracer.visits[place] = tracer.visits.get(place, 0) + 1
    return (*key, tracer.visits[place])


def _truth(tracer: Tracer, condition: Instruction) -> Truth | None:
    if isinstance(condition, Sizes):
        truth: Truth = condition.elements.item()
        return truth
    return bool(tracer.numbers(condition).item()) if condition.is_constant else None


def branch(tracer: Tracer, condition: Instruction, then: Branch, otherwise: Branch) -> list[Value]:
    table, truth = tracer.table, _truth(tracer, condition)
    if truth is not None and (known(truth) or known(negated(truth))):
        return then() if truth else otherwise()
    blocks, sides = [], []
    for taken, body in ((True, then), (False, otherwise)):
        with table.inside((condition, taken)) as region:
            if truth is not None:
                region.knowledge.assume(truth if taken else negated(truth))
            sides.append([packed(table, value) for value in body()])
        blocks.append(block(table, region, sides[-1]))
    if len(sides[0]) != len(sides[1]):
        raise Undecided("the branches give different numbers of values")
    whole = made(table, "if", None, [condition, *blocks])
    outlines = [_either(table, truth, *pair) for pair in zip(*sides, strict=True)]
    return [*results_of(table, whole, outlines)]


def _agree(a: Instruction, b: Instruction) -> bool:
    typed = not isinstance(a, Untyped) and not isinstance(b, Untyped)
    return typed and a.dtype is b.dtype and a.rank == b.rank


def _visible(table: Table, size: Size | Formula) -> bool:
    """Whether the size has a meaning in the current region."""
    sources = (atom.source for atom in symbols_in([size]))
    return all(source is None or source.region in table.region.chain for source in sources)


def _either(table: Table, truth: Truth | None, a: Instruction, b: Instruction) -> Outline:
    if not _agree(a, b):
        return None
    sizes: list[Size | None] = []
    for first, second in zip(a.shape, b.shape, strict=True):
        if not (_visible(table, first) and _visible(table, second)):
            sizes.append(None)
        elif known(first == second):
            sizes.append(first)
        else:
            sizes.append(None if truth is None else pick(truth, first, second))
    return a.dtype, tuple(sizes)


def loop(
    tracer: Tracer,
    trips: Tensor | None,
    condition: Tensor | None,
    carried: list[Value],
    iteration: Iteration,
    empty: Callable[[], list[Tensor]],
) -> tuple[list[Value], list[Tensor]]:
    table = tracer.table
    given = {"trips": trips, "condition": condition}
    controls = {name: table.adopt(value) for name, value in given.items() if value is not None}
    if tracer.unrolls and (found := _unrolled(tracer, controls, carried, iteration)):
        return found
    initial = [packed(table, value) for value in carried]
    key = own_key(tracer, tuple(controls.items()), *initial)
    outlines = [None if isinstance(x, Untyped) else (x.dtype, x.shape) for x in initial]
    region, outputs, kept = _invariant_body(table, key, outlines, iteration)
    operands = [*controls.values(), *initial, block(table, region, outputs)]

    rows = outputs[1 + len(initial) :]
    turns, runs = _turns(tracer, controls, region.arguments[1], outputs[0])
    facts = (*region.knowledge.facts, *region.needed_by_loops) if runs else ()
    table.region.needed_by_loops += (fact for fact in facts if _visible(table, fact))
    stacks = [_stacked(table, turns, row) for row in rows]
    if rows and not runs:
        with table.inside((key, "empty")) as nothing:
            blanks = [table.adopt(tensor) for tensor in empty()]
        operands.append(block(table, nothing, blanks))
        stacks = [_or_blank(*parts) for parts in zip(stacks, rows, blanks, strict=True)]
    whole = made(table, "loop", None, operands, until=tuple(controls))
    if not whole.is_original:
        tracer.doubt(whole)  # It may never end.
    results = results_of(table, whole, [*kept, *stacks])
    return [*results[: len(initial)]], [*results[len(initial) :]]


def _unrolled(
    tracer: Tracer, controls: Mapping[str, Instruction], carried: list[Value], iteration: Iteration
) -> tuple[list[Value], list[Tensor]] | None:
    """None unless its turns are few, and known."""
    trips = controls.get("trips")
    last = tracer.sizes(trips)[0] if trips is not None else _MOST_UNROLLED + 1
    going = controls.get("condition", tracer.table.adopt(constant(True, BOOL)))
    rows: list[list[Tensor]] = []
    while isinstance(last, int) and len(rows) < last:
        goes_on = _truth(tracer, going) if "condition" in controls else True
        if goes_on is False:
            break
        if goes_on is not True or len(rows) == _MOST_UNROLLED:
            return None
        still, carried, row = iteration(constant(len(rows), INT64), going, carried)
        going = tracer.table.adopt(still)
        rows.append(row)
    return (carried, [stack(x, 0) for x in zip(*rows, strict=True)]) if rows else None


def _invariant_body(
    table: Table, key: Any, outlines: Sequence[Outline], iteration: Iteration
) -> tuple[Region, list[Instruction], Sequence[Outline]]:
    """Trace the body, giving up each carried size or type that a turn does not keep."""
    while True:
        with table.inside((key, tuple(outlines))) as region:
            index, going, *carried = arguments(table, [(INT64, ()), (BOOL, ()), *outlines])
            still, values, rows = iteration(index, going, [*carried])
            outputs = [packed(table, value) for value in (still, *values, *rows)]
            kept = [_kept(*parts) for parts in zip(outlines, carried, outputs[1:], strict=False)]
        if sum(map(_certainty, kept)) == sum(map(_certainty, outlines)):
            return region, outputs, outlines
        outlines = kept


def _certainty(outline: Outline) -> int:
    return 0 if outline is None else 1 + sum(size is not None for size in outline[1])


def _kept(outline: Outline, before: Instruction, after: Instruction) -> Outline:
    if outline is None or not _agree(before, after):
        return None
    pairs = zip(outline[1], after.shape, strict=True)
    return outline[0], tuple(a if a is not None and known(a == b) else None for a, b in pairs)


def _turns(
    tracer: Tracer, controls: Mapping[str, Instruction], going: Instruction, still: Instruction
) -> tuple[Size | None, bool]:
    """How often the body runs, if that is known, and whether it surely runs at all."""
    trips = larger(tracer.sizes(controls["trips"])[0], 0) if "trips" in controls else None
    first = _truth(tracer, controls["condition"]) if "condition" in controls else True
    starts = first is not None and known(first)
    goes_on = "condition" not in controls or still is going or _truth(tracer, still) is True
    return trips if starts and goes_on else None, starts and (trips is None or known(trips >= 1))


def _stacked(table: Table, turns: Size | None, row: Instruction) -> Outline:
    if isinstance(row, Untyped):
        return None
    return row.dtype, (turns, *(size if _visible(table, size) else None for size in row.shape))


def _or_blank(stack: Outline, row: Instruction, blank: Instruction) -> Outline:
    if stack is None or isinstance(blank, Untyped):
        return None
    if (blank.dtype, blank.rank) != (row.dtype, row.rank + 1):
        return None
    pairs = zip(stack[1][1:], blank.shape[1:], strict=True)
    sizes = (a if a is not None and known(a == b) else None for a, b in pairs)
    return stack[0], (stack[1][0], *sizes)
