"""One set of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import dtype_of
from onnx_assay.models import element_type
from onnx_assay.operators import Plan

_ORDINARY = 16.0


@dataclass(frozen=True)
class Trial:
    inputs: Mapping[str, Any]
    label: str = "the given inputs"
    harsh: bool = False
    """Its values were made far larger than real ones are likely to be."""
    step: int | None = None
    """Its place in an episode, counted from 0."""
    sizes: Mapping[str, int | None] = field(default_factory=dict, compare=False, repr=False)
    """As in `Probe`, if the trial was probed."""


def largest_float(inputs: Mapping[str, Any]) -> float:
    arrays = (x for x in inputs.values() if isinstance(x, np.ndarray) and x.size)
    floats = [x.astype(np.float64) for x in arrays if dtype_of(x.dtype).is_float]
    return max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in floats), default=0)


def is_harsh(inputs: Mapping[str, Any]) -> bool:
    return largest_float(inputs) > _ORDINARY


def fitted(inputs: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """Those of the inputs that this model has, with floats in the types that it declares."""
    result = {}
    for declared in plan.graph.input:
        if declared.name in inputs:
            value, code = inputs[declared.name], declared.type.tensor_type.elem_type
            if code and isinstance(value, np.ndarray) and dtype_of(value.dtype).is_continuous:
                with np.errstate(over="ignore"):
                    value = value.astype(element_type(code).numpy, copy=False)
            result[declared.name] = value
    return result
