"""Random operators. A seed binds no two runtimes to the same draws, so no rule reads it."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeAlias

from onnx_assay.core.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from onnx_assay.core.primitives import (
    bounded,
    branch,
    constant,
    convert,
    draw_normal,
    draw_uniform,
    full,
    minimum,
    reduce_sum,
    require,
    running_sum,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, every, shape_text
from onnx_assay.core.tensor import Tensor, Value
from onnx_assay.models import onnx_type
from onnx_assay.operators.meanings import Meaning, Probability, Scalar
from onnx_assay.operators.operands import (
    is_named,
    number,
    require_rank,
    scalar,
    size_in,
    type_named,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import softmax

_Ratio: TypeAlias = Annotated[Scalar, Meaning(bounds=(0, 1))]


def _key(call: Call) -> str:
    return call.outputs[0]


def _floats(code: int | None, default: DType) -> DType:
    dtype = type_named(code, default)
    require(dtype.is_float, f"the output must be a float tensor, and would be {dtype}")
    return dtype


def _drawn(draw: Callable[..., Tensor], shape: Sequence[Size], dtype: DType, call: Call) -> Tensor:
    require(every(size >= 0 for size in shape), lambda: f"{shape_text(shape)} has a negative size")
    return draw(shape, dtype, _key(call))


@operator("RandomNormal", random=True)
def random_normal(
    *,
    shape: Sequence[Size],
    dtype: int,
    mean: float,
    scale: float,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    return _drawn(draw_normal, shape, _floats(dtype, FLOAT32), call) * scale + mean


@operator("RandomUniform", random=True)
def random_uniform(
    *,
    shape: Sequence[Size],
    dtype: int,
    low: float,
    high: float,
    seed: float | None = None,
    call: Call,
) -> Tensor:
    y = _drawn(draw_uniform, shape, _floats(dtype, FLOAT32), call) * (high - low) + low
    return bounded(y, min(low, high), max(low, high))


@operator("RandomNormalLike", random=True)
def random_normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: int = 0, seed: float | None = None, call: Call
) -> Tensor:
    code = dtype or onnx_type(x.dtype)
    return random_normal(shape=x.shape, dtype=code, mean=mean, scale=scale, call=call)


@operator("RandomUniformLike", random=True)
def random_uniform_like(
    x: Tensor, *, low: float, high: float, dtype: int = 0, seed: float | None = None, call: Call
) -> Tensor:
    code = dtype or onnx_type(x.dtype)
    return random_uniform(shape=x.shape, dtype=code, low=low, high=high, call=call)


def _chance(probability: Tensor, shape: Sequence[Size], call: Call) -> Tensor:
    """True with this probability. Only 0 and 1 leave no choice."""
    hit = _drawn(draw_uniform, shape, probability.dtype, call) < probability
    never, always = probability <= 0, probability >= 1
    return (hit & ~never) | always


@operator("Bernoulli", random=True)
def bernoulli(x: Probability, *, dtype: int = 0, seed: float | None = None, call: Call) -> Tensor:
    return bounded(convert(_chance(x, x.shape, call), type_named(dtype, x.dtype)), 0, 1)


@operator("Multinomial", random=True)
def multinomial(
    x: Tensor, *, dtype: int, sample_size: int, seed: float | None = None, call: Call
) -> Tensor:
    require_rank(x, "the input", 2)
    require(x.shape[1] > 0, "there must be a class to draw")
    bounds = unsqueeze(running_sum(softmax(x, axis=1), 1), 1)
    draws = _drawn(draw_uniform, (x.shape[0], sample_size, 1), x.dtype, call)
    classes = minimum(reduce_sum(convert(bounds <= draws, INT64), [2]), number(x.shape[1] - 1))
    count = x.shape[1]
    y = convert(classes, type_named(dtype, INT32))
    return bounded(y, 0, count - 1) if isinstance(count, int) else y


def _dropped(x: Tensor, ratio: Tensor, call: Call) -> tuple[Tensor, Tensor]:
    mask = _chance(1 - ratio, x.shape, call)
    return x * convert(mask, x.dtype) / convert(1 - ratio, x.dtype), mask


@operator("Dropout", since=12, random=True)
def dropout(
    x: Tensor,
    ratio: _Ratio | None = None,
    training_mode: Scalar | None = None,
    *,
    seed: int | None = None,
    call: Call,
) -> Sequence[Value]:
    share = constant(0.5, FLOAT32) if ratio is None else widened(scalar(ratio, "ratio"))
    valid = (share >= 0) & (share < 1)
    # The text bounds the ratio even where it is not used, so a runtime may refuse it there.
    kept: list[Value] = [x, unspecified(full(x.shape, True, BOOL), ~valid)]
    if training_mode is None:
        return kept

    def training() -> list[Value]:
        require(size_in(convert(valid, INT64), "ratio") == 1, "ratio must lie in [0, 1)")
        return list(_dropped(x, share, call))

    return branch(scalar(training_mode, "training_mode"), training, lambda: kept)


@operator("Dropout", random=True, underspecified=lambda form: not 0 <= form.attributes["ratio"] < 1)
def dropout_by_attributes(
    x: Tensor, *, ratio: float, is_test: int = 1, call: Call
) -> Sequence[Tensor]:
    mask_type = BOOL if call.version >= 10 else x.dtype
    if not is_test:
        y, mask = _dropped(x, constant(ratio, FLOAT32), call)
        return y, convert(mask, mask_type)
    if not is_named(call, 1):
        return [x]
    # Before opset 12 the text does not say what the mask holds outside training.
    return x, unspecified(full(x.shape, 1, mask_type), constant(True, BOOL))
