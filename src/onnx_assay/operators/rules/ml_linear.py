"""The linear models and support vector machines of ai.onnx.ml."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnx_assay.core.dtypes import BOOL, FLOAT32, INT64, STRING, DType
from onnx_assay.core.primitives import (
    absolute,
    argmax,
    concat,
    constant,
    convert,
    dot,
    equal,
    exp,
    full,
    inexact,
    iota,
    numbers,
    power,
    probit,
    reduce_max,
    reduce_min,
    reduce_sum,
    require,
    reshape,
    revealing,
    scatter,
    select,
    slice_axis,
    squeeze,
    take,
    tanh,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import between, handled, require_shape, whole_quotient
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import sigmoid, softmax
from onnx_assay.operators.rules.ml_features import ML, as_rows, one_list
from onnx_assay.operators.rules.products import biased, swap_last
from onnx_assay.operators.rules.reductions import summed


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    """[samples, scores] after a post-transform."""
    match post_transform:
        case "SOFTMAX":
            return softmax(scores, axis=1)
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX_ZERO":
            zero = equal(scores, 0)
            shares = select(zero, 0, softmax(select(zero, scores.dtype.lowest, scores), axis=1))
            return unspecified(shares, reduce_min(zero, [1], keepdims=True))
        case "PROBIT":
            # Runtimes, and ONNX's reference, use Winitzki's formula, which is good to 0.2%.
            unit = scores.dtype.roundoff
            return inexact(probit(scores), relative=3e-4 / unit, absolute=1e-4 / unit)
    handled("post_transform", post_transform, "NONE")
    return scores


def _matrix(items: Sequence[float], name: str, rows: int, dtype: DType) -> Tensor:
    columns = whole_quotient(len(items), rows, f"the length of {name}")
    return reshape(constant(items, dtype), (rows, columns))


def _affine(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    rows = as_rows(convert(x, FLOAT32))
    y = dot(rows, swap_last(_matrix(coefficients, "coefficients", count, FLOAT32)))
    if not intercepts:
        return y
    require(len(intercepts) == count, f"there must be {count} intercepts, not {len(intercepts)}")
    return biased(y, constant(intercepts, FLOAT32), rows.shape[1])


def best_label(labels: Tensor, scores: Tensor) -> Tensor:
    return take(labels, squeeze(argmax(scores, 1), 1), 0)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    targets: int,
    post_transform: str,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
) -> Tensor:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    post_transform: str,
    multi_class: int,  # It tells how the model was trained. The post-transform holds the effect.
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> tuple[Tensor, Tensor]:
    labels = one_list("classlabels_*", (classlabels_ints, INT64), (classlabels_strings, STRING))
    count = len(intercepts) or int(labels.shape[0])
    scores = _affine(x, coefficients, intercepts, count)
    if count == 1 and labels.shape[0] == 2:
        # The text does not say how one score becomes two, and runtimes differ.
        both = concat([-scores, scores], 1)
        shown = unspecified(transformed(both, post_transform), constant([True, False], BOOL))
        return best_label(labels, both), shown
    require_shape(labels, "the class labels", count)
    return best_label(labels, scores), transformed(scores, post_transform)


def _kernel(x: Tensor, vectors: Tensor, kernel_type: str, parameters: Sequence[float]) -> Tensor:
    """[samples, support vectors]"""
    handled("kernel_type", kernel_type, "LINEAR", "POLY", "RBF", "SIGMOID")
    require(len(parameters) in (0, 3), "kernel_params must hold gamma, coef0 and degree")
    gamma, offset, degree = parameters or (0, 0, 0)
    require_shape(x, "the input", x.shape[0], vectors.shape[1])
    if kernel_type == "RBF":
        revealing(x, lambda: [numbers(vectors)])  # Far from its vector, a term is 0.
        gaps = unsqueeze(x, 1) - vectors
        return exp(reduce_sum(gaps * gaps, [2]) * -gamma)
    y = dot(x, swap_last(vectors))
    if kernel_type == "LINEAR":
        return y
    return power(y * gamma + offset, degree) if kernel_type == "POLY" else tanh(y * gamma + offset)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    kernel_type: str,
    post_transform: str,
    n_supports: int,
    one_class: int,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    rho: Sequence[float] = (),
) -> Tensor:
    rows = as_rows(convert(x, FLOAT32))
    if n_supports:
        vectors = _matrix(support_vectors, "support_vectors", n_supports, FLOAT32)
        rows = _kernel(rows, vectors, kernel_type, kernel_params)
    y = _affine(rows, coefficients, rho[:1], 1)
    return transformed(select(y > 0, constant(1, FLOAT32), -1) if one_class else y, post_transform)


def _coupled(wins: Tensor, count: int) -> Tensor:
    """Class probabilities from those of each pair: Wu, Lin and Weng's second method.

    `wins` is [samples, count, count]. The iteration stops as early as libsvm's does.
    """
    identity = equal(iota(count), unsqueeze(iota(count), 1))
    q = select(identity, reduce_sum(wins * wins, [1], keepdims=True), -wins * swap_last(wins))
    p = full((wins.shape[0], count, 1), 1 / count, wins.dtype)
    for _ in range(100):
        qp = dot(q, p)
        going = reduce_max(absolute(qp - summed(p * qp, [1])), [1], keepdims=True) >= 0.005 / count
        if not numbers(going).any():
            break
        better = p
        for index in range(count):
            qp = dot(q, better)
            own = slice_axis(slice_axis(q, 1, index, 1), 2, index, 1)
            step = (summed(better * qp, [1]) - slice_axis(qp, 1, index, 1)) / own
            better = (better + select(slice_axis(identity, 1, index, 1), step, 0)) / (1 + step)
        p = select(going, better, p)
    return squeeze(p, 2)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Tensor,
    *,
    kernel_type: str,
    post_transform: str,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_params: Sequence[float] = (),
    rho: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> tuple[Tensor, Tensor]:
    labels = one_list("classlabels_*", (classlabels_ints, INT64), (classlabels_strings, STRING))
    count, total = int(labels.shape[0]), sum(vectors_per_class)
    if not total:
        scores = _affine(x, coefficients, [*rho[:1]] * count, count)
        return best_label(labels, scores), transformed(scores, post_transform)
    pairs = list(itertools.combinations(range(count), 2))
    require(
        len(vectors_per_class) == count > 1
        and min(vectors_per_class) >= 0
        and len(coefficients) == (count - 1) * total
        and len(prob_a) == len(prob_b) in (0, len(pairs)),
        f"its attributes do not describe {len(pairs)} pairs of classes over {total} vectors",
    )
    vectors = _matrix(support_vectors, "support_vectors", total, FLOAT32)
    likeness = _kernel(as_rows(convert(x, FLOAT32)), vectors, kernel_type, kernel_params)
    duals, owner = np.reshape(coefficients, (-1, total)), np.repeat(range(count), vectors_per_class)
    weights = np.ravel([duals[j - 1] * (owner == i) + duals[i] * (owner == j) for i, j in pairs])
    scores = _affine(likeness, weights.tolist(), rho, len(pairs))
    first, second = (constant(side, INT64) for side in zip(*pairs, strict=True))
    votes = equal(unsqueeze(select(scores > 0, first, second), 2), iota(count))
    label = best_label(labels, reduce_sum(convert(votes, INT64), [1]))
    if prob_a:
        odds = scores * constant(prob_a, FLOAT32) + constant(prob_b, FLOAT32)
        chance = swap_last(between(sigmoid(-odds), 1e-7, 1 - 1e-7))
        wins = full((count * count, chance.shape[1]), 0, FLOAT32)
        wins = scatter(
            scatter(wins, first * count + second, chance), second * count + first, 1 - chance
        )
        scores = _coupled(reshape(swap_last(wins), (chance.shape[1], count, count)), count)
    elif count == 2:
        scores = concat([-scores, scores], 1)
    return label, transformed(scores, post_transform)
