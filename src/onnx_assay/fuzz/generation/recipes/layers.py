"""Products, convolutions, pools, normalisations, recurrent layers and attention."""

from functools import partial

import numpy as np

from onnx_assay.core.dtypes import BOOL, INT32
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import axis, several, within
from onnx_assay.fuzz.generation.recipes.registry import NOT_SCALAR, Proposal, recipe

IMAGES = (3, 4, 4, 4, 4, 5)
_EQUATIONS = {
    1: ("i,i->", "i,j->ij", "i->i", "i,ij->j"),
    2: ("ij,jk->ik", "ij->ji", "ij,kj", "ij->i", "ij,ij->j", "...j,j->...", "ij,jk,kl->il"),
    3: ("bij,bjk->bik", "bij,bkj->bik", "ijk->kij", "...ij,jk->...ik", "ijk,k->ji"),
}


def maybe(draft: Draft, shape: tuple[int, ...], x: Named) -> Named | None:
    return draft.operand(shape, x.dtype) if draft.chance(0.55) else None


def right_factor(draft: Draft, x: Named) -> tuple[int, ...]:
    """The shape of a tensor that `x` can be multiplied by."""
    if draft.chance(0.2):
        return x.shape[-1:]
    batch = within(draft, x.shape[:-2]) if draft.chance(0.4) else ()
    return (*batch, x.shape[-1], draft.size())


def kernel_of(draft: Draft, x: Named) -> tuple[int, tuple[int, ...]]:
    """A group count and the shape of the weights, for a convolution of `x`."""
    group = draft.pick(1, 1, *[count for count in range(1, 9) if x.shape[1] % count == 0])
    window = [draft.between(1, min(3, size)) for size in x.shape[2:]]
    if draft.chance(0.3):  # Pointwise, with as many channels as before.
        return group, (x.shape[1] or group, x.shape[1] // group, *[1] * len(window))
    return group, (group * draft.pick(1, 2, 3, draft.size() or 1), x.shape[1] // group, *window)


@recipe("MatMul", ranks=NOT_SCALAR)
def matmul(draft: Draft, x: Named) -> Proposal:
    return {"B": draft.operand(right_factor(draft, x), x.dtype)}


@recipe("Gemm", ranks=(2,))
def gemm(draft: Draft, x: Named) -> Proposal:
    flip_a, flip_b, columns = draft.chance(0.3), draft.chance(0.4), draft.size()
    rows, inner = x.shape[::-1] if flip_a else x.shape
    addend = draft.operand(within(draft, (rows, columns)), x.dtype)
    return {
        "B": draft.operand((columns, inner) if flip_b else (inner, columns), x.dtype),
        "C": addend if draft.opset < 11 or draft.chance(0.6) else None,
        "transA": 1 if flip_a else None,
        "transB": 1 if flip_b else None,
    }


@recipe("Einsum", ranks=tuple(_EQUATIONS))
def einsum(draft: Draft, x: Named) -> Proposal:
    equation = draft.pick(*_EQUATIONS[x.rank])
    first, *rest = equation.partition("->")[0].split(",")
    sizes = dict(zip(reversed(first.lstrip(".")), reversed(x.shape), strict=False))
    shapes = [[sizes.setdefault(letter, draft.size()) for letter in term] for term in rest]
    return {"operands": [x, *(draft.operand(s, x.dtype) for s in shapes)], "equation": equation}


@recipe("Det", ranks=(2, 3))
def determinant(draft: Draft, x: Named) -> Proposal:
    return {"X": draft.operand((*x.shape[:-1], x.shape[-2]), x.dtype)}


@recipe("Conv", ranks=IMAGES)
def conv(draft: Draft, x: Named) -> Proposal:
    group, shape = kernel_of(draft, x)
    return {
        "W": draft.operand(shape, x.dtype),
        "B": maybe(draft, shape[:1], x),
        "group": group,
        "kernel_shape": draft.pick(None, shape[2:]),
    }


@recipe("ConvTranspose", ranks=IMAGES)
def conv_transpose(draft: Draft, x: Named) -> Proposal:
    group, (channels, _, *window) = kernel_of(draft, x)
    strides = several(draft, len(window), 1, 1, 2)
    return {
        "W": draft.operand((x.shape[1], channels // group, *window), x.dtype),
        "B": maybe(draft, (channels,), x),
        "group": group,
        "kernel_shape": draft.pick(None, window),
        "strides": strides,
        "output_padding": draft.pick(None, [draft.between(0, step - 1) for step in strides]),
    }


@recipe("DeformConv", ranks=(4,))
def deform_conv(draft: Draft, x: Named) -> Proposal:
    channels, (high, wide) = draft.between(1, 2), several(draft, 2, 1, 2)
    places = (max(x.shape[2] - high + 1, 1), max(x.shape[3] - wide + 1, 1))
    return {
        "W": draft.operand((channels, x.shape[1], high, wide), x.dtype),
        "offset": draft.operand((x.shape[0], 2 * high * wide, *places), x.dtype, "unit"),
        "B": maybe(draft, (channels,), x),
        "mask": maybe(draft, (x.shape[0], high * wide, *places), x),
    } | dict.fromkeys(("strides", "pads", "dilations", "kernel_shape", "offset_group"))


@recipe("MaxPool", "AveragePool", "LpPool", ranks=IMAGES)
def pool(draft: Draft, x: Named) -> Proposal:
    window = [draft.between(1, min(3, size)) for size in x.shape[2:]]
    pads = [draft.between(0, size - 1) for size in window * 2]
    proposal: Proposal = {"kernel_shape": window, "pads": draft.pick(None, pads)}
    if draft.chance(0.4):  # Windows side by side, where the last one may hang over the edge.
        proposal |= {"strides": window, "ceil_mode": draft.pick(None, 1, 1), "dilations": None}
    return proposal


@recipe("MaxUnpool", ranks=(3, 4))
def max_unpool(draft: Draft, x: Named) -> Proposal:
    window = dict.fromkeys(("kernel_shape", "strides"), [2] * (x.rank - 2))
    image = draft.input((*x.shape[:2], *several(draft, x.rank - 2, 2, 4)), x.dtype, "normal")
    return {"operands": draft.results("MaxPool", 2, image, **window), **window, "pads": None}


@recipe("BatchNormalization", ranks=(2, 3, 4, 4))
def batch_normalization(draft: Draft, x: Named) -> Proposal:
    scale, bias, mean = (draft.weights(x.shape[1:2], x.dtype) for _ in range(3))
    variance = draft.weights(x.shape[1:2], x.dtype, "positive")
    if draft.chance(0.25):  # As a layer starts out, before any training.
        scale, bias, mean, variance = (
            draft.constant(np.full(x.shape[1], n), x.dtype) for n in (1, 0, 0, 1)
        )
    trains = draft.opset >= 14 and draft.chance(0.25)
    form = {"outputs": 3, "training_mode": 1} if trains else {"outputs": 1}
    return {"operands": [x, scale, bias, mean, variance], "spatial": None, **form}


@recipe("InstanceNormalization", "GroupNormalization", ranks=(3, 4))
def channel_normalization(draft: Draft, x: Named) -> Proposal:
    scale, bias = (draft.operand(x.shape[1:2], x.dtype) for _ in range(2))
    return {"operands": [x, scale, bias], "num_groups": kernel_of(draft, x)[0]}


@recipe("LayerNormalization", "RMSNormalization", ranks=NOT_SCALAR)
def layer_normalization(draft: Draft, x: Named) -> Proposal:
    along = draft.pick(-1, axis(draft, x.rank))
    scale = draft.operand(x.shape[along:], x.dtype)
    return {"axis": along, "Scale": scale, "scale": scale, "B": maybe(draft, x.shape[along:], x)}


@recipe("PRelu")
def prelu(draft: Draft, x: Named) -> Proposal:
    return {"slope": draft.operand(within(draft, x.shape), x.dtype)}


def _recurrent(gates: int, draft: Draft, x: Named) -> Proposal:
    direction = draft.pick("forward", "forward", "reverse", "bidirectional")
    ways, hidden = 1 + (direction == "bidirectional"), draft.between(1, 3)
    layout = int(draft.opset >= 14 and draft.chance(0.1))
    steps, batch = x.shape[layout], x.shape[1 - layout]
    state = (batch, ways, hidden) if layout else (ways, batch, hidden)
    return {
        "W": draft.weights((ways, gates * hidden, x.shape[2]), x.dtype, "unit"),
        "R": draft.weights((ways, gates * hidden, hidden), x.dtype, "unit"),
        "B": maybe(draft, (ways, 2 * gates * hidden), x),
        "sequence_lens": draft.given([steps] * batch, INT32) if draft.chance(0.2) else None,
        "initial_h": maybe(draft, state, x),
        "initial_c": maybe(draft, state, x),
        "P": maybe(draft, (ways, 3 * hidden), x),
        "hidden_size": hidden,
        "direction": direction,
        "layout": layout or None,
        "outputs": draft.between(1, 2 + (gates == 4)),
    }


for _name, _gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    recipe(_name, ranks=(3,))(partial(_recurrent, _gates))


@recipe("Attention", ranks=(4,))
def attention(draft: Draft, x: Named) -> Proposal:
    batch, heads, queries, width = x.shape
    shared, keys = draft.pick(heads, 1), draft.pick(queries, draft.size()) or 1
    past = draft.pick(0, draft.size())
    key, value = (draft.operand((batch, shared, keys, width), x.dtype) for _ in range(2))
    mask = draft.operand((queries, past + keys), draft.pick(x.dtype, BOOL))
    cache = [draft.operand((batch, shared, past, width), x.dtype) for _ in range(2 * bool(past))]
    operands = [x, key, value, draft.pick(None, mask), *cache]
    if draft.opset >= 24 and not past and draft.chance(0.3):  # A cache that is kept outside.
        operands += [None, None, draft.given(draft.numbers.integers(1, keys + 1, batch))]
    return {"operands": operands, "outputs": draft.pick(3, 4) if past else 1}


@recipe("RotaryEmbedding", ranks=(4,))
def rotary_embedding(draft: Draft, x: Named) -> Proposal:
    if x.shape[3] % 2:
        x = draft.input((*x.shape[:3], 4), x.dtype)
    batch, _, length, width = x.shape
    places = draft.pick(None, draft.given(draft.numbers.integers(0, 5, (batch, length))))
    shape = (5, width // 2) if places else (batch, length, width // 2)
    cos, sin = (draft.operand(shape, x.dtype, "unit") for _ in range(2))
    return {"operands": [x, cos, sin, places], "rotary_embedding_dim": None}
