"""Making an inlined model an ordinary one, with a single version of each domain.

ONNX's version converter is a subject, with known defects, so it is not used. Only changes whose
effect is plain are made, and anything else is refused.
"""

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, defs, helper, numpy_helper

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import ModelError
from onnx_assay.models.graphs import (
    OPSET_KEY,
    ORIGIN_KEY,
    all_nodes,
    find_schema,
    node_label,
    normal_domain,
    subgraphs,
)
from onnx_assay.models.inlining import Names, inline_functions
from onnx_assay.models.model import Model, node_opset
from onnx_assay.models.signatures import check_types

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
# The versions at which an operator's meaning changed in a way that its signature does not show.
_BREAKS = {
    **dict.fromkeys(_SOFTMAXES, (13,)),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), (22,)),
    "BatchNormalization": (7, 9, 14),
    "ConvTranspose": (11,),
    "DFT": (20,),
    "Dropout": (7, 10),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "LabelEncoder": (2,),
    "PRelu": (7,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
}


class _NoEquivalent(Exception):
    pass


def standalone(model: Model) -> Model:
    """The model with its functions inlined, as one that any tool reads with the same meaning."""
    inlined = inline_functions(model)
    if inlined is model:
        return model
    proto = ModelProto()
    proto.CopyFrom(inlined.proto)
    result = model.with_proto(proto)
    try:
        _convert_graph(proto.graph, result, Names.outside(proto.graph))
        for node in all_nodes(proto.graph):
            _forget(node, OPSET_KEY)
        check_types(result)
    except ModelError as error:
        raise ModelError(
            f"{model.label} cannot be inlined with its meaning kept: {error} "
            "Give the function and the model the same opset."
        ) from None
    for node in all_nodes(proto.graph):
        _forget(node, ORIGIN_KEY)
    return result


def _forget(node: NodeProto, key: str) -> None:
    for index, entry in enumerate(node.metadata_props):
        if entry.key == key:
            del node.metadata_props[index]
            return


def _convert_graph(graph: GraphProto, model: Model, fresh: Names) -> None:
    nodes: list[NodeProto] = []
    constants: dict[str, NodeProto] = {}
    for node in graph.node:
        for inner in subgraphs(node):
            _convert_graph(inner, model, fresh)
        own, target = node_opset(node, model) or 0, model.opsets[normal_domain(node.domain)]
        try:
            nodes += [node] if own == target else _convert(node, own, model, constants, fresh)
        except _NoEquivalent:
            raise ModelError(
                f"{node_label(node)} is of opset {own}, and has no plain equivalent in {target}."
            ) from None
        if node.op_type == "Constant":
            constants[node.output[0]] = node
    if len(nodes) != len(graph.node):
        del graph.node[:]
        graph.node.extend(nodes)


def _convert(
    node: NodeProto, own: int, model: Model, constants: dict[str, NodeProto], fresh: Names
) -> list[NodeProto]:
    domain = normal_domain(node.domain)
    target = model.opsets[domain]
    old, new = (find_schema(node.op_type, domain, version) for version in (own, target))
    if old is None or new is None:
        raise _NoEquivalent
    if old.since_version == new.since_version:
        return [node]
    low, high = sorted((own, target))
    if any(low < version <= high for version in _BREAKS.get(node.op_type, ())):
        if node.op_type in _SOFTMAXES:
            return _convert_softmax(node, own, target, fresh)
        if "Pool" not in node.op_type or _attribute(node, "ceil_mode", 0):
            raise _NoEquivalent
    if node.op_type == "Constant" and node.attribute[0].name not in new.attributes:
        value = numpy_helper.from_array(_constant_value(node, model))
        node.attribute[0].CopyFrom(helper.make_attribute("value", value))
        return [node]
    return _match_signature(node, old, new, model, constants, fresh)


def _convert_softmax(node: NodeProto, own: int, target: int, fresh: Names) -> list[NodeProto]:
    """Before opset 13 these work on all the axes from `axis` on, and since then on that one."""
    axis = _attribute(node, "axis", 1 if own < 13 else -1)
    del node.attribute[:]
    node.attribute.append(helper.make_attribute("axis", -1))
    if axis == -1 and target >= 11:
        return [node]
    if own >= 13:
        raise _NoEquivalent
    source, result = node.input[0], node.output[0]
    shape, rows, shares = (fresh(f"{result}_{part}") for part in ("shape", "rows", "shares"))
    node.input[0], node.output[0] = rows, shares
    zeros = {"allowzero": 1} if target >= 14 else {}
    return [
        helper.make_node("Shape", [source], [shape]),
        helper.make_node("Flatten", [source], [rows], axis=axis),
        node,
        helper.make_node("Reshape", [shares, shape], [result], None, None, None, None, **zeros),
    ]


def _match_signature(
    node: NodeProto,
    old: defs.OpSchema,
    new: defs.OpSchema,
    model: Model,
    constants: dict[str, NodeProto],
    fresh: Names,
) -> list[NodeProto]:
    """Move what is an attribute in one version and an input in the other, such as `axes`."""
    given = {attribute.name: attribute for attribute in node.attribute}
    places = {formal.name.lower(): index for index, formal in enumerate(new.inputs)}
    inputs, before = list(node.input), []
    for index, formal in enumerate(old.inputs[: len(inputs)]):
        name = formal.name.lower()
        if inputs[index] and name not in places and name in new.attributes:
            if inputs[index] not in constants:
                raise _NoEquivalent
            value = _constant_value(constants[inputs[index]], model)
            if new.attributes[name].type != defs.OpSchema.AttrType.INTS or not value.size:
                raise _NoEquivalent
            given[name], inputs[index] = helper.make_attribute(name, value.ravel().tolist()), ""
    for name, known in old.attributes.items():
        default = known.default_value
        if name in new.attributes:
            if default.type and default != new.attributes[name].default_value:
                given.setdefault(name, default)
            continue
        attribute = given.pop(name, default)
        if name not in places:
            if attribute.type and not (default.type and _same_value(attribute, default)):
                raise _NoEquivalent
        elif attribute.type:
            inputs += [""] * (places[name] + 1 - len(inputs))
            inputs[places[name]] = fresh(f"{node.output[0]}_{name}")
            held = helper.get_attribute_value(attribute)
            array = np.array(held, np.float32 if isinstance(held, float) else np.int64)
            tensor = numpy_helper.from_array(array.reshape(1) if name == "k" else array)
            before.append(helper.make_node("Constant", [], [inputs[places[name]]], value=tensor))
    while inputs and not inputs[-1]:
        inputs.pop()
    if "num_outputs" in new.attributes and len(inputs) == 1:
        given.setdefault("num_outputs", helper.make_attribute("num_outputs", len(node.output)))
    node.input[:] = inputs
    del node.attribute[:]
    node.attribute.extend(given.values())
    return [*before, node]


def _same_value(first: AttributeProto, second: AttributeProto) -> bool:
    return bool(helper.get_attribute_value(first) == helper.get_attribute_value(second))


def _attribute(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def _constant_value(node: NodeProto, model: Model) -> Data:
    attribute = node.attribute[0]
    held = helper.get_attribute_value(attribute)
    if attribute.name in ("value", "sparse_value"):
        return model.array(held)
    kinds = {"value_int": np.int64, "value_float": np.float32, "value_string": object}
    return np.array(held, kinds[attribute.name.removesuffix("s")])
