"""Where an element comes from: the index map of each move, and the operands of other steps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from onnx_assay.core.dtypes import DType
from onnx_assay.core.instructions import Instruction, Literal, Numbers
from onnx_assay.core.primitive import Primitive
from onnx_assay.core.primitives import with_size
from onnx_assay.core.sizes import Size, known
from onnx_assay.core.tensor import PRIMITIVES
from onnx_assay.proof.elements.cases import Cases, Element, Index, Split

Integer: TypeAlias = Callable[[Element], Size]
# How each reduction combines its elements, in any order.
KINDS = {
    **dict.fromkeys(("dot", "convolve", "reduce_sum", "window_sum"), "sum"),
    **dict.fromkeys(("reduce_max", "window_max"), "max"),
    "reduce_min": "min",
    "reduce_product": "product",
}


def number(value: Any, dtype: DType) -> Element:
    return Element(Literal.of(Numbers(np.asarray(value, dtype.storage)), dtype), ())


def step(name: str, shape: Index, /, *operands: Instruction, **parameters: Any) -> Instruction:
    """An instruction that belongs to no program."""
    typed = operands[0].dtype, shape
    return Instruction(name, typed, operands, parameters, cast(Primitive, PRIMITIVES[name]))


def applied(like: Instruction, *elements: Element) -> Element:
    """What the pointwise step of `like` gives for other elements."""
    picked = (Instruction("element", (e.of.dtype, ()), (e.of,), {"element": e}) for e in elements)
    return Element(again(like, (), *picked), ())


def again(like: Instruction, shape: Index, *operands: Instruction) -> Instruction:
    y = step(like.name, shape, *operands, **like.parameters)
    y.is_reproducible, y.is_huge = like.is_reproducible, like.is_huge
    return y


def operand(cases: Cases, e: Element, x: Instruction, skipped: int = 0) -> Element:
    """The element of `x` that broadcasts to `e`. The last `skipped` axes are left out of both."""
    rank = x.rank - skipped
    index, sizes = (y[: len(y) - skipped][len(y) - skipped - rank :] for y in (e.at, e.of.shape))
    found: list[Size] = []
    for at, size, own in zip(index, sizes, x.shape[:rank], strict=True):
        if type(own) is int and own == 1:
            found.append(0)
        elif cases.equal([own], [size]):
            found.append(at)
        elif cases.truth(own == 1) or cases.truth(own == size) is False:
            found.append(0)
        else:
            raise Split(own == size, own == 1)
    return Element(x, tuple(found))


def operands(cases: Cases, e: Element) -> list[Element]:
    return [operand(cases, e, x) for x in e.of.operands]


def source(cases: Cases, e: Element, integer: Integer) -> Element | None:
    """The element that a move has put here. None if the instruction is no move."""
    y, at = e.of, e.at
    if y in cases.current.aliases:
        return e._replace(of=cases.current.aliases[y])
    if y.name == "element":
        return cast(Element, y.parameters["element"]).flipped(e.negated)
    if y.is_constant or y.primitive is None or y.primitive.elementwise:
        return None
    given, x = y.parameters, y.operands[0] if y.operands else y
    axis: int = given.get("axis", 0)
    if y.name == "reshape":
        at = cases.reshaped(at, y.shape, x.shape)
    elif y.name == "transpose":
        at = tuple(at[given["order"].index(axis)] for axis in range(y.rank))
    elif y.name == "broadcast":
        at = operand(cases, e, x).at
    elif y.name == "slice":
        at = with_size(at, axis, given["start"] + at[axis] * given["step"])
    elif y.name == "concat":
        for part, x in enumerate(y.operands, 1):
            if part == len(y.operands) or cases.decided(at[axis] < x.shape[axis]):
                break
            at = with_size(at, axis, at[axis] - x.shape[axis])
    elif y.name == "pad":
        inside = unpadded(cases, at, x.shape, given["before"], given["after"])
        x, at = (y.operands[1], ()) if inside is None else (x, inside)
    elif y.name in ("take", "take_along"):
        indices = y.operands[1]
        end = axis + (indices.rank if y.name == "take" else 1)
        place = integer(Element(indices, at[axis:end] if y.name == "take" else at))
        place = place if cases.decided(place >= 0) else place + x.shape[axis]
        at = (*at[:axis], place, *at[end:])
    elif y.name == "windows":
        at = (*at[:2], *_in_window(y, at[x.rank :], at[2 : x.rank]))
    else:
        return None
    return Element(x, at, e.negated)


def unpadded(cases: Cases, at: Index, shape: Index, before: Index, after: Index) -> Index | None:
    """None where the index lies in the padding."""
    for place, size, low, high in zip(at, shape, before, after, strict=True):
        if not known(low == 0) and cases.decided(place < low):
            return None
        if not known(high == 0) and cases.decided(place >= low + size):
            return None
    return tuple(place - low for place, low in zip(at, before, strict=True))


def _in_window(y: Instruction, positions: Index, taps: Sequence[Size]) -> Iterator[Size]:
    steps = zip(positions, taps, y.parameters["strides"], y.parameters["dilations"], strict=True)
    return (position * stride + tap * dilation for position, tap, stride, dilation in steps)


def levels(y: Instruction) -> list[Instruction]:
    """A reduction, and the like ones just before it."""
    return [y, *(levels(inner) if (inner := _inner(y)) is not None else ())]


def reduced_sizes(y: Instruction, *, merged: bool = True) -> Index:
    """The axes that a reduction runs over. If `merged`, those of all its levels."""
    x, inner = y.operands[0], _inner(y) if merged else None
    own: Index
    if y.name == "dot":
        own = x.shape[-1:]
    elif y.name == "convolve":
        own = y.operands[1].shape[1:]
    else:
        own = y.parameters.get("kernel") or tuple(x.shape[axis] for axis in y.parameters["axes"])
    return (*own, *(reduced_sizes(inner) if inner is not None else ()))


def _inner(y: Instruction) -> Instruction | None:
    x = y.operands[0]
    while x.name in ("reshape", "transpose"):
        x = x.operands[0]
    is_plain = y.name.startswith("reduce_") and not x.is_constant and y.dtype.bits >= 32
    return x if is_plain and x.name == y.name else None


def reduced_operands(cases: Cases, e: Element, index: Index, integer: Integer) -> list[Element]:
    """One element that a reduction combines, or the two factors of one. See `reduced_sizes`."""
    y, at, x = e.of, e.at, e.of.operands[0]
    if y.name == "dot":
        a, b = (operand(cases, e, x, skipped=2) for x in y.operands)
        return [a._replace(at=(*a.at, at[-2], *index)), b._replace(at=(*b.at, *index, at[-1]))]
    if y.name == "convolve":
        given, w = y.parameters, y.operands[1]
        group = cases.divided(at[1], w.shape[0] // given["groups"])[0] if given["groups"] > 1 else 0
        places = tuple(_in_window(y, at[2:], index[1:]))
        inside = unpadded(cases, places, x.shape[2:], given["before"], given["after"])
        channel = group * w.shape[1] + index[0]
        read = number(0, x.dtype) if inside is None else Element(x, (at[0], channel, *inside))
        return [read, Element(w, (at[1], *index))]
    if "kernel" in y.parameters:
        return [Element(x, (*at[:2], *_in_window(y, at[2:], index)))]
    own = dict(zip(y.parameters["axes"], index, strict=False))
    found = Element(x, tuple(own.get(axis, place) for axis, place in enumerate(at)))
    if len(index) == len(own) or (inner := _inner(y)) is None:
        return [found]
    while found.of is not inner:
        found = source(cases, found, integer) or found
    return reduced_operands(cases, found, index[len(own) :], integer)
