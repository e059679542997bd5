"""How far rounding may move each element of the outputs, for a script that has no oracle."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array, Maybe, Table, TensorList, Value
from onnx_assay.diagnosis.diagnosing import Example
from onnx_assay.evaluation import UNKNOWN, TolerantWalk, feeds_of
from onnx_assay.operators import from_value, plan_of
from onnx_assay.oracle import NoisyReading, Tolerance
from onnx_assay.oracle.policy import SEQUENTIAL_SUMS
from onnx_assay.oracle.scoring import allowed_errors


def outputs_and_allowances(example: Example) -> tuple[Mapping[str, Any], list[Data]]:
    """The right outputs, and an array for each tensor in them. Infinity allows any value."""
    if example.inputs is None:
        return {}, []
    plan, tolerance = plan_of(example.model), example.tolerance
    walk = TolerantWalk(NoisyReading(SEQUENTIAL_SUMS, tolerance))
    values = walk.run(plan, feeds_of(plan, example.inputs))
    known = {name: value for name, value in values.items() if value is not UNKNOWN}
    allowances = [_allowance(x, tolerance) for value in known.values() for x in _tensors(value)]
    return {name: from_value(value) for name, value in known.items()}, allowances


def _tensors(value: Value | None) -> Iterator[Array]:
    if isinstance(value, Maybe):
        yield from _tensors(value.content)
    elif isinstance(value, TensorList):
        yield from (tensor for item in value.items for tensor in _tensors(item))
    elif value is not None:
        yield cast(Array, value.values if isinstance(value, Table) else value)


def _allowance(tensor: Array, tolerance: Tolerance) -> Data:
    allowed = allowed_errors(tensor, SEQUENTIAL_SUMS, tolerance)
    # The script asks for less than this, so that 0 tells apart integers that are one float.
    return np.where(allowed > 0, np.nextafter(allowed, np.inf), 0)
