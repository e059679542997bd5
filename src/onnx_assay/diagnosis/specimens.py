"""A model with its inputs, and cutting it at the values that these give."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, numpy_helper

from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import Trial
from onnx_assay.models import Model, subgraphs
from onnx_assay.models.cutting import assemble, inferred_types, reads_of, type_of
from onnx_assay.operators import plan_of
from onnx_assay.operators.plan import is_random

_SMALL = 32  # Nodes, up to which all values are computed at once.
_MOST_FOLDED = 2**28  # Bytes of computed constants, which a cut holds in memory.


class NoCut(Exception):
    """A value that the cut needs is not known, or its type cannot be declared."""


@dataclass(frozen=True, eq=False)
class Specimen:
    model: Model
    inputs: Mapping[str, Any]
    _values: dict[str, Any] = field(default_factory=dict)

    @property
    def graph(self) -> GraphProto:
        return self.model.proto.graph

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.inputs)

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """Those of the main graph that compute something. Constants go with their readers."""
        return [node for node in self.graph.node if node.op_type != "Constant"]

    @cached_property
    def is_static(self) -> bool:
        dims = (dim for value in self.graph.input for dim in value.type.tensor_type.shape.dim)
        return all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)

    @cached_property
    def fits(self) -> bool:
        """Whether the inputs have their declared sizes, and axes of one name have one size."""
        named: dict[str, int] = {}
        return all(
            size == named.setdefault(dim.dim_param, size)
            if dim.dim_param
            else size == dim.dim_value or dim.dim_value < 0 or not dim.HasField("dim_value")
            for value in self.graph.input
            if isinstance(array := self.inputs.get(value.name), np.ndarray)
            for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False)
        )

    @cached_property
    def types(self) -> dict[str, TypeProto] | None:
        return inferred_types(self.model)

    def copy(self) -> ModelProto:
        proto = ModelProto()
        proto.CopyFrom(self.model.proto)
        return proto

    def changed(self, model: Model | ModelProto, more: Mapping[str, Any] = {}) -> "Specimen":
        """Another model, with those of these inputs and of `more` that it takes."""
        model = model if isinstance(model, Model) else self.model.with_proto(model)
        offered = {**self.inputs, **more}
        names = (value.name for value in model.proto.graph.input)
        return Specimen(model, {name: offered[name] for name in names if name in offered})

    def values(self, names: Collection[str]) -> dict[str, Any]:
        """The right values of nodes' outputs, in their declared types. Raises NoCut."""
        if missing := [name for name in names if name not in self._values]:
            plan = plan_of(self.model)
            wanted = list(plan.producers) if len(plan.steps) <= _SMALL else missing
            self._values.update(run_as_declared(plan.cone(wanted), self.inputs).outputs)
        if any(name not in self._values for name in names):
            raise NoCut
        return {name: self._values[name] for name in names}

    def only(
        self,
        nodes: Iterable[NodeProto],
        outputs: Sequence[str] | None = None,
        *,
        static: bool = False,
    ) -> "Specimen":
        """These nodes, fed with the values that the others gave. A constant stays a constant.

        With `static`, the new inputs have fixed sizes, and what follows from sizes is a constant.
        """
        nodes, static = list(nodes), static or self.is_static
        read = dict.fromkeys(name for node in nodes for name in reads_of(node))
        declared = {value.name: value for value in self.graph.output}
        constants = [n for n in self.graph.node if n.op_type == "Constant" and n.output[0] in read]
        made = dict.fromkeys(name for n in (*constants, *nodes) for name in n.output if name)
        if outputs is None:
            loose = [name for name in made if name in self._read and name not in read]
            outputs = [
                *(n for n in declared if n in made),
                *(n for n in loose if n not in declared),
            ]
        if not outputs:
            raise NoCut
        fed = [name for name in read if name in self._written and name not in made]
        values = self.values([*fed, *(name for name in outputs if name not in declared)])
        settled = self._settled(static)
        fixed = [name for name in fed if name in settled and isinstance(values[name], np.ndarray)]
        if sum(values[name].nbytes for name in fixed) > _MOST_FOLDED:
            raise NoCut
        model = assemble(
            self.model,
            [*constants, *nodes],
            [declared.get(name) or declare(name, values[name], sizes=False) for name in outputs],
            [self._input(name, values[name], static) for name in fed if name not in fixed],
            [numpy_helper.from_array(values[name], name) for name in fixed],
        )
        return self.changed(model, {name: values[name] for name in fed if name not in fixed})

    @cached_property
    def _read(self) -> set[str]:
        return {name for node in self.graph.node for name in reads_of(node)}

    @cached_property
    def _written(self) -> set[str]:
        return {name for node in self.graph.node for name in node.output}

    def _settled(self, static: bool) -> set[str]:
        """The values that no input's elements bear on."""
        settled = {tensor.name for tensor in self.graph.initializer} - {*self.inputs}
        for node in self.graph.node:
            measures = static and node.op_type in ("Shape", "Size")
            varies = is_random(node, self.model) or (bool(subgraphs(node)) and not node.input)
            if measures or (not varies and settled.issuperset(reads_of(node))):
                settled.update(node.output)
        return settled

    def _input(self, name: str, value: Any, static: bool) -> ValueInfoProto:
        """A size stays dynamic if ONNX's inference, and so the subject's, does not know it."""
        declared = declare(name, value, sizes=static)
        if not static:
            inferred = (self.types or {}).get(name, TypeProto()).tensor_type.shape
            if isinstance(value, np.ndarray) and len(inferred.dim) == value.ndim:
                declared.type.tensor_type.shape.CopyFrom(inferred)
        return declared


def declare(name: str, value: Any, *, sizes: bool = True) -> ValueInfoProto:
    if (kind := type_of(value, sizes=sizes)) is None:
        raise NoCut
    return ValueInfoProto(name=name, type=kind)
