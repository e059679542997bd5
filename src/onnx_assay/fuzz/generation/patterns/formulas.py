"""Normalisations, activations and attention, spelled out in small operators."""

import math

import numpy as np

from onnx_assay.core.dtypes import BOOL, FLOAT32, INT64
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.patterns.registry import either_way, pattern, then
from onnx_assay.fuzz.generation.proposals import axis
from onnx_assay.fuzz.generation.recipes.shaping import LAST, resized
from onnx_assay.models import onnx_type


def _last(draft: Draft, x: Named) -> list[int]:
    if draft.chance(0.25):
        return [axis(draft, x.rank)]
    return [-1 if draft.opset >= 11 and draft.chance(0.7) else x.rank - 1]


def _square(draft: Draft, x: Named) -> Named:
    return (
        draft.node("Pow", x, draft.constant(2, x.dtype))
        if draft.chance(0.8)
        else _times(draft, x, x)
    )


def _times(draft: Draft, first: object, second: object) -> Named:
    return either_way(draft, "Mul", first, second)


def _biased(draft: Draft, x: Named) -> Named:
    return either_way(draft, "Add", x, draft.weights(x.shape[-1:], x.dtype))


def _over_root_mean_square(draft: Draft, x: Named, axes: list[int]) -> Named:
    mean = draft.node("ReduceMean", _square(draft, x), axes=axes)
    root = draft.node("Sqrt", draft.node("Add", mean, draft.pick(1e-5, 1e-3, 0.1, 1e-12)))
    if draft.chance(0.75):
        return draft.node("Div", x, root)
    inverse = draft.node("Reciprocal", root) if draft.chance(0.5) else draft.node("Div", 1, root)
    return _times(draft, x, inverse)


@pattern(2, 3, 3, 4, weight=7)
def layer_norm(draft: Draft, x: Named) -> None:
    axes = _last(draft, x)
    centred = draft.node("Sub", x, draft.node("ReduceMean", x, axes=axes))
    y = _over_root_mean_square(draft, centred, axes)
    _biased(draft, _times(draft, y, draft.weights(x.shape[-1:], x.dtype)))


@pattern(2, 3, 3, 4, weight=3)
def rms_norm(draft: Draft, x: Named) -> None:
    widens = x.dtype is not FLOAT32 and draft.chance(0.5)
    wide = draft.node("Cast", x, to=onnx_type(FLOAT32)) if widens else x
    y = _over_root_mean_square(draft, wide, _last(draft, x))
    y = draft.node("Cast", y, to=onnx_type(x.dtype)) if widens else y
    _times(draft, y, draft.weights(x.shape[-1:], x.dtype))


@pattern(3, 3, 3, 2, weight=2)
def skip_layer_norm(draft: Draft, x: Named) -> None:
    y = then(draft, x, "MatMul") if draft.chance(0.3) else x
    y = _biased(draft, y) if draft.chance(0.5) else y
    y = either_way(draft, "Add", y, draft.input(y.shape, y.dtype))
    then(draft, y, "LayerNormalization", outputs=1)


@pattern(1, 2, 3)
def lp_norm(draft: Draft, x: Named) -> None:
    size = draft.node(draft.pick("ReduceL2", "ReduceL2", "ReduceL1"), x, axes=_last(draft, x))
    if draft.chance(0.5):
        size = draft.node("Clip", size, min=draft.pick(1e-12, 0.5))
    if draft.chance(0.3):
        size = draft.node("Expand", size, draft.node("Shape", x))
    draft.node("Div", x, size)


@pattern(1, 2, 3, weight=2)
def guarded_by_epsilon(draft: Draft, x: Named) -> None:
    """A small constant keeps a zero away from a step that has no value there."""
    x = draft.input(x.shape, x.dtype, "sparse")
    size = then(draft, x, "Abs", "Relu", "ReduceL2", "ReduceL1", "ReduceSumSquare")
    epsilon = draft.pick(1e-5, 1e-6, 1e-8, 1e-10, 1e-12)
    size = either_way(draft, draft.pick("Add", "Add", "Max"), size, epsilon)
    if draft.chance(0.4):
        draft.node("Log", size)
    else:
        draft.node("Div", x, draft.node("Sqrt", size) if draft.chance(0.4) else size)


@pattern(1, 2, 3, weight=2)
def gelu(draft: Draft, x: Named) -> None:
    x = _biased(draft, x) if draft.chance(0.4) else x
    scaled = draft.node("Div", x, math.sqrt(2)) if draft.chance(0.8) else _times(draft, x, 0.5**0.5)
    _gated_by_half(draft, x, draft.node("Erf", scaled))


@pattern(1, 2, 3, weight=2)
def tanh_gelu(draft: Draft, x: Named) -> None:
    x = _biased(draft, x) if draft.chance(0.3) else x
    slope = math.sqrt(2 / math.pi)
    if draft.chance(0.5):
        cube = draft.node("Pow", x, draft.constant(3, x.dtype))
        inner = _times(draft, draft.node("Add", x, _times(draft, cube, 0.044715)), slope)
    else:
        factor = draft.node("Add", _times(draft, _times(draft, x, 0.044715), x), 1)
        inner = _times(draft, _times(draft, x, slope), factor)
    _gated_by_half(draft, x, draft.node("Tanh", inner))


def _gated_by_half(draft: Draft, x: Named, gate: Named) -> None:
    gate = either_way(draft, "Add", gate, 1)
    if draft.chance(0.5):
        _times(draft, _times(draft, x, 0.5), gate)
    else:
        _times(draft, _times(draft, x, gate), 0.5)


@pattern(1, 2, 3, weight=2)
def swish(draft: Draft, x: Named) -> None:
    gate = _times(draft, x, draft.pick(1.702, 1.0)) if draft.chance(0.5) else x
    y = _times(draft, x, draft.node("Sigmoid", gate))
    if draft.chance(0.4):
        _times(draft, y, draft.operand(x.shape, x.dtype))


@pattern(1, 2, 4)
def hard_swish(draft: Draft, x: Named) -> None:
    if draft.chance(0.4):
        _times(draft, x, draft.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        return
    gate = draft.node("Clip", draft.node("Add", x, 3), min=0, max=6)
    draft.node("Div", _times(draft, gate, x) if draft.chance(0.7) else gate, 6)


@pattern(2, 3, 4, weight=4)
def softmax(draft: Draft, x: Named) -> None:
    if draft.chance(0.4):
        x = draft.node("Add", x, draft.operand(draft.pick(x.shape, x.shape[-1:]), x.dtype))
    if draft.chance(0.75):
        y = then(draft, x, "Softmax", "Softmax", "LogSoftmax")
    else:
        weights = draft.node("Exp", x)
        y = draft.node("Div", weights, draft.node("ReduceSum", weights, axes=_last(draft, x)))
    then(draft, y, "Log", "Log", "ArgMax", "Softmax", "Dropout")


@pattern(3, weight=3)
def attention(draft: Draft, x: Named) -> None:
    (batch, length, width), heads, size = x.shape, draft.between(1, 2), draft.between(2, 3)
    has_bias = draft.chance(0.6)

    def projected(perm: list[int]) -> Named:
        y = draft.node("MatMul", x, draft.weights((width, heads * size), x.dtype, "unit"))
        y = _biased(draft, y) if has_bias else y
        y = draft.node("Reshape", y, [batch, length, heads, size])
        return draft.node("Transpose", y, perm=perm)

    past = draft.pick(0, draft.between(1, 3))
    apart = [0, 2, 1, 3]
    query, key, value = map(projected, (apart, apart if past else [0, 2, 3, 1], apart))
    if past:
        key, value = (_after_cache(draft, new, past) for new in (key, value))
        key = draft.node("Transpose", key, perm=[0, 1, 3, 2])
    scores = draft.node("MatMul", query, key)
    scores = draft.node(draft.pick("Div", "Mul"), scores, size ** draft.pick(0.5, -0.5))
    if draft.chance(0.3):
        scores = draft.node("Add", scores, draft.operand((batch, 1, 1, past + length), x.dtype))
    elif draft.chance(0.2):
        seen = draft.constant(np.tri(length, past + length, past), BOOL)
        seen = draft.pick(seen, draft.operand(seen.shape, BOOL))
        scores = draft.node("Where", seen, scores, -100.0)
    mixed = draft.node("MatMul", draft.node("Softmax", scores, axis=3), value)
    merged = draft.node("Transpose", mixed, perm=[0, 2, 1, 3])
    draft.node("Reshape", merged, [batch, length, heads * size])


def _after_cache(draft: Draft, new: Named, past: int) -> Named:
    cache = draft.input(resized(new.shape, 2, past), new.dtype)
    present = draft.node("Concat", cache, new, axis=draft.pick(2, -2))
    draft.shown.add(present.name)
    return present


@pattern(4)
def rotary(draft: Draft, x: Named) -> None:
    x = draft.input((*x.shape[:3], 4), x.dtype)
    angles = draft.input((x.shape[0], x.shape[2], 2), x.dtype)
    angles = draft.node("Concat", angles, angles, axis=2)
    cos, sin = (draft.node("Unsqueeze", draft.node(f, angles), axes=[1]) for f in ("Cos", "Sin"))
    low = draft.node("Slice", x, starts=[0], ends=[2], axes=[3], steps=[1])
    high = draft.node("Slice", x, starts=[2], ends=[LAST], axes=[3], steps=[1])
    turned = draft.node("Concat", draft.node("Neg", high), low, axis=draft.pick(3, -1))
    draft.node("Add", draft.node("Mul", x, cos), draft.node("Mul", turned, sin))


@pattern(3)
def embeddings(draft: Draft, x: Named) -> None:
    batch, length, width = x.shape

    def looked_up() -> Named:
        ids = draft.hold(draft.numbers.integers(0, 5, (batch, length)), "x", draft.inputs)
        return draft.node("Gather", draft.weights((5, width), x.dtype), ids)

    places = draft.constant([list(range(length))], INT64)
    positions = draft.node("Gather", draft.weights((length + 1, width), x.dtype), places)
    total = draft.node("Add", draft.node("Add", looked_up(), positions), looked_up())
    then(draft, total, "LayerNormalization", outputs=1)
