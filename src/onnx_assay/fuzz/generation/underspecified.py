"""Forms that a rule accepts because real models use them, and that the text does not promise.

A tool that refuses one, or reads it otherwise, has no defect. So the generator stays out of them,
and so does the shrinking of a finding.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from onnx_assay.core.primitive import Primitive, compute
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Tensor, Value
from onnx_assay.evaluation import feeds_of, open_elements
from onnx_assay.models import Model
from onnx_assay.operators import Scope, Step, Walk, plan_of
from onnx_assay.operators.forms import Form
from onnx_assay.operators.meanings import NEGATIVES_CAME, Meaning, Role


def is_underspecified(step: Step, operands: Sequence[Value | None]) -> bool:
    """For a node that its rule accepts."""
    arrays = {place: x for place, x in enumerate(operands) if isinstance(x, Array)}
    written = {attribute.name for attribute in step.node.attribute}
    own_test = step.rule.underspecified if step.rule else None
    return (
        any(_goes_past(step.meaning(place), x, step.opset) for place, x in arrays.items())
        or _has_negative_axis_too_early(step)
        or (own_test is not None and own_test(Form(step.opset, arrays, step.attributes, written)))
    )


def _goes_past(meaning: Meaning, x: Array, opset: int) -> bool:
    if meaning.ranks is not None and x.rank not in meaning.ranks:
        return True
    if meaning.bounds is not None:
        low, high = meaning.bounds
        items = abs(x.data) if meaning.signed else x.data
        if not all(low <= item < high for item in items.ravel().tolist()):
            return True
    too_early = meaning.negative_since is not None and not meaning.counts_from_end(opset)
    return too_early and bool((x.data < 0).any())


def _has_negative_axis_too_early(step: Step) -> bool:
    return step.opset < NEGATIVES_CAME and any(
        min(attribute.ints, default=attribute.i) < 0
        for attribute in step.node.attribute
        if attribute.name in ("axis", "axes")
    )


def has_underspecified_form(model: Model, inputs: Mapping[str, Any]) -> bool:
    plan, walk = plan_of(model), _Looking()
    walk.run(plan, feeds_of(plan, inputs))
    return walk.found


class _Overflowing(Reading):
    """The oracle lets constants wrap, since sizes do. Here they are held to their type too."""

    overflows = 0

    def emit(
        self, primitive: Primitive, operands: Sequence[Tensor], parameters: Mapping[str, Any]
    ) -> Tensor:
        arrays = cast("Sequence[Array]", operands)
        y = compute(primitive, arrays, parameters)
        if y.dtype.is_integer and (primitive.overflows or primitive.elementwise):
            varying = Array.of(y.data)
            self.overflows += open_elements(primitive, arrays, parameters, varying) is not None
        return y


class _Looking(Walk):
    def __init__(self) -> None:
        self._counting, self.found = _Overflowing(), False
        super().__init__(self._counting)

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        before = self._counting.overflows
        results = super().apply(step, arguments, scope)
        if all(meaning.role is Role.DATA for _, meaning in step.operands()):
            self.found = self.found or self._counting.overflows > before
        self.found = self.found or is_underspecified(step, arguments)
        return results
