"""ONNX Runtime's attention over some blocks of the keys, as Phi-3-small has it."""

import math

from onnx_assay.core.dtypes import INT32, INT64
from onnx_assay.core.primitives import (
    convert,
    dot,
    equal,
    iota,
    remainder,
    require,
    select,
    slice_axis,
    squeeze,
    take,
    transpose,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache, Index, Length, Steering
from onnx_assay.operators.operands import (
    handled,
    number,
    require_rank,
    require_shape,
    size_in,
    whole_quotient,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.attention import attended, attention_scores, merge_heads
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.ort_caches import appended
from onnx_assay.operators.rules.ort_decoding import (
    by_sample,
    chunk_of,
    positions_of,
    query_key_value,
    turned,
)
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.rotary import require_tables


def _block_masks(starts: Tensor, columns: Tensor) -> Tensor:
    """From compressed rows to flags of [layouts, blocks of queries, blocks of keys]."""
    require_rank(starts, "block_row_indices", 2)
    require_rank(columns, "block_col_indices", 2)
    require_shape(columns, "block_col_indices", starts.shape[0], columns.shape[1])
    require(starts.shape[1] > 1, "block_row_indices must cover a block")
    blocks, entries = starts.shape[1] - 1, iota(columns.shape[1])
    starts = unsqueeze(bounded(starts, columns.shape[1]), 2)
    first, end = (slice_axis(starts, 1, offset, blocks) for offset in (0, 1))
    in_row = (entries >= first) & (entries < end)
    in_column = equal(unsqueeze(convert(columns, INT64), 2), iota(blocks))
    return dot(convert(in_row, INT32), convert(in_column, INT32)) > 0


@operator("SparseAttention", domain=ORT)
def sparse_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Cache,
    past_value: Cache,
    starts: Index,
    columns: Index,
    total_length: Steering,
    lengths: Length,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Tensor]:
    handled("do_rotary", do_rotary, 0, 1)
    handled("rotary_interleaved", rotary_interleaved, 0, 1)
    require(sparse_block_size in (16, 32, 64, 128), "a block has 16, 32, 64 or 128 tokens")
    q, k, v = query_key_value(q, k, v, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    require(k.shape[2] == length, "there must be a new key for each query")
    require_rank(past_key, "past_key", 4)
    require_shape(past_value, "past_value", *past_key.shape)
    masks, total = _block_masks(starts, columns), size_in(total_length, "total_sequence_length")
    whole_quotient(num_heads, masks.shape[0], "the number of heads")
    require(
        (total <= past_key.shape[2]) & (total <= masks.shape[1] * sparse_block_size),
        f"the cache and the layouts must cover total_sequence_length, {total}",
    )
    end = by_sample(lengths - 1, "key_total_sequence_lengths", batch, total - 1) + 1
    chunk = chunk_of(q, k, end, total)
    if do_rotary:
        if cosines is not None and sines is not None:
            require_tables(cosines, sines, total)
        turns = positions_of(chunk, None, length, padded=False)
        q, k = (turned(x, (cosines, sines), turns, rotary_interleaved) for x in (q, k))
    caches = [
        appended(past, x, chunk.first_key, end, past.shape[2])
        for past, x in ((past_key, k), (past_value, v))
    ]
    k, v = (slice_axis(cache, 2, 0, total) for cache in caches)
    keys, places = iota(total), chunk.places(length)
    by_head = take(masks, remainder(iota(num_heads), number(masks.shape[0])), 0)
    by_query = take(by_head, squeeze(places, 1, 3) / sparse_block_size, 1)
    seen = transpose(take(by_query, keys / sparse_block_size, 3), (1, 0, 2, 3)) & (keys <= places)
    scores = select(seen, attention_scores(q, k, v, scale or None), -math.inf)
    y = unspecified(attended(softmax(scores, axis=3), v, q.dtype), places >= end)
    unused = unsqueeze(iota(past_key.shape[2]), 1) >= end
    return [merge_heads(y), *(unspecified(cache, unused) for cache in caches)]
