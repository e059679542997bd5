"""Exact rewrites that let a move pass the next step, so that it meets the move that undoes it."""

from collections.abc import Sequence

from onnx_assay.core.instructions import Instruction
from onnx_assay.core.primitives import broadcast_to, reshape, transpose
from onnx_assay.core.sizes import Shape, Size
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.passes import ELEMENTWISE, EXACT, rewrite
from onnx_assay.proof.rewrites.patterns import REDUCTIONS, again, equal_sizes, is_one


def _may_fail(y: Instruction) -> bool:
    return y.name in ("divide", "remainder") and y.dtype.is_integer


def _leader(y: Instruction, move: str) -> Instruction | None:
    """The first operand that is this move, and has the shape of the result."""
    for x in y.operands:
        if x.name == move and not x.is_constant and equal_sizes(x.shape, y.shape):
            return None if _may_fail(y) else x
    return None


@rewrite(EXACT, *ELEMENTWISE, after=["broadcast"])
def sink_broadcasts(y: Instruction) -> Tensor | None:
    """f(broadcast(a), b) = broadcast(f(a, b)), for an elementwise f that cannot fail."""
    if not any(x.name == "broadcast" for x in y.operands) or _may_fail(y):
        return None
    operands = [x.operands[0] if x.name == "broadcast" else x for x in y.operands]
    return broadcast_to(again(y, *operands), y.shape)


@rewrite(EXACT, *ELEMENTWISE, after=["reshape"])
def sink_reshapes(y: Instruction) -> Tensor | None:
    """f(reshape(a), b) = reshape(f(a, b)), for an elementwise f. Each b is reshaped in the same
    way but for last axes that the reshape keeps, or is a constant that varies only along those."""
    leader = _leader(y, "reshape")
    if leader is None:
        return None
    shape = leader.operands[0].shape
    operands: list[Tensor] = []
    for x in y.operands:
        if x.is_constant:
            varying = _without_leading_ones(x.shape)
            if not _keeps_last(shape, y.shape, len(varying)):
                return None
            operands.append(reshape(x, varying))
        elif x.name == "reshape" and _is_reshaped_alike(x, shape, y.shape):
            operands.append(x.operands[0])
        else:
            return None
    return reshape(again(y, *operands), y.shape)


def _is_reshaped_alike(x: Instruction, old: Shape, new: Shape) -> bool:
    if equal_sizes(x.shape, new):
        return equal_sizes(x.operands[0].shape, old)
    units = x.rank - len(_without_leading_ones(x.shape[::-1]))
    return any(
        _keeps_last(old, new, count)
        and equal_sizes(x.shape, (*new[:-count], *[1] * count))
        and equal_sizes(x.operands[0].shape, (*old[:-count], *[1] * count))
        for count in range(1, units + 1)
    )


def _keeps_last(old: Shape, new: Shape, count: int) -> bool:
    return not count or (count <= len(old) and equal_sizes(old[-count:], new[-count:]))


def _without_leading_ones(shape: Sequence[Size]) -> Shape:
    start = next((axis for axis, size in enumerate(shape) if not is_one(size)), len(shape))
    return tuple(shape[start:])


@rewrite(EXACT, *REDUCTIONS)
def reduce_before_reshaping(y: Instruction) -> Tensor | None:
    """reduce(reshape(x)) = reshape(reduce(x)), over last axes that the reshape keeps."""
    x, axes = y.operands[0], y.parameters["axes"]
    if x.name != "reshape" or not axes or axes != tuple(range(x.rank - len(axes), x.rank)):
        return None
    source = x.operands[0]
    if not _keeps_last(source.shape, x.shape, len(axes)):
        return None
    inner = tuple(range(source.rank - len(axes), source.rank))
    return reshape(again(y, source, axes=inner), y.shape)


@rewrite(EXACT, *ELEMENTWISE, after=["transpose"])
def sink_transposes(y: Instruction) -> Tensor | None:
    """f(transpose(a), b) = transpose(f(a, b transposed back)), for an elementwise f, if no b needs
    a new transpose at run time."""
    leader = _leader(y, "transpose")
    if leader is None:
        return None
    order = leader.parameters["order"]
    back = sorted(range(y.rank), key=order.__getitem__)
    shapes = [(1,) * (y.rank - x.rank) + x.shape for x in y.operands]
    for x, shape in zip(y.operands, shapes, strict=True):
        moved = [axis for axis in back if not is_one(shape[axis])]
        undone = x.name == "transpose" and x.parameters["order"] == order
        if not (undone or x.is_constant or moved == sorted(moved)):
            return None
    operands = [
        transpose(reshape(x, shape), back) if x.rank else x
        for x, shape in zip(y.operands, shapes, strict=True)
    ]
    return transpose(again(y, *operands), order)


@rewrite(EXACT, "slice", *REDUCTIONS)
def cut_before_transposing(y: Instruction) -> Tensor | None:
    """slice(transpose(x)) = transpose(slice(x)), and likewise for a reduction."""
    x = y.operands[0]
    if x.name != "transpose":
        return None
    order = x.parameters["order"]
    if y.name == "slice":
        return transpose(again(y, x.operands[0], axis=order[y.parameters["axis"]]), order)
    axes = tuple(sorted(order[axis] for axis in y.parameters["axes"]))
    return transpose(again(y, x.operands[0], axes=axes), order)


@rewrite(EXACT, "slice", after=["dot", "add", "reshape"])
def cut_weights(y: Instruction) -> Tensor | None:
    """slice(dot(a, w) + b) = dot(a, slice(w)) + slice(b), on the last axis, for constants w and b.
    A reshape that keeps the last axis may stand before the slice."""
    if y.parameters["axis"] != y.rank - 1 or not all(map(_is_number, y.parameters.values())):
        return None

    def cut(constant: Instruction) -> Tensor:
        return again(y, constant, axis=constant.rank - 1)

    x = total = y.operands[0]
    if x.name == "reshape" and _keeps_last(x.operands[0].shape, x.shape, 1):
        total = x.operands[0]
    product, bias = total.operands if total.name == "add" else (total, None)
    if product.name != "dot" or not product.operands[1].is_constant:
        return None
    if not equal_sizes(product.shape, total.shape):
        return None
    if bias is not None and not (bias.is_constant and _keeps_last(bias.shape, total.shape, 1)):
        return None
    part = again(product, product.operands[0], cut(product.operands[1]))
    return reshape(part if bias is None else part + cut(bias), y.shape)


def _is_number(size: Size) -> bool:
    return isinstance(size, int)


@rewrite(EXACT, "reshape", after=["transpose"])
def squeeze_before_transposing(y: Instruction) -> Tensor | None:
    """squeeze(transpose(x)) = transpose(squeeze(x))."""
    x = y.operands[0]
    if x.name != "transpose" or y.rank >= x.rank:
        return None
    kept: list[int] = []
    for axis, size in zip(x.parameters["order"], x.shape, strict=True):
        if len(kept) < y.rank and equal_sizes([size], [y.shape[len(kept)]]):
            kept.append(axis)
        elif not is_one(size):
            return None
    if len(kept) < y.rank:
        return None
    source, axes = x.operands[0], sorted(kept)
    return transpose(reshape(source, [source.shape[at] for at in axes]), map(axes.index, kept))
