"""Changing the element type."""

import math
import re
from functools import partial

import numpy as np
import onnx

from onnx_assay.core.dtypes import (
    BOOL,
    FLOAT8_E4M3FNUZ,
    FLOAT8_E5M2FNUZ,
    FLOAT8_E8M0FNU,
    FLOAT64,
    INT64,
    STRING,
    UINT64,
    DType,
    Kind,
)
from onnx_assay.core.primitives import (
    Question,
    absolute,
    bitcast,
    constant,
    convert,
    equal,
    floor,
    is_nan,
    numbers,
    reduce_sum,
    require,
    reshape,
    second_answer,
    select,
    slice_axis,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Carried
from onnx_assay.operators.operands import handled, type_named
from onnx_assay.operators.registry import Call, operator

_SATURATED_INFINITY = Question(
    "what a saturating Cast to a FNUZ type makes of infinity before opset 24",
    "the largest number, as opset 24 says",
    "NaN, as the old table says",
)


def to_float(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    """Round to a float type. The narrowest ones have no infinity, and always saturate."""
    if dtype.bits < 8 or (dtype.bits == 8 and saturate):
        wide = x if x.dtype.is_continuous else convert(x, FLOAT64)
        # Comparisons keep a NaN defined, as the standard's table does.
        high = select(wide > dtype.highest, dtype.highest, wide)
        x = select(wide < dtype.lowest, dtype.lowest, high)
    y = convert(x, dtype)
    return unspecified(y, is_nan(x)) if dtype.bits < 8 else y


def _to_power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    dtype, real = FLOAT8_E8M0FNU, convert(x, FLOAT64)
    powers = constant([2.0**exponent for exponent in range(-127, 128)], FLOAT64)
    inner = slice_axis(powers, 0, int(round_mode == "down"), 254)
    passed = {
        "up": lambda value: value > inner,
        "down": lambda value: value >= inner,
        "nearest": lambda value: value >= inner * 1.5,
    }[round_mode](unsqueeze(real, -1))
    y = take(powers, reduce_sum(convert(passed, INT64), [-1]), 0)
    lost = is_nan(real) if saturate else ~((real >= 2.0**-127) & (real <= 2.0**127))
    return unspecified(convert(select(lost, math.nan, y), dtype), real < 0)


def converted(
    x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up", version: int = 24
) -> Tensor:
    """As that version of Cast does it."""
    handled("round_mode", round_mode, "up", "down", "nearest")
    require(Kind.COMPLEX not in (x.dtype.kind, dtype.kind), "complex numbers cannot be cast")
    if x.dtype is dtype:
        return x
    if dtype is STRING:
        return numbers_to_text(x)
    if x.dtype is STRING:
        x = text_to_numbers(x, dtype)
    if dtype is FLOAT8_E8M0FNU:
        return _to_power_of_two(x, saturate, round_mode)
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 8:
        # The operator's text names no rounding. The page on these types rounds to nearest even,
        # the reference truncates, and ONNX Runtime rounds a half away from zero.
        size = absolute(convert(x, FLOAT64))
        return unspecified(convert(x, dtype), size - floor(size) >= 0.5)
    if not dtype.is_float:
        return convert(x, dtype)
    unsigned_zero = dtype in (FLOAT8_E4M3FNUZ, FLOAT8_E5M2FNUZ)
    was_nan = version < 24 and unsigned_zero and bool(saturate) and x.dtype.is_float
    if second_answer(_SATURATED_INFINITY, was_nan):
        wide = convert(x, FLOAT64)
        x = select(equal(absolute(wide), math.inf), math.nan, wide)
    return to_float(x, dtype, saturate)


def numbers_to_text(x: Tensor) -> Tensor:
    data = numbers(x).astype(x.dtype.storage)
    words = {"nan": "NaN", "inf": "INF", "-inf": "-INF", "True": "1", "False": "0"}
    written = partial(np.format_float_positional, trim="-") if x.dtype.is_float else str
    texts = [words.get(text, text) for text in map(written, data.flat)]
    y = reshape(constant(texts, STRING), x.shape)
    # The text does not say how many digits a float gets.
    return unspecified(y, constant(True, BOOL)) if x.dtype.is_float else y


def text_to_numbers(x: Tensor, dtype: DType) -> Tensor:
    """As float64 or as a 64-bit integer. A text that is no such number is left open."""
    wide = dtype if dtype is UINT64 else INT64 if dtype.is_integer else FLOAT64
    real = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)"
    values, invalid = [], []
    for text in numbers(x).flat:
        is_real = re.fullmatch(real, text, re.IGNORECASE | re.ASCII) is not None
        value: float = float(text) if is_real else 0
        valid = is_real
        if dtype.is_integer:
            whole = re.fullmatch(r"[+-]?\d{1,20}", text, re.ASCII) is not None
            value = int(text) if whole else value
            fits = dtype.lowest <= value <= dtype.highest
            value, valid = int(value) if fits else 0, whole and fits
        values.append(value)
        invalid.append(not valid)
    return reshape(unspecified(constant(values, wide), constant(invalid, BOOL)), x.shape)


@operator("Cast", defines_specials=True)
def cast_to(
    x: Carried, *, to: int | str, saturate: int = 1, round_mode: str = "up", call: Call
) -> Tensor:
    if isinstance(to, str):  # Opset 1 names the type.
        require(to in onnx.TensorProto.DataType.keys(), f"{to!r} is not an element type")  # noqa: SIM118
        to = onnx.TensorProto.DataType.Value(to)
    require(to != 0, "to must name an element type")
    return converted(x, type_named(to, x.dtype), saturate, round_mode, call.version)


@operator("CastLike", defines_specials=True)
def cast_like(
    x: Carried, like: Tensor, *, saturate: int = 1, round_mode: str = "up", call: Call
) -> Tensor:
    return converted(x, like.dtype, saturate, round_mode, call.version)


@operator("BitCast")
def reinterpret(x: Tensor, *, to: int) -> Tensor:
    dtype = type_named(to, x.dtype)
    require(STRING not in (x.dtype, dtype), "strings have no bits to reinterpret")
    return bitcast(x, dtype)
