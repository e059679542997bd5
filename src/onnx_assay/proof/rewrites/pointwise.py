"""Exact rewrites of the primitives that work on each element alone."""

from collections.abc import Sequence

from onnx_assay.core.dtypes import BOOL
from onnx_assay.core.primitives import broadcast_to, convert, reshape, select, transpose
from onnx_assay.core.primitives.conversion import holds_every
from onnx_assay.core.program import Instruction
from onnx_assay.core.sizes import Shape, Size, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.passes import ELEMENTWISE, EXACT, rewrite
from onnx_assay.proof.rewrites.patterns import again, certain, equal_sizes, is_all, is_one

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "equal", "bit_and", "bit_or", "bit_xor")
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bit_or": 0, "bit_xor": 0}


@rewrite(EXACT, *_COMMUTATIVE)
def order_operands(y: Instruction) -> Tensor | None:
    """f(a, b) = f(b, a) for a commutative f. A constant goes last."""
    a, b = y.operands
    in_order = (a.is_constant, a.digest, a.number) <= (b.is_constant, b.digest, b.number)
    return None if in_order else again(y, b, a)


@rewrite(EXACT, *_NEUTRAL, "power")
def drop_neutral_operands(y: Instruction) -> Tensor | None:
    """x + 0 = x − 0 = x·1 = x/1 = x¹ = x, for a constant that no rounding went into."""
    x, other = y.operands
    return broadcast_to(x, y.shape) if is_all(other, _NEUTRAL.get(y.name, 1)) else None


@rewrite(EXACT, "subtract")
def subtract_to_add(y: Instruction) -> Tensor | None:
    """x − c = x + (−c), for a float constant."""
    x, other = y.operands
    return x + -other if other.is_constant and not x.is_constant and y.dtype.is_float else None


@rewrite(EXACT, "negate", "bit_not")
def cancel_negations(y: Instruction) -> Tensor | None:
    """not not x = x, and −(−x) = x for floats. An integer's negation may overflow."""
    x = y.operands[0]
    return x.operands[0] if x.name == y.name and (y.name == "bit_not" or y.dtype.is_float) else None


@rewrite(EXACT, "select", "unspecified")
def decide_selections(y: Instruction) -> Tensor | None:
    """select(true, a, b) = a, select(not c, a, b) = select(c, b, a), and what is open nowhere is
    not open."""
    if y.name == "unspecified":
        return y.operands[0] if is_all(y.operands[1], False) else None
    condition, then, otherwise = y.operands
    if condition.name == "bit_not":
        return select(condition.operands[0], otherwise, then)
    if is_all(condition, True):
        return broadcast_to(then, y.shape)
    return broadcast_to(otherwise, y.shape) if is_all(condition, False) else None


@rewrite(EXACT, "maximum", "minimum")
def merge_bounds(y: Instruction) -> Tensor | None:
    """max(max(x, a), b) = max(x, max(a, b)) for constants a and b, and likewise for min."""
    x, bound = y.operands
    if x.name != y.name or certain(bound) is None or certain(x.operands[1]) is None:
        return None
    merged = again(y, x.operands[1], bound)
    assert isinstance(merged, Instruction)
    return again(y, x.operands[0], merged) if merged.is_constant else None


@rewrite(EXACT, "convert", "narrow", "truncate", "snap")
def merge_conversions(y: Instruction) -> Tensor | None:
    """convert(convert(x)) = convert(x), if the first keeps every value and its kind of number."""
    x = y.operands[0]
    if x.name != "convert":
        return None
    source = x.operands[0]
    if not holds_every(source.dtype, x.dtype) or y.dtype is BOOL:
        return None
    # From an integer, a conversion wraps where one from a float is undefined.
    if source.dtype.is_float != x.dtype.is_float and not holds_every(source.dtype, y.dtype):
        return None
    return convert(source, y.dtype)


@rewrite(EXACT, *ELEMENTWISE)
def sink_broadcasts(y: Instruction) -> Tensor | None:
    """f(broadcast(a), b) = broadcast(f(a, b)), for an elementwise f that cannot fail."""
    if not any(x.name == "broadcast" for x in y.operands) or _may_fail(y):
        return None
    operands = [x.operands[0] if x.name == "broadcast" else x for x in y.operands]
    # Sizes that broadcast to a known size broadcast with each other.
    return broadcast_to(again(y, *operands), y.shape)


def _may_fail(y: Instruction) -> bool:
    return y.name in ("divide", "remainder") and y.dtype.is_integer


@rewrite(EXACT, *ELEMENTWISE)
def sink_reshapes(y: Instruction) -> Tensor | None:
    """f(reshape(a), c) = reshape(f(a, c)), for an elementwise f, and a constant c that varies only
    along last axes that the reshape keeps."""
    inner = _inner_operands(y, "reshape")
    if inner is None:
        return None
    shape = inner[0].shape
    if not all(equal_sizes(x.shape, shape) for x in inner):
        return None
    operands: list[Tensor] = []
    for x in y.operands:
        if x.is_constant:
            varying = _without_leading_ones(x.shape)
            kept = len(varying)
            if kept and not equal_sizes(shape[-kept:], y.shape[-kept:]):
                return None
            operands.append(reshape(x, varying))
        else:
            operands.append(x.operands[0])
    return reshape(again(y, *operands), y.shape)


@rewrite(EXACT, *ELEMENTWISE)
def sink_transposes(y: Instruction) -> Tensor | None:
    """f(transpose(a), c) = transpose(f(a, c transposed back)), for an elementwise f and a constant
    c. Other operands must be transposed in the same way."""
    if _inner_operands(y, "transpose") is None:
        return None
    order, *others = {x.parameters["order"] for x in y.operands if not x.is_constant}
    if others:
        return None
    back = sorted(range(y.rank), key=order.__getitem__)
    operands = [_turned(x, back) if x.is_constant else x.operands[0] for x in y.operands]
    return transpose(again(y, *operands), order)


def _turned(constant: Instruction, order: Sequence[int]) -> Tensor:
    if product(constant.shape) == 1:
        return reshape(constant, ())
    return transpose(reshape(constant, (1,) * (len(order) - constant.rank) + constant.shape), order)


def _inner_operands(y: Instruction, move: str) -> list[Instruction] | None:
    """What lies under this move, if every operand that varies is one and has the result's shape."""
    varying = [x for x in y.operands if not x.is_constant]
    if not varying or not all(x.name == move for x in varying) or _may_fail(y):
        return None
    if not all(equal_sizes(x.shape, y.shape) for x in varying):
        return None
    return [x.operands[0] for x in varying]


def _without_leading_ones(shape: Sequence[Size]) -> Shape:
    start = next((axis for axis, size in enumerate(shape) if not is_one(size)), len(shape))
    return tuple(shape[start:])
