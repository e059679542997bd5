"""Inputs that a node takes as lengths, which follow from the sizes of its other operands."""

from collections.abc import Mapping
from typing import Any

from numpy.random import Generator

from onnx_assay.inputs.probing import probe
from onnx_assay.operators import Plan, Step


def length_reader(plan: Plan, name: str) -> tuple[Step, int] | None:
    """The first node that says how long this input can be, and the input's position in it."""
    for step in plan.steps:
        if name in step.inputs and step.meaning(step.inputs.index(name)).longest:
            return step, step.inputs.index(name)
    return None


def with_lengths(
    plan: Plan, inputs: Mapping[str, Any], step: Step, position: int, rng: Generator
) -> Any:
    """The input with its first element as long as can be, and the others at least half as long."""
    found = probe(plan.cone(dict.fromkeys(filter(None, step.inputs))), inputs, sketch=True).shapes
    shapes = {place: found[name] for place, name in enumerate(step.inputs) if name in found}
    rule, given = step.meaning(position).longest, inputs[step.inputs[position]]
    try:
        longest = rule(shapes) if rule else None
    except LookupError:  # An operand is missing or of the wrong rank, which the node will say.
        return given
    if longest is None or longest < 0 or given.dtype.kind != "i":
        return given
    lengths = rng.integers(longest // 2, longest + 1, given.shape).astype(given.dtype)
    lengths.flat[:1] = longest
    return lengths
