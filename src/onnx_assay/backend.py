"""The oracle behind `onnx.backend`'s interface, so that ONNX's own test runner can drive it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from onnx_assay import models
from onnx_assay.core.errors import InputError, OptionError
from onnx_assay.evaluation import exact_outputs
from onnx_assay.models.conforming import required_inputs
from onnx_assay.operators import plan_of
from onnx_assay.operators.plan import NEWEST_OPSETS

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """A model that is validated and planned once, and can be run many times."""

    def __init__(self, model: Any) -> None:
        self._model = models.load(model)
        self._plan = plan_of(self._model)
        self._outputs = namedtupledict("Outputs", self._plan.outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Take inputs by name or in order. The outputs can be read by position or by name."""
        if not isinstance(inputs, Mapping):
            values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            names = self._plan.inputs
            needed = names if len(values) == len(names) else required_inputs(self._model)
            if len(values) != len(needed):
                raise InputError(
                    f"the model has {len(needed)} inputs, and {len(values)} were given."
                )
            inputs = dict(zip(needed, values, strict=True))
        outputs = exact_outputs(self._plan, models.conform_inputs(inputs, self._model))
        return self._outputs(*(outputs[name] for name in self._plan.outputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    """Whether every node has a rule."""
    steps = plan_of(models.load(model)).all_steps()
    return supports_device(device) and all(step.rule for step in steps)


def prepare(model: Any, device: str = "CPU", **_: Any) -> PreparedModel:
    if not supports_device(device):
        raise OptionError(f"the oracle runs on the device CPU only, and {device!r} was asked for.")
    return PreparedModel(model)


def run_model(model: Any, inputs: Any, device: str = "CPU", **_: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **_: Any,
) -> tuple[Any, ...]:
    """Run one node on a tensor for each input that it names, by default in the newest opset."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise InputError(f"the node has {len(names)} inputs, and {len(inputs)} were given.")
    feeds = dict(zip(names, map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {**NEWEST_OPSETS, node.domain: opset_version or NEWEST_OPSETS.get(node.domain, 1)}
    model = helper.make_model(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    return run_model(model, feeds, device)
