"""Values for an input whose nodes accept only the categories that they list."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import AssayError
from onnx_assay.evaluation import exact_outputs
from onnx_assay.inputs.roles import Categories
from onnx_assay.operators import Plan

_FIRST_LABEL = 2**23  # Past the values of other inputs, and exact in a float32.


def categorised(
    plan: Plan, inputs: Mapping[str, Any], name: str, lists: Categories, rng: Generator
) -> Data:
    """The input, with each element that reaches a list drawn from it.

    A pipeline gives each column its own encoder, so the lists are told apart by element.
    """
    values = np.array(inputs[name])
    reaching = defaultdict(list)
    for index, (operand, _) in enumerate(lists):
        for place in _places(plan, inputs, name, operand):
            reaching[place].append(index)
    groups = defaultdict(list)
    for place, indices in sorted(reaching.items()):
        groups[tuple(indices)].append(place)
    for group, places in groups.items():
        first, *others = (lists[index][1] for index in group)
        keys = [key for key in first if all(key in other for other in others)] or list(first)
        if values.dtype != object:  # A Cast may stand between the input and a list.
            keys = [key for key in keys if not isinstance(key, str)]
        if keys:
            drawn = np.array(list(map(str, keys)) if values.dtype == object else keys, object)
            values.flat[places] = drawn[np.resize(rng.permutation(len(keys)), len(places))]
    return values


def _places(plan: Plan, inputs: Mapping[str, Any], name: str, operand: str) -> list[int]:
    """Which elements of the input reach the operand: each gets a label, and the labels are read."""
    given = inputs[name]
    everywhere = list(range(given.size))
    if operand not in plan.producers or given.dtype.itemsize < 4:
        return everywhere
    labels = np.arange(_FIRST_LABEL, _FIRST_LABEL + given.size).reshape(given.shape)
    labels = (labels.astype(str) if given.dtype == object else labels).astype(given.dtype)
    try:
        seen = exact_outputs(plan.cone([operand]), {**inputs, name: labels})[operand]
    except AssayError:
        return everywhere
    found = {str(item).removesuffix(".0") for item in np.ravel(seen).tolist()}
    return [place for place in everywhere if str(_FIRST_LABEL + place) in found]
