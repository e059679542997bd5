"""Losses, and the optimisers of the training preview."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from onnx_assay.core.dtypes import BOOL, INT64
from onnx_assay.core.primitives import (
    constant,
    convert,
    equal,
    full,
    maximum,
    power,
    reduce_sum,
    select,
    sqrt,
    squeeze,
    take,
    take_along,
    unsqueeze,
    with_size,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index, Meaning
from onnx_assay.operators.operands import (
    handled,
    require_least_rank,
    require_shape,
    scalar,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import log_softmax
from onnx_assay.operators.rules.gathering import bounded

_TRAINING = "ai.onnx.preview.training"

_Target: TypeAlias = Annotated[Index, Meaning(compared_with=("ignore_index",))]


@operator("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Tensor,
    target: _Target,
    weight: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Tensor:
    handled("reduction", reduction, "none", "sum", "mean")
    require_least_rank(x, "the input", 2)
    require_shape(target, "the target", *with_size(x.shape, 1))
    weight = full([x.shape[1]], 1, x.dtype) if weight is None else weight
    require_shape(weight, "the weight", x.shape[1])
    target = convert(target, INT64)
    ignored = constant(False, BOOL) if ignore_index is None else equal(target, ignore_index)
    classes = bounded(select(ignored, 0, target), x.shape[1] - 1)
    weights = select(ignored, 0, take(weight, classes, 0))
    losses = select(ignored, 0, -squeeze(take_along(x, unsqueeze(classes, 1), 1), 1) * weights)
    if reduction == "none":
        return losses
    y = reduce_sum(widened(losses), range(losses.rank))
    if reduction == "mean":
        y = y / reduce_sum(widened(weights), range(losses.rank))
    return convert(y, x.dtype)


@operator("SoftmaxCrossEntropyLoss", also=likelihood_loss)
def cross_entropy_loss(
    scores: Tensor, labels: _Target, weights: Tensor | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(scores, axis=1)
    return likelihood_loss(logs, labels, weights, **options), logs


def _optimised(
    update: Callable[..., Sequence[Tensor]],
    rate: Tensor,
    turn: Tensor,
    inputs: Sequence[Tensor],
    kinds: int,
) -> list[Tensor]:
    """The inputs come kind by kind: the tensors, their gradients, then each kind of state."""
    count = int(whole_quotient(len(inputs), kinds, "the number of inputs after R and T"))
    results = []
    for index, x in enumerate(inputs[:count]):
        settings = convert(scalar(rate, "R"), x.dtype), convert(scalar(turn, "T"), x.dtype)
        results.append(update(*settings, *inputs[index::count]))
    return [tensor for kind in zip(*results, strict=True) for tensor in kind]


@operator("Adagrad", domain=_TRAINING)
def adagrad(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Tensor]:
    def update(r: Tensor, t: Tensor, x: Tensor, g: Tensor, h: Tensor) -> list[Tensor]:
        g = norm_coefficient * x + g
        h = h + g * g
        return [x - r / (1 + t * decay_factor) * g / (sqrt(h) + epsilon), h]

    return _optimised(update, rate, turn, inputs, 3)


@operator("Adam", domain=_TRAINING)
def adam(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    def update(r: Tensor, t: Tensor, x: Tensor, g: Tensor, v: Tensor, h: Tensor) -> list[Tensor]:
        g = norm_coefficient * x + g
        v, h = alpha * v + (1 - alpha) * g, beta * h + (1 - beta) * g * g
        since = maximum(t, 1)
        r = select(t > 0, r * sqrt(1 - power(beta, since)) / (1 - power(alpha, since)), r)
        return [(1 - norm_coefficient_post) * (x - r * v / (sqrt(h) + epsilon)), v, h]

    return _optimised(update, rate, turn, inputs, 4)


@operator("Momentum", domain=_TRAINING)
def momentum_step(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    handled("mode", mode, "standard", "nesterov")

    def update(r: Tensor, t: Tensor, x: Tensor, g: Tensor, v: Tensor) -> list[Tensor]:
        g = norm_coefficient * x + g
        v = alpha * v + select(t > 0, beta * g, g)
        return [x - r * (g + alpha * v if mode == "nesterov" else v), v]

    return _optimised(update, rate, turn, inputs, 3)
