"""Noticing that the second model of a pair was made less precise on purpose."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from onnx_assay.core.dtypes import DType, dtype_of
from onnx_assay.core.tensor import Array
from onnx_assay.models import Model, element_type
from onnx_assay.operators import Plan


def narrower_type(before: Plan, after: Plan) -> DType | None:
    """A float type that only the second model has, and that is coarser than any in the first."""
    old, new = _float_types(before), _float_types(after)
    coarsest = max((dtype.roundoff for dtype in old), default=1.0)
    narrower = [dtype for dtype in new if dtype.roundoff > coarsest]
    return max(narrower, key=lambda dtype: dtype.roundoff, default=None)


def is_newly_quantised(before: Plan, after: Plan) -> bool:
    return _is_quantised(after) and not _is_quantised(before)


def _is_quantised(plan: Plan) -> bool:
    return any(step.declared and step.declared.quantised for step in plan.all_steps())


def _float_types(plan: Plan) -> set[DType]:
    steps = list(plan.all_steps())
    plans = [plan, *(body for step in steps for body in step.bodies.values())]
    codes = {value.type.tensor_type.elem_type for value in (*plan.graph.input, *plan.graph.output)}
    codes |= {getattr(t, "data_type", 0) for each in plans for t in each.initializers.values()}
    codes |= {step.attributes.get("to", 0) for step in steps if step.node.op_type == "Cast"}
    types = {element_type(code) for code in codes if code and isinstance(code, int)}
    types |= {x.dtype for step in steps for x in step.attributes.values() if isinstance(x, Array)}
    return {dtype for dtype in types if dtype.is_continuous}


def retyped_like(after: Model, before: Model) -> Model:
    """The second model as if its float inputs and outputs had kept their types."""
    graph = before.proto.graph
    old = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    proto = ModelProto()
    proto.CopyFrom(after.proto)
    for value in (*proto.graph.input, *proto.graph.output):
        codes = old.get(value.name), value.type.tensor_type.elem_type
        if all(code and element_type(code).is_continuous for code in codes):
            value.type.tensor_type.elem_type = old[value.name]
    return after.with_proto(proto)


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
