"""Rotary embeddings: the standard's, and ONNX Runtime's."""

from collections.abc import Sequence

from onnx_assay.core.dtypes import FLOAT32, INT64
from onnx_assay.core.primitives import (
    Question,
    concat,
    constant,
    convert,
    cos,
    inexact,
    iota,
    move_axis,
    power,
    require,
    reshape,
    second_answer,
    sin,
    slice_axis,
    stack,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, known
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index
from onnx_assay.operators.operands import (
    flat,
    handled,
    number,
    require_rank,
    require_shape,
    scalar,
    scaled,
    whole_quotient,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.attention import merge_heads, split_heads
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.ort_fused import ORT

_WIDE_CACHE = Question(
    "a rotary cache that is wider than the rotated part of a head",
    "each position reads the start of its row",
    "it is read as rows of the rotated width",
)
_SCALE = Question(
    "the `scale` of ONNX Runtime's RotaryEmbedding",
    "it has no effect",
    "it scales the rotated part",
)


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Turn the first pairs of [batch, heads, length, size] by angles [batch, length, pairs]."""
    half = cosines.shape[2]
    width = 2 * half
    require(
        width <= x.shape[3], lambda: f"cannot rotate {width} elements of a head of {x.shape[3]}"
    )
    cosines, sines = unsqueeze(cosines, 1), unsqueeze(sines, 1)
    step = 2 if interleaved else 1
    a, b = (slice_axis(x, 3, start, half, step) for start in (0, 1 if interleaved else half))
    turned = stack([cosines * a - sines * b, sines * a + cosines * b], 4 if interleaved else 3)
    rest = slice_axis(x, 3, width, x.shape[3] - width)
    return concat([reshape(turned, (*x.shape[:3], width)), rest], 3)


def rotated_from(x: Tensor, first: Size, width: Size) -> Tensor:
    """As GPT-NeoX does it, with no tables: at base 10000, and from the position `first` on."""
    half = whole_quotient(width, 2, "the rotated size")
    rates = power(constant(10000, FLOAT32), -convert(iota(half), FLOAT32) / number(half, FLOAT32))
    places = convert(iota(x.shape[2]) + number(first), FLOAT32)
    # Kernels divide by a power whose exponent is rounded, which log(10000) magnifies.
    angles = inexact(reshape(places, (1, x.shape[2], 1)) * rates, relative=10)
    return rotated(x, convert(cos(angles), x.dtype), convert(sin(angles), x.dtype), 0)


def require_tables(cosines: Tensor, sines: Tensor, positions: Size = 0) -> None:
    require_rank(cosines, "cos_cache", 2)
    require_shape(sines, "sin_cache", *cosines.shape)
    require(cosines.shape[0] >= positions, lambda: f"{cosines} must cover {positions} positions")


def _pairs(heads: Tensor, rotary_embedding_dim: int) -> Size:
    require(rotary_embedding_dim >= 0, "rotary_embedding_dim must not be negative")
    return whole_quotient(rotary_embedding_dim or heads.shape[3], 2, "the rotated size")


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Index | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
) -> Tensor:
    require_rank(x, "X", 3, 4)
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    batch, _, length, size = heads.shape
    whole_quotient(size, 2, "the size of a head")
    if positions is not None:
        require_tables(cosines, sines)
        require_shape(positions, "position_ids", batch, length)
        cosines, sines = take(cosines, positions, 0), take(sines, positions, 0)
        # The text does not say that a position may count from the end.
        cosines = unspecified(cosines, unsqueeze(positions < 0, 2))
    half = _pairs(heads, rotary_embedding_dim)
    for name, angles in (("cos_cache", cosines), ("sin_cache", sines)):
        require_shape(angles, f"{name} by token", batch, length, half)
    y = rotated(heads, cosines, sines, interleaved)
    return y if x.rank == 4 else merge_heads(y)


def _rotated_by_tables(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    streams: Tensor | None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> Tensor:
    """With `streams`, each pair takes its position from that one of the last axis."""
    require_tables(cosines, sines)
    require(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    rows, columns = cosines.shape
    heads = x
    if x.rank == 3:
        count = num_heads or int(whole_quotient(x.shape[2], 2 * columns, "the hidden size"))
        heads = split_heads(x, count)
    length, size = heads.shape[2:]
    require(
        not num_heads or heads.shape[1] == num_heads, f"the input {x} must have {num_heads} heads"
    )
    require(bool(is_packed_batching) or length <= rows, f"the caches hold only {rows} positions")
    half = _pairs(heads, rotary_embedding_dim)
    require(
        (columns == half) | (2 * columns == size),
        lambda: f"the caches must hold half of a head or of its rotated part, and one is {cosines}",
    )
    positions = bounded(positions, rows - 1)

    stride = (
        half if rotary_embedding_dim and second_answer(_WIDE_CACHE, columns != half) else columns
    )

    def looked_up(table: Tensor) -> Tensor:
        if streams is None and (not rotary_embedding_dim or known(columns == half)):
            return take(table, positions, 0)
        each = unsqueeze(positions, 2) if streams is None else take(positions, streams, 2)
        return take(flat(table), each * number(stride) + iota(half), 0)

    y = rotated(heads, looked_up(cosines), looked_up(sines), interleaved)
    return merge_heads(y) if x.rank == 3 else y


@operator("RotaryEmbedding", domain=ORT, also=_rotated_by_tables)
def rotary_by_positions(
    x: Tensor,
    positions: Index,
    cosines: Tensor,
    sines: Tensor,
    *,
    scale: float = 1.0,
    **options: int,
) -> Tensor:
    if second_answer(_SCALE, scale != 1):
        cosines, sines = cosines * scale, sines * scale
    require_rank(x, "the input", 3, 4)
    if positions.rank < 2:
        positions = unsqueeze(scalar(positions, "position_ids") + iota(x.shape[-2]), 0)
    else:
        require_shape(positions, "position_ids", x.shape[0], x.shape[-2])
    return _rotated_by_tables(x, positions, cosines, sines, None, **options)


@operator("MRotaryEmbedding", domain=ORT, also=_rotated_by_tables)
def rotary_by_three_positions(
    x: Tensor,
    positions: Index,
    cosines: Tensor,
    sines: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    scale: float = 1.0,
    **options: int,
) -> Tensor:
    handled("mrope_layout", mrope_layout, 0, 1)
    require_rank(x, "the input", 3, 4)
    require(x.rank == 4 or options.get("num_heads", 0) > 0, "an input of rank 3 needs num_heads")
    require_rank(cosines, "cos_cache", 2)
    require_shape(positions, "position_ids", 3, x.shape[0], x.shape[-2])
    half = options.get("rotary_embedding_dim", 0) // 2 or cosines.shape[1]
    require(
        len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == half,
        f"mrope_section must be three counts that add up to {half}",
    )
    if mrope_layout:
        streams = [i % 3 if i // 3 < mrope_section[i % 3] else 0 for i in range(sum(mrope_section))]
    else:
        streams = [stream for stream, count in enumerate(mrope_section) for _ in range(count)]
    by_token, cosines, sines = (
        move_axis(positions, 0, 2),
        scaled(cosines, scale),
        scaled(sines, scale),
    )
    return _rotated_by_tables(x, by_token, cosines, sines, constant(streams, INT64), **options)
