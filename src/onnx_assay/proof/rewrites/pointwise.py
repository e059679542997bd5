"""Exact rewrites of the primitives that work on each element alone."""

from onnx_assay.core.dtypes import BOOL
from onnx_assay.core.instructions import Instruction
from onnx_assay.core.primitives import broadcast_to, convert, maximum, minimum, select
from onnx_assay.core.primitives.conversion import holds_every
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.passes import EXACT, Keep, rewrite
from onnx_assay.proof.rewrites.patterns import again, certain, is_all

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "equal", "bit_and", "bit_or", "bit_xor")
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bit_or": 0, "bit_xor": 0}


@rewrite(EXACT, *_COMMUTATIVE)
def order_operands(y: Instruction) -> Tensor | None:
    """f(a, b) = f(b, a) for a commutative f. A constant goes last."""
    a, b = y.operands
    return None if _rank(a) <= _rank(b) else again(y, b, a)


def _rank(x: Instruction) -> tuple[bool, int, int]:
    return x.is_constant, x.digest, x.number


@rewrite(EXACT, *_NEUTRAL, "power", "bit_and", after=["constant"])
def drop_neutral_operands(y: Instruction) -> Tensor | None:
    """x·1 = x/1 = x¹ = x and true = x, and x + 0 = x − 0 = x for integers, for a constant that was
    not rounded."""
    x, other = y.operands
    neutral = _NEUTRAL.get(y.name, 1)
    if (y.name == "bit_and" and y.dtype is not BOOL) or (y.dtype.is_float and not neutral):
        return None
    return broadcast_to(x, y.shape) if is_all(other, neutral) else None


@rewrite(EXACT, "add", after=["constant"], changes=Keep.ZERO_SIGN)
def drop_zero_shifts(y: Instruction) -> Tensor | None:
    """x + 0 = x for floats, though −0 + 0 is +0."""
    x, other = y.operands
    return broadcast_to(x, y.shape) if is_all(other, 0) else None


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


@rewrite(EXACT, "maximum")
def order_bounds(y: Instruction) -> Tensor | None:
    """max(min(x, b), a) = min(max(x, a), b), for constants with a ≤ b."""
    x, low = y.operands
    if x.name != "minimum":
        return None
    a, b = certain(low), certain(x.operands[1])
    if a is None or b is None or not (a <= b).all():
        return None
    return minimum(maximum(x.operands[0], low), x.operands[1])
