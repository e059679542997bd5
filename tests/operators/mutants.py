"""Nodes that are one small change away from a valid one, and so often invalid."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import AttributeProto

from tests.operators.by_hand import BY_HAND
from tests.operators.test_machine_learning import SAMPLES
from tests.operators.test_runtime_operators import FLOAT_SAMPLES, LEVEL_SAMPLES, SHARING_SAMPLES
from tests.operators.versions import cases_by_version


def _changed_array(x, random):
    if x.dtype.kind == "i" and 0 < x.size <= 8 and random.random() < 0.5:
        y = x.copy()
        y.flat[random.integers(x.size)] = random.choice([-9, -2, -1, 0, 1, 2, 3, 9])
        return y
    shape, choice = list(x.shape), random.integers(5)
    axis = random.integers(max(x.ndim, 1))
    if choice == 0 or not shape:
        shape.insert(axis, random.integers(1, 3))
    elif choice == 1:
        del shape[axis]
    else:
        shape[axis] = [0, 1, shape[axis] + 1][choice - 2]
    return np.resize(x, shape)


def _change_attribute(attribute, random):
    number = int(random.choice([-5, -1, 0, 1, 2, 3, 5]))
    items = {AttributeProto.INTS: attribute.ints, AttributeProto.FLOATS: attribute.floats}.get(
        attribute.type
    )
    if attribute.type == AttributeProto.INT:
        attribute.i = number
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = number
    elif not items:
        attribute.s += b"x" * (attribute.type == AttributeProto.STRING)
    elif (choice := random.integers(4)) == 0:
        items.pop()
    elif choice == 1:
        items.append(number)
    else:
        items[random.integers(len(items))] = number


def mutant(model, feeds, random):
    """A copy of a one-node model and its feeds, with one input or attribute changed."""
    model, feeds = onnx.ModelProto.FromString(model.SerializeToString()), dict(feeds)
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    attributes = model.graph.node[0].attribute
    arrays = [name for name, x in feeds.items() if isinstance(x, np.ndarray)]
    if attributes and (not arrays or random.random() < 0.4):
        _change_attribute(attributes[random.integers(len(attributes))], random)
    elif arrays:
        name = arrays[random.integers(len(arrays))]
        feeds[name] = _changed_array(feeds[name], random)
    return model, feeds


def seeds():
    """Valid one-node models with their feeds, by operator."""
    found = defaultdict(list)
    for (_, name, _), cases in cases_by_version().items():
        for case in cases:
            names = [value.name for value in case.model.graph.input]
            found[name].append((case.model, dict(zip(names, case.data_sets[0][0], strict=True))))
    for name, _, sample, *_ in [*BY_HAND, *SAMPLES]:
        found[name].append(sample)
    for sample in FLOAT_SAMPLES + LEVEL_SAMPLES + SHARING_SAMPLES:
        found[f"ort.{sample.id}"].append(sample.values[0])
    return dict(found)
