"""Small models from text, and an interpreter that runs a lowered program."""

import numpy as np

from onnx_assay import models
from onnx_assay.core.instructions import Literal, Sizes, Untyped
from onnx_assay.core.symbolic import Expression, Formula, value_at
from onnx_assay.evaluation import exact_outputs
from onnx_assay.operators import plan_of
from onnx_assay.proof import prove


def model(graph, opset=21):
    imports = f'["": {opset}, "com.example": 1]'
    return models.load(f"<ir_version: 10, opset_import: {imports}> g {graph}")


def proof(signature, before, after, opset=21):
    """Of two bodies with one signature, which may end in their initializers."""
    return prove(*(model(f"{signature} {{ {body} }}", opset) for body in (before, after)))


def exact(source, inputs):
    return list(exact_outputs(plan_of(source), inputs).values())


def random_inputs(source, generator, sizes=None):
    """Axes of one name get one size, from 1 to 4 unless it is given."""
    sizes, inputs = dict(sizes or {}), {}
    for value in source.proto.graph.input:
        kind = value.type.tensor_type
        shape = [
            dim.dim_value or sizes.setdefault(dim.dim_param, int(generator.integers(1, 5)))
            for dim in kind.shape.dim
        ]
        dtype = models.element_type(kind.elem_type)
        data = 2 * generator.normal(size=shape)
        inputs[value.name] = np.asarray(data if dtype.is_float else np.abs(data) // 1, dtype.numpy)
    return inputs


def run_program(program, inputs):
    """The outputs of a program with no opaque instruction, with floats in float64."""
    values, symbols = {}, {}
    for item in program.inputs:
        _bind(item, inputs[item.parameters["name"]], values, symbols)
    return [_value(item, values, symbols) for item in program.outputs]


def _bind(item, data, values, symbols):
    if not isinstance(item, Untyped):
        data = np.asarray(data, np.float64 if item.dtype.is_float else item.dtype.storage)
        for size, actual in zip(item.shape, data.shape, strict=True):
            if isinstance(size, Expression) and size.atom and size.atom.kind == "symbol":
                symbols.setdefault(size.atom, actual)
        assert _concrete(item.shape, values, symbols) == data.shape
    values[item] = data
    return data


def _concrete(parameter, values, symbols):
    if isinstance(parameter, tuple):
        return tuple(_concrete(part, values, symbols) for part in parameter)
    while isinstance(parameter, Expression | Formula):
        try:
            return value_at(parameter, symbols)
        except KeyError as missing:
            _value(missing.args[0].source, values, symbols)
    return parameter


def _call(block, arguments, values, symbols):
    values, symbols = dict(values), dict(symbols)
    for item, data in zip(block.parameters["region"].arguments, arguments, strict=True):
        _bind(item, data, values, symbols)
    return [_value(item, values, symbols) for item in block.operands]


def _loop(item, operands, values, symbols):
    controls = dict(zip(item.parameters["until"], operands, strict=False))
    body, *empty = (x for x in item.operands if x.name == "block")
    carried, going, rows = operands[len(controls) :], controls.get("condition", True), []
    while len(rows) < controls.get("trips", np.inf) and (going or "condition" not in controls):
        going, *results = _call(body, [len(rows), going, *carried], values, symbols)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    if rows or not empty:
        return [*carried, *map(np.stack, zip(*rows, strict=True))]
    return [*carried, *_call(empty[0], [], values, symbols)]


def _value(item, values, symbols):
    if item in values:
        return values[item]
    operands = [_value(x, values, symbols) for x in item.operands if x.name != "block"]
    if isinstance(item, Literal):
        data = item.read().data
    elif isinstance(item, Sizes):
        data = np.reshape(_concrete(tuple(item.elements.flat), values, symbols), item.shape)
    elif item.name == "read_size":
        data = int(operands[0].flat[item.parameters["index"]])
        symbols[item.parameters["size"].atom] = data
    elif item.name == "if":
        data = _call(item.operands[1 if operands[0] else 2], [], values, symbols)
    elif item.name == "loop":
        data = _loop(item, operands, values, symbols)
    elif item.name == "result":
        data = operands[0][item.parameters["index"]]
    elif item.name == "scale":
        data = operands[0] * operands[1]
    else:
        parameters = {key: _concrete(x, values, symbols) for key, x in item.parameters.items()}
        with np.errstate(all="ignore"):
            data = item.primitive.compute(*operands, **parameters)
    return _bind(item, data, values, symbols)


def agree(actual, expected, tolerance=1e-5):
    for a, b in zip(actual, expected, strict=True):
        if a.shape != b.shape:
            return False
        a, b = a.astype(np.float64), b.astype(np.float64)
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        if not np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True):
            return False
    return True
