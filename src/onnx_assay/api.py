"""The public functions that need no subject."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from onnx_assay import models, proof
from onnx_assay.evaluation import exact_outputs
from onnx_assay.models import Source
from onnx_assay.operators import plan_of


def evaluate(model: Source, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The right outputs by name, computed in float64 and given in their declared types."""
    loaded = models.load(model)
    return exact_outputs(plan_of(loaded), models.conform_inputs(inputs, loaded))


def inline(model: Source) -> onnx.ModelProto:
    """A copy of the model with every call of a local function replaced by its body."""
    return models.standalone(models.load(model)).whole()


def lower(model: Source, *, level: int = 0, disable: Iterable[str] = ()) -> proof.Program:
    """The model as a program of primitives, rewritten by the passes up to `level`."""
    return proof.lower(models.load(model), level=level, disable=tuple(disable))
