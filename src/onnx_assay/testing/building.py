"""Making a model in a test, a node at a time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, TypeProto, helper, numpy_helper

from onnx_assay import models
from onnx_assay.core.dtypes import STRING, Data, DType, dtype_of
from onnx_assay.core.errors import ModelError, OptionError
from onnx_assay.models.graphs import find_schema

DEFAULT_OPSET = 23
Function: TypeAlias = FunctionProto | str


@dataclass(frozen=True)
class Input:
    """An input that has no data. Its values are generated."""

    type: str
    """As ONNX text or numpy spells it: `float[N,4]`, `float32[2,?]`, `seq(int64[3])`."""
    range: tuple[float, float] | None = None
    """From the first bound up to, and not including, the second."""


class Builder:
    """A value is known by its name, which each method returns."""

    def __init__(self, opset: int = DEFAULT_OPSET, opsets: Mapping[str, int] | None = None) -> None:
        """`opsets` has the versions of other domains, which are 1 unless given."""
        self._opsets = {"": opset, **(opsets or {})}
        self._graph = onnx.GraphProto(name="test")
        self._functions: list[FunctionProto] = []
        self._numbers = count()
        self.data: dict[str, Data] = {}
        self.ranges: dict[str, tuple[float, float]] = {}

    def input(self, given: Input | str | Any, *, name: str = "", data: Any = None) -> str:
        """An input from its data, or from its type. With both, the type may have symbolic sizes."""
        name = name or self._fresh("x")
        given = Input(given) if isinstance(given, str) else given
        if isinstance(given, Input):
            kind = _parse_type(given.type)
            self.ranges.update({name: given.range} if given.range else {})
        else:
            data = _array(given)
            kind = helper.make_tensor_type_proto(models.onnx_type(_dtype(data)), data.shape)
        self._graph.input.add(name=name, type=kind)
        self.data.update({} if data is None else {name: data})
        return name

    def initializer(self, data: Any, *, name: str = "") -> str:
        """Python's floats become float32, and its integers int64."""
        name = name or self._fresh("w")
        self._graph.initializer.append(numpy_helper.from_array(_array(data), name))
        return name

    def node(self, operator: str, /, *inputs: Any, **attributes: Any) -> str:
        """A node with one output. See `node_with_outputs`."""
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(
        self, outputs: int | Sequence[str], operator: str, /, *inputs: Any, **attributes: Any
    ) -> list[str]:
        """`operator` may have a domain before it, as in `com.microsoft.Gelu`.

        An input is a value's name, None for one that is left out, or data for an initializer. An
        attribute may be an array, or a builder from `subgraph`. `outputs` is a number, or names
        with "" for one that is left out.
        """
        domain, _, op_type = operator.rpartition(".")
        version = self._opsets.setdefault(domain, 3 if domain == "ai.onnx.ml" else 1)
        if isinstance(outputs, int):
            outputs = [self._fresh(op_type.lower()) for _ in range(outputs)]
        names = [x or "" if isinstance(x, str | None) else self.initializer(x) for x in inputs]
        node = helper.make_node(op_type, names, outputs, domain=domain)
        schema = find_schema(op_type, domain, version)
        for name, value in attributes.items():
            declared = schema.attributes.get(name) if schema else None
            if value is not None:
                node.attribute.append(_attribute(name, value, declared))
        self._graph.node.append(node)
        return list(outputs)

    def output(self, *values: str, type: str | None = None) -> "Builder":
        """Their types are inferred unless given. Returns the builder."""
        for value in values:
            self._graph.output.add(name=value, type=_parse_type(type) if type else None)
        return self

    def subgraph(self) -> "Builder":
        """A builder for a graph attribute. Its nodes may read the values of this one."""
        inner = Builder()
        inner._opsets, inner._numbers = self._opsets, self._numbers
        inner._functions = self._functions
        return inner

    def function(self, function: Function) -> str:
        """Add a FunctionProto or its text, whose header is optional. Returns it as an operator."""
        proto = parse_function(function)
        self._functions.append(proto)
        return f"{proto.domain}.{proto.name}"

    def build(self) -> ModelProto:
        """The model alone. An assertion that is given the builder also uses its data and ranges."""
        proto = ModelProto(graph=self._graph, functions=self._functions)
        used = {node.domain: 1 for function in proto.functions for node in function.node}
        imports = [helper.make_opsetid(*pair) for pair in (used | self._opsets).items()]
        proto.opset_import.extend(imports)
        proto.ir_version = least_ir_version(proto)
        for function in proto.functions:
            function.opset_import.extend(() if function.opset_import else imports)
        models.load(proto)  # ONNX's inference does not survive every invalid model.
        inferred = onnx.shape_inference.infer_shapes(proto).graph
        for output, found in zip(proto.graph.output, inferred.output, strict=True):
            if not output.type.WhichOneof("value") and found.type.WhichOneof("value"):
                output.type.CopyFrom(found.type)
                for size in output.type.tensor_type.shape.dim:
                    if size.dim_param.startswith("unk__"):
                        size.Clear()
        return proto

    def _fresh(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"


def least_ir_version(proto: ModelProto) -> int:
    needed = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    return max(needed, 10)  # The first that has overloads.


def parse_function(function: Function, domain: str = "local") -> FunctionProto:
    """A copy. Text that names no domain is given this one."""
    if isinstance(function, FunctionProto):
        return FunctionProto.FromString(function.SerializeToString())
    try:
        proto = onnx.parser.parse_function(function)
    except (onnx.parser.ParseError, TypeError) as error:
        raise ModelError(f"the function's text does not parse: {error}") from None
    proto.domain = proto.domain if proto.HasField("domain") else domain
    return proto


def _parse_type(text: str) -> TypeProto:
    spelled = re.sub(r"\bfloat64\b", "double", re.sub(r"\bfloat32\b", "float", text))
    try:
        (value,) = onnx.parser.parse_graph(f"g ({spelled} x) => () {{}}").input
    except (onnx.parser.ParseError, ValueError):
        raise OptionError(f"{text!r} is not a type, such as float[N,4] or int64[2].") from None
    return value.type


def _array(data: Any) -> Data:
    array = np.asarray(data)
    if array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
        return array.astype(np.float32)
    return array.astype(object) if array.dtype.kind in "US" else array


def _dtype(data: Data) -> DType:
    return STRING if data.dtype == object else dtype_of(data.dtype)


def _attribute(name: str, value: Any, declared: Any) -> AttributeProto:
    """The schema says whether `1` is a float, and what an empty list holds."""
    kind: Any = int(declared.type) if declared else None
    if isinstance(value, Builder):
        value = value._graph
    elif kind == AttributeProto.FLOAT and isinstance(value, int):
        value = float(value)
    elif isinstance(value, np.ndarray):
        is_tensor = kind in (None, AttributeProto.TENSOR)
        value = numpy_helper.from_array(_array(value)) if is_tensor else value.tolist()
    try:
        return helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError) as error:
        raise OptionError(f"the attribute {name!r} cannot be {value!r}: {error}") from None
