"""Activation functions, and the softmax family."""

import math
from collections.abc import Callable

from onnx_assay.core.dtypes import FLOAT64
from onnx_assay.core.primitives import (
    absolute,
    argmax,
    bounded,
    convert,
    equal,
    erf,
    exp,
    expm1,
    inexact,
    iota,
    is_nan,
    log,
    log1p,
    logistic,
    maximum,
    minimum,
    normal_axis,
    power,
    reduce_max,
    reduce_sum,
    require,
    reshape,
    select,
    tanh,
    unspecified,
)
from onnx_assay.core.tensor import Operand, Tensor
from onnx_assay.operators.forms import (
    doubles_with_a_decimal_default,
    on_doubles,
)
from onnx_assay.operators.operands import (
    along,
    between,
    handled,
    in_floats,
    require_broadcast,
    require_shape,
    scaled,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.shaping import flatten


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return logistic(x)


def _leaky(x: Tensor, slope: Operand) -> Tensor:
    # The function is continuous, and a comparison would read as a jump.
    return maximum(x, 0) + minimum(x, 0) * slope


@operator("LeakyRelu", underspecified=doubles_with_a_decimal_default)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return _leaky(x, alpha)


@operator("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    require_broadcast(slope, "the slope", x.shape)
    return _leaky(x, slope)


@operator("PRelu")
def parametric_relu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    by_channel = slope.rank == 1 and x.rank > 2 and slope.shape[0] == x.shape[1]
    return parametric_relu(x, along(slope, 1, x.rank) if by_channel else slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return unspecified(select(x > alpha, x, 0), is_nan(x))  # The text is silent on NaN.


def _exp_less_one(x: Tensor) -> Tensor:
    return inexact(expm1(x), absolute=2)  # Kernels subtract 1 from exp(x), as the text does.


@operator("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    y = maximum(x, 0) + scaled(_exp_less_one(minimum(x, 0)), alpha)
    return bounded(y, min(-alpha, 0))


@operator("Selu", underspecified=doubles_with_a_decimal_default)
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    require(alpha != 0, "alpha must not be 0")
    return maximum(x, 0) + _exp_less_one(minimum(x, 0) / alpha) * alpha


@operator("HardSigmoid", underspecified=doubles_with_a_decimal_default)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return bounded(between(x * alpha + beta, 0, 1), 0, 1)


@operator("HardSwish", underspecified=on_doubles)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    y = maximum(x, 0) + log1p(exp(-absolute(x)))
    y = inexact(y, absolute=16)  # Kernels take the logarithm of a rounded 1 + exp(x).
    return bounded(y, 0)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return bounded(x / (1 + absolute(x)), -1, 1)


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * logistic(scaled(x, alpha))


@operator("Gelu", underspecified=on_doubles)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    handled("approximate", approximate, "none", "tanh")
    if approximate == "none":
        return x * (erf(x / math.sqrt(2)) + 1) * 0.5
    return x * (tanh((x + power(x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5


@operator("SwiGLU")
def swish_gate(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    require_shape(value, "B", *gate.shape)
    return swish(gate, alpha=alpha) * value


@operator("GeGLU", underspecified=on_doubles)
def gelu_gate(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    require_shape(value, "B", *gate.shape)
    return gelu(gate, approximate=approximate) * value


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    def shrunk(bias: float) -> Tensor:
        return in_floats(lambda x: select(x < -lambd, x + bias, select(x > lambd, x - bias, 0)), x)

    y = shrunk(bias)
    if x.dtype.is_float or not math.isfinite(bias) or bias == int(bias):
        return y
    # On integers the formula truncates the result, and the function body truncates the bias.
    return unspecified(y, ~equal(y, shrunk(int(bias))))


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    wide = widened(x)
    weights = exp(wide - reduce_max(wide, [axis], keepdims=True))
    shares = convert(weights / reduce_sum(weights, [axis], keepdims=True), x.dtype)
    shares = inexact(shares, relative=2)  # Kernels multiply by the sum's reciprocal.
    return bounded(shares, 0, 1)


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - reduce_max(x, [axis], keepdims=True)
    if x.dtype is not FLOAT64:
        total = reduce_sum(exp(widened(shifted)), [axis], keepdims=True)
        return shifted - convert(log(total), x.dtype)
    # We have no wider type to keep a small sum beside the peak's 1, so that 1 stays apart.
    peaks = equal(shifted, 0)
    rest = reduce_sum(select(peaks, expm1(shifted), exp(shifted)), [axis], keepdims=True)
    ties = reduce_sum(convert(peaks, FLOAT64), [axis], keepdims=True) - 1
    return shifted - inexact(log1p(rest + ties), absolute=2)  # Kernels do add the 1.


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    size = x.shape[normal_axis(axis, x.rank)]
    return convert(equal(argmax(x, axis), along(iota(size), axis, x.rank)), x.dtype) if size else x


def _over_trailing_axes(name: str, rule: Callable[..., Tensor]) -> None:
    @operator(name)
    def flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = normal_axis(axis, x.rank)
        if axis == x.rank - 1:
            return rule(x, axis=axis)
        return reshape(rule(flatten(x, axis=axis), axis=1), x.shape)


_over_trailing_axes("Softmax", softmax)
_over_trailing_axes("LogSoftmax", log_softmax)
_over_trailing_axes("Hardmax", hardmax)

# The functions that other operators name in an attribute, with the defaults of their parameters.
NAMED_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (relu, {}),
    "tanh": (tanh, {}),
    "sigmoid": (sigmoid, {}),
    "softsign": (softsign, {}),
    "softplus": (softplus, {}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (thresholded_relu, {"alpha": 1.0}),
    "selu": (selu, {"alpha": 1.67326319, "gamma": 1.05070102}),
    "hardswish": (hard_swish, {}),
    "elu": (elu, {"alpha": 1.0}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
}
