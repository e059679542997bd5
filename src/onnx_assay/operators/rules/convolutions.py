"""Convolutions, and where their windows lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnx_assay.core.primitives import (
    Question,
    convolve,
    convolve_transposed,
    require,
    second_answer,
)
from onnx_assay.core.sizes import (
    Shape,
    Size,
    ceil_quotient,
    every,
    larger,
    negated,
    product,
    same_shape,
    shape_text,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import Form
from onnx_assay.operators.operands import along, handled, require_shape
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.products import biased
from onnx_assay.operators.rules.slicing import pad_or_crop

Integers: TypeAlias = Sequence[int] | None

_ODD_PADDING = Question(
    "which side ConvTranspose gives an odd padding before opset 11",
    "the side that opset 11 names",
    "the other, as the old formula has it",
)


@dataclass(frozen=True)
class Window:
    """How a kernel moves over the spatial axes."""

    kernel: Shape
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Size]
    after: Sequence[Size]

    @property
    def spans(self) -> list[Size]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]


def per_axis(given: Integers, count: int, name: str, least: int) -> Sequence[int]:
    """A list attribute, whose least value is also its default."""
    values = given or (least,) * count
    require(
        len(values) == count and all(value >= least for value in values),
        lambda: f"{name} must hold {count} numbers of at least {least}, and is {list(values)}",
    )
    return values


def _halves(totals: Sequence[Size], auto_pad: str) -> tuple[list[Size], list[Size]]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def window_over(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Integers = None,
    strides: Integers = None,
    dilations: Integers = None,
) -> Window:
    handled("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    count = len(sizes)
    require(count > 0, "the input needs a batch axis, a channel axis and a spatial axis")
    require(
        len(kernel) == count and every(size > 0 for size in kernel),
        lambda: f"the kernel must have {count} positive sizes, and is {shape_text(kernel)}",
    )
    strides = per_axis(strides, count, "strides", 1)
    dilations = per_axis(dilations, count, "dilations", 1)
    pads = per_axis(pads, 2 * count, "pads", 0)
    require(auto_pad in ("NOTSET", "") or not any(pads), "pads cannot be used with auto_pad")
    window = Window(tuple(kernel), strides, dilations, pads[:count], pads[count:])
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        larger((ceil_quotient(size, stride) - 1) * stride + span - size, 0)
        for size, stride, span in zip(sizes, strides, window.spans, strict=True)
    ]
    return Window(window.kernel, strides, dilations, *_halves(totals, auto_pad))


def _require_one_padding(auto_pad: str, pads: Integers) -> None:
    """Zeros too, which runtimes refuse here and accept on a pooling."""
    require(auto_pad in ("NOTSET", "") or pads is None, "pads cannot be used with auto_pad")


def kernel_of(w: Tensor, kernel_shape: Integers) -> Shape:
    if kernel_shape:
        require(
            same_shape(w.shape[2:], kernel_shape),
            lambda: f"kernel_shape {list(kernel_shape)} does not match the weights {w}",
        )
    return w.shape[2:]


def with_channel_bias(y: Tensor, bias: Tensor | None, terms: Size) -> Tensor:
    if bias is None:
        return y
    require_shape(bias, "the bias", y.shape[1])
    return biased(y, along(bias, 1, y.rank), terms)


def _spans(form: Form, weights: int) -> list[tuple[int, int]]:
    """The kernel's span and stride on each spatial axis."""
    kernel = form.attributes.get("kernel_shape") or form.operands[weights].data.shape[2:]
    strides, gaps = (form.attributes.get(x) or [1] * len(kernel) for x in ("strides", "dilations"))
    return [((n - 1) * gap + 1, s) for n, gap, s in zip(kernel, gaps, strides, strict=True)]


def same_padding_is_negative(form: Form, weights: int = 1) -> bool:
    """The text's formula crops there, and every framework pads by 0."""
    axes = zip(form.operands[0].data.shape[2:], _spans(form, weights), strict=True)
    return form.attributes.get("auto_pad", "").startswith("SAME") and any(
        span <= (size - 1) % stride for size, (span, stride) in axes
    )


def _same_padding_is_unclear(form: Form) -> bool:
    """It would be negative, or the text is that of opset 1, which swaps the two sides."""
    return form.attributes["auto_pad"].startswith("SAME") and (
        form.opset < 11 or any(span < stride for span, stride in _spans(form, 1))
    )


@operator("Conv", underspecified=same_padding_is_negative)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Integers = None,
    auto_pad: str = "NOTSET",
    pads: Integers = None,
    strides: Integers = None,
    dilations: Integers = None,
) -> Tensor:
    _require_one_padding(auto_pad, pads)
    kernel = kernel_of(w, kernel_shape)
    window = window_over(
        x.shape[2:], kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    y = convolve(
        x,
        w,
        strides=window.strides,
        dilations=window.dilations,
        before=window.before,
        after=window.after,
        groups=group,
    )
    return with_channel_bias(y, bias, product(w.shape[1:]))


@operator("ConvTranspose", underspecified=_same_padding_is_unclear)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Integers = None,
    pads: Integers = None,
    strides: Integers = None,
    dilations: Integers = None,
    output_padding: Integers = None,
    output_shape: Integers = None,
    call: Call,
) -> Tensor:
    _require_one_padding(auto_pad, pads)
    sizes, kernel = x.shape[2:], kernel_of(w, kernel_shape)
    window = window_over(
        sizes, kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    extra = per_axis(output_padding, len(sizes), "output_padding", 0)
    require(
        all(map(lambda *each: each[0] < max(each[1:]), extra, window.strides, window.dilations)),
        f"output_padding {list(extra)} must be less than the strides or the dilations",
    )
    require(every(size > 0 for size in sizes), lambda: f"the input {x} has an empty spatial axis")
    y = convolve_transposed(x, w, strides=window.strides, dilations=window.dilations, groups=group)
    before, after = window.before, window.after
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Sequence[Size] = [a * b for a, b in zip(sizes, window.strides, strict=True)]
        if output_shape:
            # Old exporters also list the batch and the channels.
            spatial = output_shape[2:] if len(output_shape) == x.rank else output_shape
            wanted = per_axis(spatial, len(sizes), "output_shape", 1)
            # Pads are never negative, so only what output_padding could add lies past the kernel.
            slack = map(max, window.strides, window.dilations)
            require(
                every(a < b + c for a, b, c in zip(wanted, y.shape[2:], slack, strict=True)),
                lambda: f"output_shape {list(spatial)} is too far past {shape_text(y.shape[2:])}",
            )
        totals = [a + b - c for a, b, c in zip(y.shape[2:], extra, wanted, strict=True)]
        halves = _halves([larger(total, 0) for total in totals], auto_pad)
        uneven = negated(same_shape(*halves))
        before = halves[call.version < 11 and second_answer(_ODD_PADDING, uneven)]
        after = [total - low for total, low in zip(totals, before, strict=True)]
    gains = [more - high for more, high in zip(extra, after, strict=True)]
    y = pad_or_crop(y, [0, 0, *(-low for low in before)], [0, 0, *gains])
    require(every(size > 0 for size in y.shape[2:]), "the pads leave no output")
    return with_channel_bias(y, bias, w.shape[0] // group)
