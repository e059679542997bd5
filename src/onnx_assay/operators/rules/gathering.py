"""Operators that read or write elements by index."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias, cast

from onnx_assay.core.dtypes import FLOAT64, INT64, STRING, UINT64
from onnx_assay.core.primitives import (
    absolute,
    broadcast_to,
    convert,
    equal,
    full,
    inexact,
    iota,
    minimum,
    nonzero,
    normal_axis,
    require,
    reshape,
    scatter,
    select,
    slice_axis,
    squeeze,
    take,
    take_along,
    unspecified,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, every, known, larger, product, same_shape
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import (
    NEGATIVES_CAME,
    Cache,
    Carried,
    Index,
    Length,
    Meaning,
    Steering,
)
from onnx_assay.operators.operands import (
    along,
    flat,
    handled,
    number,
    part,
    require_least_rank,
    require_rank,
    require_shape,
    size_in,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.arithmetic import floored_remainder
from onnx_assay.operators.rules.slicing import blank

_Index: TypeAlias = Annotated[Index, Meaning(negative_since=NEGATIVES_CAME)]
_Class: TypeAlias = Annotated[Tensor, Meaning(negative_since=NEGATIVES_CAME)]


@operator("Gather", defines_specials=True)
def gather(x: Carried, indices: _Index, *, axis: int) -> Tensor:
    return take(x, indices, axis)


def _fitted(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of `x` that the indices span on the other axes."""
    others = [other for other in range(x.rank) if other != axis]
    require(
        x.rank == indices.rank and every(indices.shape[i] <= x.shape[i] for i in others),
        lambda: f"the indices {indices} must have the rank of {x} and fit it off axis {axis}",
    )
    for other in others:
        if not known(indices.shape[other] == x.shape[other]):
            x = slice_axis(x, other, 0, indices.shape[other])
    return x


@operator("GatherElements", defines_specials=True)
def gather_elements(x: Carried, indices: _Index, *, axis: int) -> Tensor:
    axis = normal_axis(axis, x.rank)
    return take_along(_fitted(x, indices, axis), indices, axis)


def checked(indices: Tensor, size: Size) -> Tensor:
    """Indices into an axis of this size, counted from the front. Any other is a violation."""
    return take(iota(size), indices, 0)


def _rows(indices: Tensor, sizes: Sequence[Size], start: Tensor) -> Tensor:
    """The flat position of each tuple of indices along the last axis."""
    rows = broadcast_to(start, indices.shape[:-1])
    for axis, size in enumerate(sizes):
        rows = rows * number(size) + checked(part(indices, -1, axis), size)
    return rows


@operator("GatherND", defines_specials=True)
def gather_tuples(x: Carried, indices: _Index, *, batch_dims: int = 0) -> Tensor:
    require(
        0 <= batch_dims < min(x.rank, indices.rank),
        f"batch_dims={batch_dims} must be under the ranks {x.rank} and {indices.rank}",
    )
    batch, end = x.shape[:batch_dims], batch_dims + int(indices.shape[-1])
    require(
        batch_dims < end <= x.rank and same_shape(batch, indices.shape[:batch_dims]),
        lambda: f"the indices {indices} do not fit {x} with batch_dims={batch_dims}",
    )
    start = reshape(iota(product(batch)), (*batch, *[1] * (indices.rank - 1 - batch_dims)))
    rows = _rows(indices, x.shape[batch_dims:end], start)
    return take(reshape(x, (product(x.shape[:end]), *x.shape[end:])), rows, 0)


def _scattered(x: Tensor, rows: Tensor, updates: Tensor, reduction: str, version: int) -> Tensor:
    if reduction == "mean" and version >= 29:
        require(x.dtype.is_float or x.dtype.is_integer, f"there is no mean of {x.dtype}")
        wide = FLOAT64 if x.dtype.is_float else UINT64 if x.dtype is UINT64 else INT64
        sums = scatter(convert(x, wide), rows, convert(updates, wide), "add")
        counts = scatter(full(x.shape[:1], 1, wide), rows, full(rows.shape, 1, wide), "add")
        counts = along(counts, 0, x.rank)
        if x.dtype.is_float:
            # The usual kernels add in the element type.
            spread = partial(scatter, absolute(x), rows, absolute(updates), "max")
            return inexact(convert(sums / counts, x.dtype), absolute=spread)
        return convert((sums - floored_remainder(sums, counts)) / counts, x.dtype)
    handled("reduction", reduction, "none", "add", "mul", *["max", "min"] * (version >= 18))
    require(reduction == "none" or x.dtype is not STRING, f"strings have no {reduction}")
    return scatter(x, rows, updates, cast(Any, reduction))


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: _Index, updates: Tensor, *, axis: int, reduction: str = "none", call: Call
) -> Tensor:
    axis = normal_axis(axis, x.rank)
    require_shape(updates, "updates", *indices.shape)
    places = gather_elements(reshape(iota(product(x.shape)), x.shape), indices, axis=axis)
    return reshape(
        _scattered(flat(x), flat(places), flat(updates), reduction, call.version), x.shape
    )


@operator("ScatterND")
def scatter_tuples(
    x: Tensor, indices: _Index, updates: Tensor, *, reduction: str = "none", call: Call
) -> Tensor:
    require_least_rank(x, "data", 1)
    require_least_rank(indices, "indices", 1)
    depth = int(indices.shape[-1])
    require(depth <= x.rank, lambda: f"tuples of {depth} indices do not fit {x}")
    rest = x.shape[depth:]
    require_shape(updates, "updates", *indices.shape[:-1], *rest)
    rows = flat(_rows(indices, x.shape[:depth], number(0)))
    table = reshape(x, (product(x.shape[:depth]), *rest))
    written = _scattered(
        table, rows, reshape(updates, (*rows.shape, *rest)), reduction, call.version
    )
    return reshape(written, x.shape)


@operator("TensorScatter")
def write_into_cache(
    cache: Cache, update: Tensor, starts: Index | None = None, *, axis: int, mode: str, call: Call
) -> Tensor:
    handled("mode", mode, "linear", "circular")
    axis = normal_axis(axis, cache.rank)
    require(axis > 0, "the sequence axis cannot be the batch axis")
    require_rank(update, "update", cache.rank)
    length, room = update.shape[axis], cache.shape[axis]
    require_shape(update, "update", *with_size(cache.shape, axis, length))
    require(length <= room, lambda: f"the update {update} is longer than the cache {cache}")
    places = along(iota(length), axis, cache.rank)
    if starts is not None:
        require_shape(starts, "write_indices", cache.shape[0])
        # The text does not say that an index may count from the end.
        places = places + along(unspecified(starts, starts < 0), 0, cache.rank)
    if mode == "circular":
        places = floored_remainder(places, number(larger(room, 1)))
    return scatter_elements(cache, broadcast_to(places, update.shape), update, axis=axis, call=call)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return nonzero(~equal(x, blank(x.dtype)))


@operator("Compress")
def compress(x: Carried, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_rank(condition, "condition", 1)
    require_least_rank(x, "the input", 1)
    kept = squeeze(nonzero(condition), 0)
    return take(flat(x), kept, 0) if axis is None else take(x, kept, axis)


@operator("OneHot")
def one_hot(indices: _Class, depth: Steering, values: Tensor, *, axis: int, call: Call) -> Tensor:
    require_shape(values, "values", 2)
    size = size_in(convert(depth, INT64), "depth")
    require(size >= 1, lambda: f"depth must be positive, and is {size}")
    if indices.dtype is UINT64:  # One past the signed range must not wrap to a valid index.
        indices = minimum(indices, INT64.highest)
    places = unsqueeze(convert(indices, INT64), axis)
    counted = places + select(places < 0, number(size), 0)
    hot = equal(counted, along(iota(size), axis, places.rank))
    y = select(hot, part(values, 0, 1), part(values, 0, 0))
    # Opset 9 expects no negative index, and runtimes count one from the end all the same.
    return y if call.version >= 11 else unspecified(y, hot & (places < 0))


@operator("ReverseSequence")
def reverse_sequence(x: Carried, lengths: Length, *, batch_axis: int, time_axis: int) -> Tensor:
    require_least_rank(x, "the input", 2)
    require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1")
    require_shape(lengths, "sequence_lens", x.shape[batch_axis])
    size = x.shape[time_axis]
    time = along(iota(size), time_axis, x.rank)
    ends = along(bounded(lengths, size), batch_axis, x.rank)
    sources = select(time < ends, ends - 1 - time, time)
    return take_along(x, broadcast_to(sources, x.shape), time_axis)


def bounded(counts: Tensor, limit: Size) -> Tensor:
    """Counts from 0 to `limit`, as int64. Any other is a violation."""
    counts = convert(counts, INT64)
    return checked(select(counts < 0, counts - number(limit + 1), counts), limit + 1)
