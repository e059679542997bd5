"""Operators that cut parts out of a tensor, or add a border to it."""

from collections.abc import Sequence

from onnx_assay.core.dtypes import FLOAT32, INT64, STRING, DType
from onnx_assay.core.primitives import (
    absolute,
    constant,
    convert,
    iota,
    minimum,
    normal_axes,
    normal_axis,
    pad,
    remainder,
    require,
    select,
    sizes_in,
    slice_axis,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import (
    Size,
    ceil_quotient,
    clamp,
    every,
    known,
    larger,
    pick,
    quotient,
    shape_text,
)
from onnx_assay.core.tensor import Operand, Tensor
from onnx_assay.operators.forms import (
    Form,
)
from onnx_assay.operators.meanings import (
    Axes,
    Carried,
    Scalar,
    Steering,
    SteeringList,
    SteeringScalar,
)
from onnx_assay.operators.operands import (
    along,
    between,
    equal_parts,
    handled,
    number,
    only_element,
    require_least_rank,
    require_shape,
    scalar,
    size_list,
)
from onnx_assay.operators.registry import Call, operator


@operator("Slice", defines_specials=True)
def slice_by_attributes(
    x: Carried, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return _sliced(x, starts, ends, axes, None)


@operator("Slice", since=10, defines_specials=True)
def slice_by_inputs(
    x: Carried,
    starts: SteeringList,
    ends: SteeringList,
    axes: Axes | None = None,
    steps: SteeringList | None = None,
) -> Tensor:
    return _sliced(
        x,
        size_list(starts, "starts"),
        size_list(ends, "ends"),
        None if axes is None else list(map(int, size_list(axes, "axes"))),
        None if steps is None else list(map(int, size_list(steps, "steps"))),
    )


def _sliced(
    x: Tensor,
    starts: Sequence[Size],
    ends: Sequence[Size],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Tensor:
    axes = normal_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(starts) if steps is None else steps
    lengths = [len(starts), len(ends), len(axes), len(steps)]
    require(
        len(set(lengths)) == 1, f"starts, ends, axes and steps must have one length, not {lengths}"
    )
    require(0 not in steps, f"no step may be 0, and the steps are {list(steps)}")
    for axis in sorted(axes):
        index, size = axes.index(axis), x.shape[axis]
        start, end = (pick(at < 0, at + size, at) for at in (starts[index], ends[index]))
        step = steps[index]
        if step > 0:
            start, end = clamp(start, 0, size), clamp(end, 0, size)
            count = ceil_quotient(end - start, step)
        else:
            start, end = clamp(start, 0, size - 1), clamp(end, -1, size - 1)
            count = ceil_quotient(start - end, -step)
        x = slice_axis(x, axis, start, larger(count, 0), step)
    return x


def split_into(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    size = x.shape[normal_axis(axis, x.rank)]
    require(
        every(length >= 0 for length in lengths) & (sum(lengths) == size),
        lambda: f"the parts {shape_text(lengths)} must not be negative, and must add up to {size}",
    )
    return [
        slice_axis(x, axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)
    ]


def _split(x: Tensor, axis: int, lengths: Sequence[Size] | None, count: int) -> list[Tensor]:
    if not lengths:
        return equal_parts(x, normal_axis(axis, x.rank), count)
    require(len(lengths) == count, f"{count} outputs need as many lengths, not {len(lengths)}")
    return split_into(x, axis, lengths)


@operator("Split", defines_specials=True)
def split_equally_or_as_given(
    x: Carried,
    lengths: Steering | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] | None = None,
    call: Call,
) -> list[Tensor]:
    given = split if lengths is None else size_list(convert(lengths, INT64), "split")
    return _split(x, axis, given, len(call.outputs))


@operator("Split", since=18, defines_specials=True)
def split_with_smaller_last(
    x: Carried,
    split: Steering | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    call: Call,
) -> list[Tensor]:
    count = len(call.outputs)
    require((split is None) != (num_outputs is None), "it needs one of split and num_outputs")
    if split is not None:
        return _split(x, axis, size_list(split, "split"), count)
    require(num_outputs == count, f"num_outputs is {num_outputs}, and it has {count} outputs")
    size = x.shape[normal_axis(axis, x.rank)]
    length = ceil_quotient(size, count)
    return split_into(x, axis, [*[length] * (count - 1), size - length * (count - 1)])


def pad_or_crop(
    x: Tensor, before: Sequence[Size], after: Sequence[Size], fill: Operand = 0
) -> Tensor:
    """A negative amount removes elements, and may reach into the other side's padding."""
    added = [[larger(amount, 0) for amount in side] for side in (before, after)]
    if not all(known(amount == 0) for side in added for amount in side):
        x = pad(x, fill, *added)
    return _cropped(x, before, after)


def _cropped(x: Tensor, before: Sequence[Size], after: Sequence[Size]) -> Tensor:
    for axis, amounts in enumerate(zip(before, after, strict=True)):
        low, high = (larger(-amount, 0) for amount in amounts)
        if not known(low + high == 0):
            size = x.shape[axis]
            require(low + high <= size, f"cannot remove {low + high} of {size} on axis {axis}")
            x = slice_axis(x, axis, low, size - low - high)
    return x


def _border(x: Tensor, axis: int, low: Size, high: Size, mode: str) -> Tensor:
    size = x.shape[axis]
    require((size > 0) | (low + high == 0), f"mode {mode} cannot pad the empty axis {axis}")
    places = iota(low + size + high) - number(low)
    if mode == "edge":
        return take(x, between(places, 0, number(size - 1)), axis)
    if mode == "wrap":
        return take(x, remainder(places, number(size)), axis)
    period = number(larger(2 * size - 2, 1))
    phase = remainder(absolute(places), period)
    y = take(x, minimum(phase, period - phase), axis)
    if known((low >= size) | (high >= size)):
        # Only an example that the text has withdrawn reflects twice, and most tools refuse to.
        twice = (places <= number(-size)) | (places >= number(2 * size - 1))
        return unspecified(y, along(twice, axis, x.rank))
    return y


def _padded(
    x: Tensor, pads: Sequence[Size], axes: Sequence[int], mode: str, fill: Operand
) -> Tensor:
    count = len(axes)
    require(len(pads) == 2 * count, f"{count} axes need {2 * count} pads, not {len(pads)}")
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for index, axis in enumerate(normal_axes(axes, x.rank)):
        before[axis], after[axis] = pads[index], pads[count + index]
    if mode == "constant":
        return pad_or_crop(x, before, after, fill)
    x = _cropped(x, before, after)
    for axis in range(x.rank):
        low, high = larger(before[axis], 0), larger(after[axis], 0)
        if not known(low + high == 0):
            x = _border(x, axis, low, high, mode)
    return x


def blank(dtype: DType) -> Tensor:
    """Zero, false or the empty string."""
    return constant("" if dtype is STRING else 0, dtype)


def _check_mode(mode: str, call: Call) -> None:
    handled("mode", mode, "constant", "reflect", "edge", *["wrap"] * (call.version >= 19))


def _copies_from_too_little(form: Form) -> bool:
    """The text does not say whether cropping comes first, or what nothing is padded with."""
    pads = form.either(1, "pads") or form.attributes.get("paddings", ())
    is_short = min(pads, default=0) < 0 or not form.operands[0].data.size
    return form.attributes["mode"] != "constant" and is_short


@operator("Pad", since=11, defines_specials=True, underspecified=_copies_from_too_little)
def pad_by_inputs(
    x: Carried,
    pads: Steering,
    value: Scalar | None = None,
    axes: Axes | None = None,
    *,
    mode: str,
    call: Call,
) -> Tensor:
    _check_mode(mode, call)
    unused = value is None or mode != "constant"
    fill = blank(x.dtype) if value is None or unused else only_element(value, "constant_value")
    which = range(x.rank) if axes is None else list(map(int, size_list(axes, "axes")))
    return _padded(x, size_list(pads, "pads"), which, mode, fill)


@operator("Pad", since=2, defines_specials=True, underspecified=_copies_from_too_little)
def pad_by_attributes(
    x: Carried, *, pads: Sequence[int], mode: str, value: float, call: Call
) -> Tensor:
    _check_mode(mode, call)
    return _padded(x, pads, range(x.rank), mode, convert(constant(value, FLOAT32), x.dtype))


@operator("Pad", defines_specials=True, underspecified=_copies_from_too_little)
def pad_by_paddings(
    x: Carried, *, paddings: Sequence[int], mode: str, value: float, call: Call
) -> Tensor:
    return pad_by_attributes(x, pads=paddings, mode=mode, value=value, call=call)


@operator("CenterCropPad", defines_specials=True)
def center_crop_pad(x: Carried, shape: Steering, *, axes: Sequence[int] | None = None) -> Tensor:
    which = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    require_shape(shape, "shape", len(which))
    gains = [size - x.shape[axis] for size, axis in zip(sizes_in(shape), which, strict=True)]
    before = [quotient(gain, 2) for gain in gains]
    after = [gain - low for gain, low in zip(gains, before, strict=True)]
    return _padded(x, before + after, which, "constant", blank(x.dtype))


@operator("Trilu", defines_specials=True)
def triangle(x: Tensor, k: SteeringScalar | None = None, *, upper: int) -> Tensor:
    require_least_rank(x, "the input", 2)
    diagonal = iota(x.shape[-1]) - unsqueeze(iota(x.shape[-2]), 1)
    edge = 0 if k is None else scalar(k, "k")
    return select(diagonal >= edge if upper else diagonal <= edge, x, blank(x.dtype))
