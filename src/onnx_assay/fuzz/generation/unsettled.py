"""Forms that a rule accepts because real models use them, and that the text does not promise.

A tool that refuses one, or reads it otherwise, has no defect. So the generator stays out of them,
and so does the shrinking of a finding.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx_assay.core.dtypes import FLOAT32, FLOAT64
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.models import Model
from onnx_assay.operators import Scope, Step, Walk, plan_of
from onnx_assay.oracle.exact import feeds_of

_Operands: TypeAlias = Mapping[int, Array]
_Test: TypeAlias = Callable[[Step, _Operands], bool]

# The text asks for rank 0 here, and exporters often give rank 1.
_SCALARS = {
    **dict.fromkeys(("Clip", "DFT", "Dropout"), (1, 2)),
    **dict.fromkeys(("CumProd", "CumSum", "SequenceAt", "SequenceErase", "Trilu"), (1,)),
    **dict.fromkeys(("Pad", "SequenceInsert"), (2,)),
    "Range": (0, 1, 2),
}
_NEGATIVES_CAME = 11
_TESTS: list[tuple[tuple[str, ...], _Test]] = []


def _form_of(*prefixes: str) -> Callable[[_Test], _Test]:
    """Declare a test for the operators whose names start so."""

    def declare(test: _Test) -> _Test:
        _TESTS.append((prefixes, test))
        return test

    return declare


def is_unsettled(step: Step, operands: Sequence[Value | None]) -> bool:
    """For a node that its rule accepts."""
    arrays = {place: x for place, x in enumerate(operands) if isinstance(x, Array)}
    operator = step.node.op_type
    return any(operator.startswith(names) and test(step, arrays) for names, test in _TESTS)


def has_unsettled_form(model: Model, inputs: Mapping[str, Any]) -> bool:
    plan, walk = plan_of(model), _Looking(Reading())
    walk.run(plan, feeds_of(plan, inputs))
    return walk.found


class _Looking(Walk):
    found = False

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = super().apply(step, arguments, scope)
        self.found = self.found or is_unsettled(step, arguments)
        return results


@_form_of(*_SCALARS)
def vector_for_a_scalar(step: Step, operands: _Operands) -> bool:
    places = _SCALARS.get(step.node.op_type, ())
    return any(operands[place].rank for place in places if place in operands)


@_form_of("Reduce", "Squeeze", "Unsqueeze", "Slice")
def axes_that_are_no_list(step: Step, operands: _Operands) -> bool:
    return any(x.rank != 1 for place, x in operands.items() if place)


@_form_of("Reduce")
def axis_named_twice(step: Step, operands: _Operands) -> bool:
    axes = operands[1].data.ravel().tolist() if 1 in operands else step.attributes.get("axes") or ()
    return len({axis % max(operands[0].rank, 1) for axis in axes}) < len(axes)


@_form_of("")
def negative_axis_in_an_old_opset(step: Step, operands: _Operands) -> bool:
    return step.opset < _NEGATIVES_CAME and any(
        min(attribute.ints, default=attribute.i) < 0
        for attribute in step.node.attribute
        if attribute.name in ("axis", "axes")
    )


@_form_of("Gather", "Scatter", "OneHot", "Slice")
def negative_position_in_an_old_opset(step: Step, operands: _Operands) -> bool:
    positions = operands.get({"OneHot": 0, "Slice": 3}.get(step.node.op_type, 1))
    negative = positions is not None and bool((positions.data < 0).any())
    return negative and step.opset < _NEGATIVES_CAME


@_form_of("Clip")
def crossed_bounds_in_an_old_opset(step: Step, operands: _Operands) -> bool:
    low, high = (
        operands[place].data.item() if place in operands else step.attributes.get(name)
        for place, name in ((1, "min"), (2, "max"))
    )
    return step.opset < 13 and low is not None and high is not None and low > high


@_form_of("Dropout")
def unused_ratio_out_of_range(step: Step, operands: _Operands) -> bool:
    ratio = operands[1].data.item() if 1 in operands else step.attributes.get("ratio", 0)
    return not 0 <= ratio < 1


@_form_of("Conv", "QLinearConv", "MaxPool", "AveragePool", "LpPool")
def same_padding_that_would_be_negative(step: Step, operands: _Operands) -> bool:
    """The text's formula crops there, and every framework pads by 0."""
    operator, attributes = step.node.op_type, step.attributes
    if not attributes.get("auto_pad", "").startswith("SAME"):
        return False
    if operator == "ConvTranspose" and step.opset < 11:
        return True  # Its text swaps the two sides, and no runtime follows it.
    weights = 3 if operator == "QLinearConv" else 1
    kernel = attributes.get("kernel_shape") or operands[weights].data.shape[2:]
    strides, dilations = (attributes.get(x) or [1] * len(kernel) for x in ("strides", "dilations"))
    sizes = operands[0].data.shape[2:]
    return any(
        (extent - 1) * dilation < (stride - 1 if operator == "ConvTranspose" else (n - 1) % stride)
        for n, extent, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    )


@_form_of("Pad")
def copying_from_too_little(step: Step, operands: _Operands) -> bool:
    """The text does not say whether cropping comes first, or what nothing is padded with."""
    mode, x = step.attributes.get("mode"), operands[0].data
    pads = operands[1].data.tolist() if 1 in operands else step.attributes["pads"]
    return mode != "constant" and (min(pads, default=0) < 0 or not x.size)


@_form_of("ConvInteger", "MatMulInteger", "QLinear")
def scale_or_zero_point_of_a_higher_rank(step: Step, operands: _Operands) -> bool:
    factors = (0, 3) if step.node.op_type.startswith("QLinear") else (0, 1)
    return any(x.rank > 1 for place, x in operands.items() if place not in factors)


@_form_of("QuantizeLinear", "DequantizeLinear", "QLinear", "DynamicQuantizeLinear")
def scale_that_is_not_positive(step: Step, operands: _Operands) -> bool:
    if step.node.op_type == "DynamicQuantizeLinear":
        return not operands[0].data.any()
    return any(x.dtype.is_float and (x.data <= 0).any() for place, x in operands.items() if place)


@_form_of("Attention", "GeGLU", "Gelu", "HardSwish")
def doubles_with_float32_constants(step: Step, operands: _Operands) -> bool:
    """The formula has exact constants, and the standard's function body rounds them."""
    return operands[0].dtype is FLOAT64


@_form_of("LeakyRelu", "HardSigmoid", "Selu", "LRN", "InstanceNorm", "MeanVariance")
def doubles_with_a_decimal_default(step: Step, operands: _Operands) -> bool:
    """A default such as 0.01 may be read as a float32, or as it is written."""
    given = {attribute.name for attribute in step.node.attribute}
    defaults = [value for name, value in step.attributes.items() if name not in given]
    rounded = any(isinstance(value, float) and value * 256 % 1 for value in defaults)
    return rounded and operands[0].dtype is FLOAT64


@_form_of("Resize", "Upsample")
def resampling_before_it_had_coordinates(step: Step, operands: _Operands) -> bool:
    """Before opset 11 the text gives the result's size, and not where its samples lie."""
    if step.opset >= 11:
        return False
    scales = operands[1].data.tolist() if 1 in operands else step.attributes["scales"]
    return step.attributes.get("mode") != "nearest" or any(scale % 1 for scale in scales)


@_form_of("Pow")
def negative_power_of_an_integer(step: Step, operands: _Operands) -> bool:
    return operands[0].dtype.is_integer and bool((operands[1].data < 0).any())


@_form_of("RNN", "GRU", "LSTM")
def padded_steps_or_clipped_cell(step: Step, operands: _Operands) -> bool:
    """The text says neither what Y holds past a sequence's end, nor if `clip` bounds the cell."""
    steps = operands[0].data.shape[step.attributes.get("layout", 0)]
    padded = 4 in operands and (operands[4].data < steps).any()
    return padded or (step.node.op_type == "LSTM" and step.attributes.get("clip") is not None)


@_form_of("ImageDecoder", "MelWeightMatrix")
def operands_that_mean_nothing(step: Step, operands: _Operands) -> bool:
    return True


@_form_of("MeanVarianceNormalization")
def form_that_fails_the_checker(step: Step, operands: _Operands) -> bool:
    """ONNX infers its type from its function body, which needs float32 and explicit axes."""
    has_axes = any(attribute.name == "axes" for attribute in step.node.attribute)
    return operands[0].dtype is not FLOAT32 or not has_axes
