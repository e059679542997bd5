"""Seeded ways to damage a model, or to make it odd but still valid."""

import math
import random

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

INTEGERS = [0, 1, -1, 2, -2, 3, 5, -7, 64, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-30, 1e6, 3e38, -3e38, math.inf, -math.inf, math.nan]
TEXTS = ["", "a b", "é/..\\:0", "<b>&\x1b[31m\n", "[/x]", "NOTSET", "SAME_LOWER", "none", "x" * 300]
TYPES = list(TensorProto.DataType.values())
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
DAMAGES = []


def damage(function):
    DAMAGES.append(function)
    return function


def damaged(model, seed):
    """The bytes of a changed copy, and the names of the changes."""
    rng, names = random.Random(seed), []
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    wanted = rng.choice([1, 1, 1, 2, 2, 3])
    while len(names) < wanted:
        change = rng.choice(DAMAGES)
        try:
            change(copy, rng.choice([copy.graph, *_graphs(copy.graph)]), rng)
        except IndexError:  # It has nothing of that kind to choose from.
            continue
        names.append(change.__name__)
    content = bytearray(copy.SerializeToString())
    if rng.random() < 0.08:
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        names.append("bytes")
    return bytes(content), names


def _graphs(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _node(model, graph, rng):
    return rng.choice([*graph.node, *(node for each in model.functions for node in each.node)])


def _names(graph):
    given = [value.name for value in (*graph.input, *graph.initializer)]
    return given + [name for node in graph.node for name in node.output]


def _tensors(graph):
    attributes = (a for node in graph.node for a in node.attribute)
    return [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]


def _tensor_types(graph):
    values = (*graph.input, *graph.output, *graph.value_info)
    return [value.type.tensor_type for value in values if value.type.HasField("tensor_type")]


def _change_list(items, choices, rng):
    action = rng.random()
    if action < 0.7 and items:
        items[rng.randrange(len(items))] = rng.choice(choices)
    elif action < 0.85:
        items.append(rng.choice(choices))
    else:
        del items[rng.choice([0, -1]) :]


def _change_attribute(attribute, rng):
    attribute.i = rng.choice(INTEGERS)
    attribute.f = rng.choice(FLOATS)
    attribute.s = rng.choice(TEXTS).encode()
    _change_list(attribute.ints, INTEGERS, rng)
    _change_list(attribute.floats, FLOATS, rng)
    _change_list(attribute.strings, [text.encode() for text in TEXTS], rng)
    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
    kept = {"int": "i", "float": "f", "string": "s"}.get(kind, kind)
    for field in {"i", "f", "s", "ints", "floats", "strings"} - {kept}:
        attribute.ClearField(field)


@damage
@damage
def attribute_value(model, graph, rng):
    _change_attribute(rng.choice(_node(model, graph, rng).attribute), rng)


@damage
def attribute_added(model, graph, rng):
    node = _node(model, graph, rng)
    known = onnx.defs.has(node.op_type, node.domain)
    offered = onnx.defs.get_schema(node.op_type, node.domain).attributes if known else {}
    name = rng.choice(sorted(offered.keys() - {each.name for each in node.attribute}))
    _change_attribute(node.attribute.add(name=name, type=int(offered[name].type)), rng)


@damage
def attribute_lost(model, graph, rng):
    attributes = _node(model, graph, rng).attribute
    attributes.remove(rng.choice(attributes))


@damage
def operator(model, graph, rng):
    node = _node(model, graph, rng)
    node.op_type = rng.choice(OPERATORS)
    if rng.random() < 0.5:
        node.domain = "own"
        model.opset_import.add(domain="own", version=1)


@damage
def operands(model, graph, rng):
    node = _node(model, graph, rng)
    _change_list(rng.choice([node.input, node.input, node.output]), ["", *_names(graph)], rng)


@damage
def version(model, graph, rng):
    if rng.random() < 0.2:
        model.ir_version = rng.randint(0, 15)
    else:
        rng.choice(model.opset_import).version = rng.randint(0, 31)


@damage
@damage
def element_type(model, graph, rng):
    """Everywhere at once, so that the model often stays valid."""
    old, new = rng.choice(_tensor_types(graph)).elem_type, rng.choice(TYPES)
    for kind in (kind for each in _graphs(graph) for kind in _tensor_types(each)):
        kind.elem_type = new if kind.elem_type == old else kind.elem_type


@damage
@damage
def size(model, graph, rng):
    dim = rng.choice(rng.choice(graph.input).type.tensor_type.shape.dim)
    dim.Clear()
    if rng.random() < 0.7:
        dim.dim_value = rng.choice([0, 0, 0, 1, *INTEGERS])
    elif rng.random() < 0.7:
        dim.dim_param = rng.choice(["N", "N+1", *TEXTS])


@damage
def every_size(model, graph, rng):
    sizes = rng.choice([[0], [1], ["N"], [None], ["N", "M", None, 0, 1]])
    for dim in (dim for kind in _tensor_types(graph) for dim in kind.shape.dim):
        dim.Clear()
        if (new := rng.choice(sizes)) is not None:
            setattr(dim, "dim_param" if isinstance(new, str) else "dim_value", new)


@damage
@damage
def rank(model, graph, rng):
    kinds, action = _tensor_types(graph), rng.randrange(4)
    for kind in rng.choice([kinds, [rng.choice(kinds)]]):
        if action == 0:
            kind.ClearField("shape")
        elif action == 1:
            kind.shape.dim.add(dim_value=1)
        else:
            del kind.shape.dim[0 if action == 2 else -1 :]


def _odd_type(inner, rng):
    sequence = helper.make_sequence_type_proto(inner)
    keys = rng.choice([TensorProto.INT64, TensorProto.STRING, TensorProto.FLOAT])
    return rng.choice(
        [
            sequence,
            helper.make_optional_type_proto(rng.choice([inner, sequence])),
            helper.make_map_type_proto(keys, inner),
            helper.make_sequence_type_proto(helper.make_map_type_proto(keys, inner)),
            helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2]),
            onnx.TypeProto(),
        ]
    )


@damage
def container(model, graph, rng):
    value = rng.choice([*graph.input, *graph.output])
    value.type.CopyFrom(_odd_type(value.type, rng))


@damage
def input_passed_through(model, graph, rng):
    shape = rng.choice([None, [], [0], ["N", 2]])
    value = helper.make_tensor_value_info(f"extra{len(graph.input)}", rng.choice(TYPES), shape)
    if rng.random() < 0.5:
        value.type.CopyFrom(_odd_type(value.type, rng))
    model.graph.input.append(value)
    if rng.random() < 0.8:
        model.graph.output.append(value)


@damage
@damage
def outputs(model, graph, rng):
    stored = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    inner = onnx.ValueInfoProto(name=rng.choice(_names(graph)))
    value = onnx.ValueInfoProto()
    value.CopyFrom(rng.choice([*graph.input, *graph.output, *stored, inner]))
    if rng.random() < 0.3:
        del graph.output[:]
    if rng.random() < 0.9:
        graph.output.append(value)


def _numbers(kind, shape, rng):
    if kind not in helper.get_all_tensor_dtypes() or math.prod(map(abs, shape)) > 10_000:
        raise IndexError
    dtype, count = helper.tensor_dtype_to_np_dtype(kind), math.prod(map(abs, shape))
    pool = FLOATS if "float" in dtype.name else INTEGERS
    pool = rng.choice([pool, pool[:2], pool[:6], [rng.choice(pool)]])
    with np.errstate(all="ignore"):
        items = np.array(rng.choices(TEXTS if dtype.hasobject else pool, k=count)).astype(dtype)
    return items.reshape([abs(each) for each in shape])


@damage
@damage
def inputs_stored(model, graph, rng):
    for value in list(rng.choice([graph.input, graph.input[1:], [rng.choice(graph.input)]])):
        kind = value.type.tensor_type
        numbers = _numbers(kind.elem_type, [dim.dim_value or 2 for dim in kind.shape.dim], rng)
        graph.initializer.append(numpy_helper.from_array(numbers, value.name))
        if rng.random() < 0.8:
            graph.input.remove(value)


@damage
def tensor_values(model, graph, rng):
    tensor = rng.choice(_tensors(graph))
    shape = rng.choice([tensor.dims, tensor.dims, [], [0], [*tensor.dims, 1]])
    tensor.CopyFrom(numpy_helper.from_array(_numbers(tensor.data_type, shape, rng), tensor.name))


@damage
def tensor_header(model, graph, rng):
    tensor = rng.choice(_tensors(graph))
    if rng.random() < 0.5:
        _change_list(tensor.dims, INTEGERS, rng)
    else:
        tensor.data_type = rng.choice([*TYPES, 99])


@damage
def name(model, graph, rng):
    old, new = rng.choice(_names(graph)), rng.choice(TEXTS)
    for each in _graphs(graph):
        for value in (*each.input, *each.output, *each.initializer):
            value.name = new if value.name == old else value.name
        for names in (names for node in each.node for names in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]


@damage
def put_in_a_branch(model, graph, rng):
    node = rng.choice(graph.node)
    inner = onnx.NodeProto.FromString(node.SerializeToString())
    inner.output[:] = [f"{name}'" for name in node.output]
    results = [onnx.ValueInfoProto(name=name) for name in inner.output]
    then = helper.make_graph([inner], "then", [], results)
    if rng.random() < 0.5:
        inner.domain = "own"
        model.opset_import.add(domain="own", version=1)
    branches = {"then_branch": then, "else_branch": helper.make_graph([inner], "else", [], results)}
    condition = f"condition{len(model.graph.input)}"
    model.graph.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
    node.CopyFrom(helper.make_node("If", [condition], list(node.output), **branches))
