"""ONNX Runtime's attention for decoders, in which each sample has its own length."""

import math
from dataclasses import dataclass
from typing import Annotated

from onnx_assay.core.primitives import (
    broadcast_to,
    concat,
    constant,
    equal,
    full,
    iota,
    minimum,
    require,
    select,
    slice_axis,
    squeeze,
    take,
    take_along,
    unspecified,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, known, larger, smaller
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Cache, Index, Length, Meaning, Scale, Shapes
from onnx_assay.operators.operands import (
    along,
    flat,
    handled,
    is_named,
    number,
    require_rank,
    require_shape,
    size_in,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import softmax
from onnx_assay.operators.rules.attention import (
    attended,
    attention_scores,
    merge_heads,
    soft_capped,
    split_heads,
)
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.normalisation import rms_norm
from onnx_assay.operators.rules.ort_attention import require_bias
from onnx_assay.operators.rules.ort_caches import appended, evicted, rows_at, storage_of
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.rotary import require_tables, rotated
from onnx_assay.operators.rules.slicing import split_into


@dataclass(frozen=True)
class Chunk:
    """Where one call's tokens lie in each sample's sequence. Tensors are [batch, 1, 1, 1]."""

    total: Size
    """No sample is longer after this call."""
    end: Tensor
    first_query: Tensor
    first_key: Tensor
    """Where the new keys go. A layer that borrows another's cache has none."""

    def places(self, length: Size) -> Tensor:
        return self.first_query + unsqueeze(iota(length), 1)


def by_sample(counts: Tensor, name: str, batch: Size, limit: Size) -> Tensor:
    require_shape(flat(counts), name, batch)
    return along(bounded(flat(counts), limit), 0, 4)


def chunk_of(q: Tensor, k: Tensor, end: Tensor, total: Size) -> Chunk:
    """Only a first prompt may be padded, on the right. Later calls take one token or one sample."""
    batch, _, length, _ = q.shape
    require(total >= length, f"total_sequence_length, {total}, must count the {length} queries")
    require(
        (batch == 1) | (length == 1) | (total == length),
        "with a past, several tokens at once need a batch of 1",
    )
    first = bounded(select(equal(number(total), number(length)), 0, end - number(length)), total)
    return Chunk(total, end, first, end if known(k.shape[2] == 0) else first)


def query_key_value(
    q: Tensor, k: Tensor | None, v: Tensor | None, heads: int, key_heads: int
) -> list[Tensor]:
    require((k is None) == (v is None), "key and value go together")
    require(min(heads, key_heads) > 0, "the numbers of heads must be positive")
    if k is None or v is None:
        counts = [heads, key_heads, key_heads]
        return split_into(split_heads(q, sum(counts)), 1, counts)
    require_shape(v, "the value", *k.shape)
    return [split_heads(q, heads), split_heads(k, key_heads), split_heads(v, key_heads)]


def turned(
    x: Tensor, tables: tuple[Tensor | None, Tensor | None], positions: Tensor, interleaved: int
) -> Tensor:
    cosines, sines = tables
    require(cosines is not None and sines is not None, "do_rotary needs cos_cache and sin_cache")
    assert cosines is not None and sines is not None
    positions = bounded(positions, cosines.shape[0] - 1)
    return rotated(x, take(cosines, positions, 0), take(sines, positions, 0), interleaved)


def positions_of(chunk: Chunk, given: Tensor | None, length: Size, *, padded: bool) -> Tensor:
    """For the rotation of each query, as [batch, length]."""
    places = chunk.places(length)
    if given is None:
        return squeeze(select(places < chunk.end, places, 0), 1, 3)
    require_shape(given, "position_ids", places.shape[0], length)
    if not padded:  # A first prompt counts on from the very first id.
        counted = slice_axis(flat(given), 0, 0, 1) + iota(length)
        given = select(equal(number(chunk.total), number(length)), counted, given)
    return given


def _shares(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """A sink is one more score for each head, whose share goes nowhere."""
    if sinks is None:
        return softmax(scores, axis=3)
    require_shape(sinks, "head_sink", scores.shape[1])
    column = broadcast_to(along(sinks, 1, 4), with_size(scores.shape, 3, 1))
    return slice_axis(softmax(concat([scores, column], 3), axis=3), 3, 0, scores.shape[3])


def _normalised(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    require_shape(weight, "a norm's weight", x.shape[3])
    require(0 < epsilon < math.inf, "a norm's epsilon must be finite and positive")
    return rms_norm(x, weight, epsilon=epsilon, call=Call(23, ("y",)))[0]


def _all_tokens(shapes: Shapes) -> int:
    """The new keys, which may be packed with the queries, and the whole past."""
    return shapes.get(1, shapes[0])[1] + (shapes[3][2] if 3 in shapes else 0)


@operator("GroupQueryAttention", domain=ORT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Cache | None,
    past_value: Cache | None,
    last_keys: Annotated[Length, Meaning(longest=lambda shapes: _all_tokens(shapes) - 1)],
    total_length: Annotated[Length, Meaning(longest=_all_tokens)],
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Index | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Scale | None = None,
    v_scale: Scale | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    query_lengths: Length | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    call: Call,
) -> list[Tensor | None]:
    for name, flag in (
        ("causal", causal),
        ("sliding_window_cache", sliding_window_cache),
        ("do_rotary", do_rotary),
        ("rotary_interleaved", rotary_interleaved),
    ):
        handled(name, flag, 0, 1)
    handled("smooth_softmax", smooth_softmax, -1, 0, 1)
    handled("qk_output", qk_output, 0, 1, 2)
    window = local_window_size
    handled("local_window_size", window, -1, max(window, 1))
    require(causal == 1 or window == -1, "local_window_size must be -1 unless it is causal")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require((q_norm is None) == (k_norm is None), "q_norm_weight and k_norm_weight go together")
    require((cosines is None) == (sines is None), "cos_cache and sin_cache go together")
    q, k, v = query_key_value(q, k, v, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    stores = [
        storage_of(past_key, k, k_scale, k_quant_type, kv_cache_bit_width),
        storage_of(past_value, v, v_scale, v_quant_type, kv_cache_bit_width),
    ]

    held: Size = 0
    added, total = k.shape[2], size_in(total_length, "total_sequence_length")
    require((length > 0) & (total > 0), "there must be a query and a key")
    require(known(added == 0) or added == length, "there must be a new key for each query, or none")
    if past_key is not None and past_value is not None:
        require_rank(past_key, "past_key", 4)
        require_shape(past_value, "past_value", *past_key.shape)
        held = past_key.shape[2]
    if sliding_window_cache:
        require(window > 0 and held >= window, "a windowed cache must hold local_window_size rows")
    elif query_lengths is None:
        require(
            (total == held + added) | (total <= held),
            f"total_sequence_length, {total}, must be {held} + {added}, or fit in a shared buffer",
        )
    capacity = held if sliding_window_cache else larger(total, held)
    end = by_sample(last_keys, "seqlens_k", batch, total - 1) + 1
    if query_lengths is None:
        chunk = chunk_of(q, k, end, total)
    else:
        require(
            causal == 1 and past_key is not None and added == length,
            "query_seqlens needs causal attention, a past, and a key for each query",
        )
        require(bool(sliding_window_cache) or total >= length, "total_sequence_length is too small")
        start = end - by_sample(query_lengths, "query_seqlens", batch, length)
        start = bounded(start, total if sliding_window_cache else smaller(held, capacity - length))
        chunk = Chunk(total, end, start, start)

    if q_norm is not None and k_norm is not None:
        q = _normalised(q, q_norm, qk_norm_epsilon if q_norm_epsilon is None else q_norm_epsilon)
        k = _normalised(k, k_norm, qk_norm_epsilon if k_norm_epsilon is None else k_norm_epsilon)
    if cosines is not None and sines is not None:
        require_tables(cosines, sines, total)
    if do_rotary:
        turns = positions_of(chunk, positions, length, padded=query_lengths is not None)
        q = turned(q, (cosines, sines), turns, rotary_interleaved)
        k = turned(k, (cosines, sines), slice_axis(turns, 1, 0, added), rotary_interleaved)

    # Row i of the keys is at the position `origin + i`.
    count, origin = total, constant(0, end.dtype)
    if sliding_window_cache:
        count, origin = held + added, evicted(chunk.first_key, held, window)
    caches = []
    for store, past, x in zip(stores, (past_key, past_value), (k, v), strict=True):
        new = store.stored(x)
        past = slice_axis(new, 2, 0, 0) if past is None else past
        caches.append(appended(past, new, chunk.first_key - origin, end - origin, count))
    k, v = (store.read(cache, q.dtype) for store, cache in zip(stores, caches, strict=True))

    keys, places = origin + iota(count), chunk.places(length)
    scores = soft_capped(attention_scores(q, k, v, scale or None), softcap)
    if bias is not None:
        require_bias(bias, batch, num_heads, length, total)
        bias = broadcast_to(bias, (*scores.shape[:3], total))
        columns = broadcast_to(minimum(keys, number(total - 1)), scores.shape)
        scores = scores + (take_along(bias, columns, 3) if sliding_window_cache else bias)
    seen = keys <= places if causal else keys < end
    seen = seen & (places - keys < window) if window > 0 else seen
    if sinks is None and smooth_softmax == 1:
        sinks = full((num_heads,), 0, q.dtype)
    shares = _shares(select(seen, scores, -math.inf), sinks)
    # Padding, and the cache past each sample's end, may hold anything.
    y = merge_heads(unspecified(attended(shares, v, q.dtype), places >= end))

    results: list[Tensor | None] = [y, None, None, None]
    if any(call.outputs[1:3]):
        dropped = evicted(end, held, window) if sliding_window_cache else origin
        rows = unsqueeze(iota(capacity), 1) + dropped
        sources = select(rows < end, rows - origin, number(count))
        results[1:3] = [unspecified(rows_at(cache, sources), rows >= end) for cache in caches]
    if is_named(call, 3):
        require(qk_output > 0, "output_qk needs the attribute qk_output")
        handled("sliding_window_cache, with output_qk,", sliding_window_cache, 0)
        shown = unspecified(scores, ~seen) if qk_output == 1 else shares
        results[3] = unspecified(shown, places >= end)
    return results
