"""Convolutions, pools and matrix products, with the neighbours that get folded into them."""

from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.patterns.registry import (
    NUMBERS,
    activation,
    either_way,
    pattern,
    then,
)
from onnx_assay.fuzz.generation.proposals import permutation, several, within
from onnx_assay.fuzz.generation.recipes.layers import IMAGES, kernel_of, right_factor
from onnx_assay.fuzz.generation.recipes.signals import resizing


def _convolved(draft: Draft, x: Named) -> Named:
    group, shape = kernel_of(draft, x)
    bias = draft.weights(shape[:1], x.dtype) if draft.chance(0.5) else None
    if bias and draft.chance(0.15):
        bias = draft.constant([0] * shape[0], x.dtype)
    if draft.chance(0.25):
        weights = draft.weights((x.shape[1], shape[0] // group, *shape[2:]), x.dtype)
        fixed = {"W": weights, "B": bias, "group": group, "kernel_shape": shape[2:]}
        return then(draft, x, "ConvTranspose", **fixed)
    weights = draft.weights(shape, x.dtype)
    return then(draft, x, "Conv", W=weights, B=bias, group=group, kernel_shape=shape[2:])


def _per_channel(draft: Draft, y: Named) -> Named:
    channel = (y.shape[1], *[1] * (y.rank - 2))
    shape = draft.pick(channel, channel, (1, *channel), (), (1,), within(draft, y.shape))
    alike = [along for along in range(y.rank) if along != 1 and y.shape[along] == y.shape[1]]
    if alike and draft.chance(0.5):  # As long as the channels, and on another axis.
        shape = (y.shape[1], *[1] * (y.rank - 1 - draft.pick(*alike)))
    return draft.weights(shape, y.dtype)


def _follow(draft: Draft, y: Named) -> None:
    """The steps that come after a weighted layer."""
    for _ in range(draft.pick(1, 1, 2)):
        kind = draft.pick("Add", "Add", "Mul", "Mul", "norm", "norm", "activation", "residual")
        if kind == "norm":
            y = then(draft, y, "BatchNormalization")
        elif kind == "activation":
            y = activation(draft, y)
        elif kind == "residual":
            y = either_way(draft, draft.pick("Add", "Sum"), y, draft.input(y.shape, y.dtype))
        elif y.rank > 1:
            y = either_way(draft, kind, y, _per_channel(draft, y))


@pattern(*IMAGES, weight=6)
def conv_and_after(draft: Draft, x: Named) -> None:
    _follow(draft, _convolved(draft, x))


@pattern(*IMAGES)
def before_conv(draft: Draft, x: Named) -> None:
    _convolved(draft, either_way(draft, draft.pick("Mul", "Mul", "Add"), x, _per_channel(draft, x)))


@pattern(*IMAGES, weight=7)
def pad_and_window(draft: Draft, x: Named) -> None:
    before, after = (several(draft, x.rank - 2, 0, 1, 1, 2) for _ in range(2))
    fill = draft.pick(None, None, 0.0, 0.0, 1.5)
    pads = [0, 0, *before, 0, 0, *after]
    y = draft.node("Pad", x, pads=pads, value=fill, constant_value=fill)
    if draft.chance(0.4):
        _convolved(draft, y)
    else:
        then(draft, y, "MaxPool", "AveragePool")


def _blocked(draft: Draft, x: Named) -> Named:
    """Enough channels for the layouts that group them by a vector's width."""
    x = draft.input(
        (1, draft.pick(8, 16, 16, 24, 32), *several(draft, 2, 2, 3, 4)), x.dtype, "unit"
    )
    weights = draft.weights((draft.pick(8, 12, 16, 32), x.shape[1], 1, 1), x.dtype, "unit")
    return draft.node("Conv", x, weights) if draft.chance(0.8) else x


@pattern(4, weight=4)
def blocked_channels(draft: Draft, x: Named) -> None:
    y = _blocked(draft, x)
    for _ in range(draft.pick(1, 2)):
        after = ("MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Concat", "Add", "Mul")
        y = then(draft, y, *after, "BatchNormalization", "Relu", "HardSigmoid", "Transpose")


@pattern(4, weight=4)
def upsampling(draft: Draft, x: Named) -> None:
    """As in the decoder of a U-Net or a feature pyramid."""
    y = _blocked(draft, x)
    y = then(draft, y, "Resize", **resizing(draft, y, as_exported=True))
    if draft.chance(0.3):
        draft.node(draft.pick("Add", "Concat"), y, draft.input(y.shape, y.dtype), axis=1)


@pattern(2, 2, 2, 3, 4, 1, dtypes=NUMBERS, weight=4)
def matmul_and_after(draft: Draft, x: Named) -> None:
    y = draft.node("MatMul", x, draft.weights(right_factor(draft, x), x.dtype))
    if draft.chance(0.6):
        shape = draft.pick(y.shape[-1:], y.shape[-1:], within(draft, y.shape))
        y = either_way(draft, "Add", y, draft.operand(shape, y.dtype))
        if draft.chance(0.6):
            return
    _follow(draft, y)


@pattern(2, weight=4)
def gemm_and_neighbours(draft: Draft, x: Named) -> None:
    flips = draft.chance(0.3)
    y = then(draft, then(draft, x, "Transpose") if flips else x, "Gemm")
    if draft.chance(0.15):
        then(draft, y, "Transpose")
    elif draft.chance(0.2):
        y = draft.node("Reshape", y, [1, *y.shape])
        either_way(draft, draft.pick("Add", "Mul"), y, draft.weights(y.shape[-1:], y.dtype))
    elif not flips or draft.chance(0.5):
        _follow(draft, y)


@pattern(1, 2, 2, 2, 3, 4, dtypes=NUMBERS, weight=6)
def transposed_or_scaled_matmul(draft: Draft, x: Named) -> None:
    def prepared(operand: Named) -> Named:
        if operand.rank and draft.chance(0.5):
            swapped = [*range(operand.rank - 2), *range(operand.rank)[:-3:-1]]
            perm = draft.pick(swapped, swapped, permutation(draft, operand.rank))
            source = draft.input([operand.shape[perm.index(i)] for i in sorted(perm)], x.dtype)
            return draft.node("Transpose", source, perm=perm)
        return _scaled(draft, operand) if draft.chance(0.4) else operand

    y = draft.node("MatMul", prepared(x), prepared(draft.input(right_factor(draft, x), x.dtype)))
    if draft.chance(0.4):
        _scaled(draft, y)


def _scaled(draft: Draft, x: Named) -> Named:
    return either_way(draft, draft.pick("Mul", "Div"), x, draft.pick(2, 3, 4))


@pattern(3, 4)
def reshaped_matmul(draft: Draft, x: Named) -> None:
    rows = draft.node("Reshape", x, draft.pick([-1, x.shape[-1]], [1, -1, x.shape[-1]]))
    y = draft.node("MatMul", rows, draft.operand((x.shape[-1], draft.size()), x.dtype))
    draft.node("Reshape", y, [*x.shape[:-1], y.shape[-1]])


@pattern(2, 3)
def parallel_matmuls(draft: Draft, x: Named) -> None:
    shape = (x.shape[-1], draft.size())
    for _ in range(3):
        draft.node("MatMul", x, draft.weights(shape, x.dtype))
