"""Forms that a rule accepts because real models use them, and that the text does not promise.

A tool that refuses one, or reads it otherwise, has no defect. So the generator stays out of them,
and so does the shrinking of a finding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import feeds_of
from onnx_assay.models import Model
from onnx_assay.operators import Scope, Step, Walk, plan_of
from onnx_assay.operators.forms import Form
from onnx_assay.operators.meanings import NEGATIVES_CAME, Meaning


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
        if not all(low <= item < high for item in x.data.ravel().tolist()):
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
    plan, walk = plan_of(model), _Looking(Reading())
    walk.run(plan, feeds_of(plan, inputs))
    return walk.found


class _Looking(Walk):
    found = False

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = super().apply(step, arguments, scope)
        self.found = self.found or is_underspecified(step, arguments)
        return results
