"""The exact reading of a whole model."""

from collections.abc import Mapping
from typing import Any

from onnx_assay.core.errors import InputError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Value
from onnx_assay.operators import Plan, Walk, from_value, to_value


def feeds_of(plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Value]:
    """A plan's inputs as the rules take them. One that has a default may be left out."""
    feeds = {}
    for declared in plan.graph.input:
        if declared.name in inputs:
            feeds[declared.name] = to_value(inputs[declared.name], declared.type)
        elif declared.name not in plan.initializers:
            if not declared.type.HasField("optional_type"):
                raise InputError(f"no value was given for the input {declared.name!r}.")
            feeds[declared.name] = to_value(None, declared.type)
    return feeds


def exact_outputs(plan: Plan, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The plan's outputs by name, computed in float64 and given in their declared types."""
    outputs = Walk(Reading()).run(plan, feeds_of(plan, inputs))
    return {name: from_value(value) for name, value in outputs.items()}
