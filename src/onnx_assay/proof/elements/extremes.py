"""Between which numbers a maximum or a minimum of constants lies, such as that of a mask."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from onnx_assay.core.instructions import Instruction
from onnx_assay.core.sizes import Size
from onnx_assay.proof.constants import MOVES
from onnx_assay.proof.elements import moves, tables
from onnx_assay.proof.elements.cases import Cases, Element, Index
from onnx_assay.proof.elements.floats import Floats, LeftOpen
from onnx_assay.proof.passes import Keep

_MOST_STEPS = 64  # Between the constants and the reduction.


def is_extreme(y: Instruction) -> bool:
    return moves.KINDS.get(y.name) in ("max", "min") and y.dtype.is_float and not y.is_constant


def likely_places(cases: Cases, e: Element) -> Iterator[Index]:
    """Where a reduction may find what is not masked or padding: the ends, middle and diagonal."""
    sizes = moves.reduced_sizes(e.of)
    places: list[list[Size]] = [[0] * len(sizes), [x // 2 for x in sizes], [x - 1 for x in sizes]]
    for place in places + [[at] * len(sizes) for at in e.at]:
        if all(cases.truth((at >= 0) & (at < x)) for at, x in zip(place, sizes, strict=True)):
            yield tuple(place)


def limits(floats: Floats, e: Element) -> tuple[float, float] | None:
    """None unless it is surely no NaN."""
    if not is_extreme(e.of) or not _holds_constants(e.of.operands[0]):
        return None
    known, key = floats.cases.current.settled, (limits, e)
    if key not in known:
        known[key] = _limits(floats, e)
    found: tuple[float, float] | None = known[key]
    return found


def _limits(floats: Floats, e: Element) -> tuple[float, float] | None:
    cases, sign = floats.cases, 1 if moves.KINDS[e.of.name] == "max" else -1
    seen: list[float] = []

    def is_noted(index: Index) -> bool:
        (x,) = moves.reduced_operands(cases, e, index, floats.integers.value)
        found = _numbers(floats, x)
        seen.extend(sign * number for number in found)
        return bool(found)

    with suppress(LeftOpen):
        if cases.for_every(moves.reduced_sizes(e.of), is_noted):
            low, high = -math.inf, max(seen, default=math.inf)
            for place in likely_places(cases, e):  # It is no less than any one element.
                seen.clear()
                if low < high and cases.always(partial(is_noted, place)):
                    low = max(low, min(seen, default=low))
            return (low, high) if (sign > 0) != e.negated else (-high, -low)
    return None


def _holds_constants(y: Instruction) -> bool:
    """Whether no float but constants goes into it, other than through a condition."""
    pending = [y]
    for _ in range(_MOST_STEPS):
        if not pending:
            return True
        if not (y := pending.pop()).is_constant:
            if y.name not in MOVES and not (y.primitive and y.primitive.elementwise):
                return False
            pending += [x for x in y.operands if x.dtype.is_float]
    return False


def _numbers(floats: Floats, e: Element) -> list[float]:
    """The least and the greatest that it can be in this case, if they are known. Raises Split."""
    e = floats.resolved(e, Keep.BITS)
    if (constant := floats.constant(e)) is None:
        for x in moves.operands(floats.cases, e):  # Only to split at the choices among them.
            _ = _numbers(floats, x) if x.of.dtype.is_float else floats.integers.value(x)
        return []
    found = tables.evaluated(floats.cases, [constant])
    if not found or not found[0].settled or not found[0].data.size:
        return []
    data = found[0].data.astype(e.of.dtype.numpy).astype(np.float64)
    return [] if np.isnan(data).any() else [float(data.min()), float(data.max())]
