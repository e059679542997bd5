"""Operators that read a shape, or give the same elements another one."""

from collections.abc import Callable, Sequence
from typing import Annotated

from onnx_assay.core.dtypes import INT64
from onnx_assay.core.primitives import (
    broadcast_shapes,
    broadcast_to,
    concat,
    convert,
    from_sizes,
    integers_in,
    normal_axis,
    require,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, pick, product, shape_text
from onnx_assay.core.tensor import Tensor, Value
from onnx_assay.operators.meanings import Axes, Carried, Meaning, Steering
from onnx_assay.operators.operands import (
    chosen,
    number,
    require_rank,
    size_in,
    size_list,
    whole_quotient,
)
from onnx_assay.operators.registry import operator


@operator("Identity", defines_specials=True)
def identity(x: Annotated[Value, Meaning(passed_on=True)]) -> Value:
    return x


@operator("Shape", defines_specials=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return from_sizes(x.shape[start:end])


@operator("Size", defines_specials=True)
def size_of(x: Tensor) -> Tensor:
    return number(product(x.shape))


def _reshaped(x: Tensor, wanted: Sequence[Size], allowzero: int) -> Tensor:
    def refusal(reason: str) -> Callable[[], str]:
        return lambda: f"cannot reshape {shape_text(x.shape)} to {shape_text(wanted)}: {reason}"

    open_axes = [axis for axis, size in enumerate(wanted) if size == -1]
    require(len(open_axes) <= 1, refusal("at most one size may be -1"))
    sizes = list(wanted)
    for axis, size in enumerate(() if allowzero else wanted):
        if axis < x.rank:
            sizes[axis] = pick(size == 0, x.shape[axis], size)
        else:
            require(size != 0, refusal("a 0 copies a size, and the input has no such axis"))
    for axis in open_axes:
        count, others = product(x.shape), product(with_size(tuple(sizes), axis))
        require(others > 0, refusal("beside a -1 the other sizes must be positive"))
        require(count % others == 0, refusal("no whole size fits the -1"))
        sizes[axis] = count // others
    return reshape(x, sizes)


@operator("Reshape", since=5, defines_specials=True)
def reshape_by_input(x: Carried, shape: Steering, *, allowzero: int = 0) -> Tensor:
    return _reshaped(x, size_list(shape, "the shape"), allowzero)


@operator("Reshape", defines_specials=True)
def reshape_by_attribute(x: Carried, *, shape: Sequence[int] = ()) -> Tensor:
    return _reshaped(x, shape, allowzero=0)


@operator("Flatten", since=11, defines_specials=True)
def flatten(x: Carried, *, axis: int) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is outside [{-x.rank}, {x.rank}]")
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Flatten", defines_specials=True)
def flatten_from_the_front(x: Carried, *, axis: int) -> Tensor:
    require(axis >= 0, f"before opset 11 the axis must not be negative, and is {axis}")
    return flatten(x, axis=axis)


@operator("Squeeze", defines_specials=True)
def squeeze_by_attribute(x: Carried, *, axes: Sequence[int] | None = None) -> Tensor:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return squeeze(x, *axes)


@operator("Squeeze", since=13, defines_specials=True)
def squeeze_by_input(x: Carried, axes: Axes | None = None) -> Tensor:
    if axes is None:
        return squeeze_by_attribute(x)
    require_rank(axes, "axes", 1)
    return squeeze_by_attribute(x, axes=integers_in(axes))


@operator("Unsqueeze", defines_specials=True)
def unsqueeze_by_attribute(x: Carried, *, axes: Sequence[int]) -> Tensor:
    return unsqueeze(x, *axes)


@operator("Unsqueeze", since=13, defines_specials=True)
def unsqueeze_by_input(x: Carried, axes: Axes) -> Tensor:
    require_rank(axes, "axes", 0, 1)
    return unsqueeze(x, *integers_in(axes))


@operator("Transpose", defines_specials=True)
def permute(x: Carried, *, perm: Sequence[int] | None = None) -> Tensor:
    return transpose(x, reversed(range(x.rank)) if perm is None else perm)


@operator("Expand", defines_specials=True)
def expand(x: Carried, shape: Steering) -> Tensor:
    return broadcast_to(x, broadcast_shapes(x.shape, size_list(shape, "the shape")))


def _tiled(x: Tensor, counts: Sequence[Size]) -> Tensor:
    require(len(counts) == x.rank, f"{x.rank} axes need as many repeats, not {len(counts)}")
    pairs = list(zip(counts, x.shape, strict=True))
    apart = reshape(x, [size for own in x.shape for size in (1, own)])
    copies = broadcast_to(apart, [size for pair in pairs for size in pair])
    return reshape(copies, map(product, pairs))


@operator("Tile", since=6, defines_specials=True)
def tile(x: Carried, repeats: Steering) -> Tensor:
    return _tiled(x, size_list(repeats, "repeats"))


@operator("Tile", defines_specials=True)
def tile_one_axis(x: Carried, tiles: Steering, axis: Steering) -> Tensor:
    index = normal_axis(int(size_in(convert(axis, INT64), "axis")), x.rank)
    return _tiled(x, with_size((1,) * x.rank, index, size_in(convert(tiles, INT64), "tiles")))


@operator("Concat", defines_specials=True)
def concatenate(*inputs: Carried, axis: int = 1) -> Tensor:
    return concat(inputs, axis)


@operator("DepthToSpace", defines_specials=True)
def depth_to_space(x: Carried, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_rank(x, "the input", 4)
    require(blocksize > 0, f"blocksize must be positive, and is {blocksize}")
    batch, channels, height, width = x.shape
    depth = whole_quotient(channels, blocksize**2, "the number of channels")
    split, order = chosen(
        "mode",
        mode,
        {
            "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
            "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
        },
    )
    moved = transpose(reshape(x, (batch, *split, height, width)), order)
    return reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth", defines_specials=True)
def space_to_depth(x: Carried, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_rank(x, "the input", 4)
    batch, channels = x.shape[:2]
    rows, columns = (whole_quotient(size, blocksize, "a spatial size") for size in x.shape[2:])
    order = chosen("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    moved = transpose(reshape(x, (batch, channels, rows, blocksize, columns, blocksize)), order)
    return reshape(moved, (batch, channels * blocksize**2, rows, columns))
