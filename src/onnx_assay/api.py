"""The public functions that need no subject."""

from collections.abc import Mapping
from typing import Any

import onnx

from onnx_assay import models
from onnx_assay.operators import plan_of
from onnx_assay.oracle.exact import exact_outputs


def evaluate(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The right outputs by name, computed in float64 and given in their declared types."""
    loaded = models.load(model)
    return exact_outputs(plan_of(loaded), models.conform_inputs(inputs, loaded))


def inline(model: Any) -> onnx.ModelProto:
    """A copy of the model with every call of a local function replaced by its body."""
    return models.standalone(models.load(model)).whole()
