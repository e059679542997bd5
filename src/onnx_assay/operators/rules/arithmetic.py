"""Arithmetic, comparisons, logic and the elementary functions, element by element."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Annotated, Unpack

from onnx_assay.core.dtypes import BOOL, Kind
from onnx_assay.core.primitives import (
    absolute,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    constant,
    convert,
    cos,
    cosh,
    equal,
    erf,
    exp,
    expm1,
    floor,
    full,
    inexact,
    is_nan,
    log,
    log1p,
    maximum,
    minimum,
    normal_axis,
    power,
    remainder,
    require,
    reshape,
    round_even,
    select,
    shift_left,
    shift_right,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from onnx_assay.core.primitives.conversion import holds_every
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    Form,
    FormTest,
)
from onnx_assay.operators.meanings import PLAIN, Carried, Compared, Meaning, Scalar
from onnx_assay.operators.operands import (
    chosen,
    in_floats,
    require_broadcast,
    require_shape,
    scalar,
    widened,
)
from onnx_assay.operators.registry import Call, Traits, operator

_COMPARED = Meaning(compared=True)
# Odd exponents that a float32 and a float16 cannot hold, and a base on which they do not overflow.
_BASE, _EXPONENT = Meaning(edges=(-1,)), Meaning(edges=(2**24 + 1, 2**11 + 1))


def _binary(
    name: str,
    primitive: Callable[[Tensor, Tensor], Tensor],
    left: Meaning = PLAIN,
    right: Meaning = PLAIN,
    *,
    defines_specials: bool = True,
    underspecified: FormTest | None = None,
) -> None:
    @operator(name, since=7, defines_specials=defines_specials, underspecified=underspecified)
    def rule(a: Annotated[Tensor, left], b: Annotated[Tensor, right]) -> Tensor:
        return primitive(a, b)

    @operator(name, defines_specials=defines_specials, underspecified=underspecified)
    def rule_with_stated_broadcast(
        a: Annotated[Tensor, left],
        b: Annotated[Tensor, right],
        *,
        broadcast: int,
        axis: int | None = None,
    ) -> Tensor:
        if not broadcast:
            require_shape(b, "without broadcast=1, the second input", *a.shape)
        elif axis is not None and b.rank:
            trailing = a.rank - normal_axis(axis, a.rank) - b.rank
            require(trailing >= 0, lambda: f"{b} does not fit in {a} from axis {axis} on")
            b = reshape(b, (*b.shape, *[1] * trailing))
        require_broadcast(b, "the second input", a.shape)
        return primitive(a, b)


def _unary(name: str, primitive: Callable[[Tensor], Tensor], **traits: Unpack[Traits]) -> None:
    operator(name, **traits)(lambda x: primitive(x))


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if holds_every(exponent.dtype, base.dtype):
        return power(base, convert(exponent, base.dtype))
    if base.dtype.is_float:
        return convert(_real_power(widened(base), exponent), base.dtype)
    if exponent.dtype.is_float:
        return in_floats(lambda real: power(real, convert(exponent, real.dtype)), base)
    # Past 64, all but 0 and ±1 overflow, and for those only the exponent's sign and parity count.
    short = select(exponent > 64, remainder(exponent, 2) + 64, exponent)
    if exponent.dtype.lowest < 0:
        short = select(exponent < -64, remainder(exponent, 2) - 64, short)
    return power(base, convert(short, base.dtype))


def _real_power(base: Tensor, exponent: Tensor) -> Tensor:
    narrowed = convert(exponent, base.dtype)
    if holds_every(exponent.dtype, base.dtype):
        return power(base, narrowed)
    # Past the base's digits, narrowing loses the parity, so the sign is worked out apart.
    digits = round(1 / base.dtype.roundoff)
    is_long = exponent > digits
    is_long = is_long | (exponent < -digits) if exponent.dtype.lowest < 0 else is_long
    y = power(select(is_long, absolute(base), base), narrowed)
    is_odd = equal(absolute(remainder(exponent, 2)), 1)
    is_negative = (base < 0) | (1 / base < 0)  # The second finds −0.
    return select(is_long & is_odd, select(is_negative, -y, y), y)


def _inverts_an_integer(form: Form) -> bool:
    return form.operands[0].dtype.is_integer and bool((form.operands[1].data < 0).any())


_binary("Add", lambda a, b: a + b)
_binary("Sub", lambda a, b: a - b)
_binary("Mul", lambda a, b: a * b)
_binary("Div", lambda a, b: a / b)
_binary("Pow", _power, _BASE, _EXPONENT, defines_specials=False, underspecified=_inverts_an_integer)
_binary("Equal", equal, _COMPARED, _COMPARED)
_binary("Less", lambda a, b: a < b, _COMPARED, _COMPARED)
_binary("Greater", lambda a, b: a > b, _COMPARED, _COMPARED)
_binary("And", lambda a, b: a & b)
_binary("Or", lambda a, b: a | b)
_binary("Xor", lambda a, b: a ^ b)
operator("BitwiseAnd")(lambda a, b: a & b)
operator("BitwiseOr")(lambda a, b: a | b)
operator("BitwiseXor")(lambda a, b: a ^ b)
operator("Not", "BitwiseNot", defines_specials=True)(lambda x: ~x)
operator("Neg", defines_specials=True)(lambda x: -x)
operator("Reciprocal", defines_specials=True)(lambda x: 1 / x)
operator("Erf")(lambda x: in_floats(erf, x))
_unary("Abs", absolute, defines_specials=True)
_unary("Sign", sign)
_unary("Floor", floor, defines_specials=True)
_unary("Ceil", ceil, defines_specials=True)
_unary("Round", round_even, defines_specials=True)
_unary("Sqrt", sqrt, defines_specials=True)
_unary("Exp", exp)
_unary("Expm1", expm1)
_unary("Log", log)
_unary("Log1p", log1p)
_unary("Sin", sin)
_unary("Cos", cos)
_unary("Tan", tan)
_unary("Asin", asin)
_unary("Acos", acos)
_unary("Atan", atan)
_unary("Sinh", sinh)
_unary("Cosh", cosh)
_unary("Tanh", tanh)
_unary("Asinh", asinh)
_unary("Acosh", acosh)
_unary("Atanh", atanh)
_unary("IsNaN", is_nan, defines_specials=True)


@operator("LessOrEqual", defines_specials=True)
def at_most(a: Compared, b: Compared) -> Tensor:
    return a <= b


@operator("GreaterOrEqual", defines_specials=True)
def at_least(a: Compared, b: Compared) -> Tensor:
    return a >= b


@operator("Where", defines_specials=True)
def where(condition: Tensor, x: Carried, y: Carried) -> Tensor:
    return select(condition, x, y)


@operator("IsInf", defines_specials=True)
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    found = full(x.shape, False, BOOL)
    for wanted, infinity in ((detect_negative, -math.inf), (detect_positive, math.inf)):
        if wanted:
            found = found | equal(x, infinity)
    return found


def floored_remainder(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of the divisor."""
    rest = remainder(a, b)
    if a.dtype.kind is Kind.UNSIGNED:
        return rest
    return rest + select(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), b, 0)


@operator("Mod", defines_specials=True)
def modulo(a: Tensor, b: Tensor, *, fmod: int, call: Call) -> Tensor:
    require(fmod in (0, 1), f"fmod must be 0 or 1, and is {fmod}")
    require(
        bool(fmod) or call.version >= 28 or not a.dtype.is_float,
        "before opset 28, floats need fmod=1",
    )
    if fmod:
        return remainder(a, b)
    y = floored_remainder(a, b)
    return (
        select(equal(y, 0), sign(b) * 0, y) if a.dtype.is_float else y
    )  # A zero has b's sign too.


@operator("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return chosen("direction", direction, {"LEFT": shift_left, "RIGHT": shift_right})(x, count)


@operator("BitShift", since=28)
def bit_shift_by_any_count(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    last = x.dtype.bits - 1
    inside = (count >= 0) & (count <= last)
    shifted = bit_shift(x, select(inside, count, last), direction=direction)
    fills_with_sign = direction == "RIGHT" and x.dtype.kind is Kind.SIGNED
    return shifted if fills_with_sign else select(inside, shifted, 0)


def _folded(
    combine: Callable[[Tensor, Tensor], Tensor], inputs: Sequence[Tensor], call: Call
) -> Tensor:
    if call.version < 8:
        for other in inputs[1:]:
            require_shape(other, "before opset 8, each input", *inputs[0].shape)
    return reduce(combine, inputs)


@operator("Max")
def largest(*inputs: Tensor, call: Call) -> Tensor:
    return _folded(maximum, inputs, call)


@operator("Min")
def smallest(*inputs: Tensor, call: Call) -> Tensor:
    return _folded(minimum, inputs, call)


@operator("Sum")
def total(*inputs: Tensor, call: Call) -> Tensor:
    result = _folded(lambda a, b: a + b, inputs, call)
    if len(inputs) < 3:
        return result
    # The standard fixes no order, so any term may meet any other first.
    return inexact(result, absolute=lambda: reduce(maximum, map(absolute, inputs)))


@operator("Mean")
def average(*inputs: Tensor, call: Call) -> Tensor:
    return total(*inputs, call=call) / len(inputs)


def _bounds_cross_too_early(form: Form) -> bool:
    """Opset 13 is the first to say what a min above the max gives."""
    low, high = form.either(1, "min"), form.either(2, "max")
    return form.opset < 13 and low is not None and high is not None and low > high


@operator("Clip", since=11, underspecified=_bounds_cross_too_early)
def clip(x: Tensor, low: Scalar | None = None, high: Scalar | None = None) -> Tensor:
    y = x if low is None else maximum(x, scalar(low, "min"))
    y = y if high is None else minimum(y, scalar(high, "max"))
    return y


@operator("Clip", underspecified=_bounds_cross_too_early)
def clip_by_attributes(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    low, high = (None if bound is None else constant(bound, x.dtype) for bound in (min, max))
    return clip(x, low, high)
