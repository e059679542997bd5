"""Pieces of the user's own models, cut out and scaled down to serve as patterns.

A piece is a serialised model with no weights. Its inputs and `value_info` hold the shapes that its
operands had in a real run, the second for constants, and its initializers the operands that steer.
"""

import random
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from onnx_assay.core.errors import NoRuleError, OptionError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import feeds_of
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.growing import apply
from onnx_assay.fuzz.generation.signatures import signature
from onnx_assay.fuzz.generation.vetting import Rejected, type_of
from onnx_assay.inputs import Supply
from onnx_assay.models import Model, element_type
from onnx_assay.operators import Scope, Step, Walk, plan_of

_MOST_PIECES = 200
_KEPT_ELEMENTS = 8
_KEPT_SIZE = 8


class _Survey(Walk):
    """Notes the standard's nodes that run on plain tensors, and what they read."""

    def __init__(self) -> None:
        super().__init__(Reading())
        self.steps: dict[str, Step] = {}
        """By each name that they write."""
        self.operands: dict[str, ValueInfoProto] = {}
        self.small: dict[str, Array] = {}
        self.constants: set[str] = set()

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = super().apply(step, arguments, scope)
        named = {name: x for name, x in zip(step.inputs, arguments, strict=True) if name}
        arrays = {name: x for name, x in named.items() if isinstance(x, Array)}
        if step.node.op_type == "Constant":
            self.constants.update(step.outputs)
        elif not (step.node.domain or step.bodies) and len(arrays) == len(named):
            self.steps.update(dict.fromkeys(filter(None, step.outputs), step))
            for name, x in arrays.items():
                self.operands[name] = helper.make_value_info(name, type_of(x))
                if x.data.size <= _KEPT_ELEMENTS:
                    self.small[name] = x
        self.constants.update(name for name in named if name in scope.plan.initializers)
        return results


def pieces_of(model: Model) -> list[bytes]:
    """Connected runs of up to eight nodes, no two with the same operators in the same order."""
    plan, survey = plan_of(model), _Survey()
    with suppress(NoRuleError):  # The nodes before one that we cannot run are still of use.
        survey.run(plan, feeds_of(plan, next(iter(Supply(model))).inputs))
    order = {step: place for place, step in enumerate(dict.fromkeys(survey.steps.values()))}
    source, found = random.Random(0), dict[tuple[str, ...], list[Step]]()
    for last in order:
        steps = [last]
        for _ in range(source.randint(1, 7)):
            before = [survey.steps.get(name) for step in steps for name in step.inputs]
            if options := [step for step in before if step and step not in steps]:
                steps.append(source.choice(options))
        steps.sort(key=order.__getitem__)
        if len({step.opset for step in steps}) == 1:
            found.setdefault(tuple(step.node.op_type for step in steps), steps)
    if not found:
        raise OptionError(f"{model.label} has no node of the standard's that we can run.")
    chosen = source.sample(list(found.values()), min(len(found), _MOST_PIECES))
    return [_piece(steps, survey).SerializeToString() for steps in chosen]


def _piece(steps: list[Step], survey: _Survey) -> ModelProto:
    piece = ModelProto(opset_import=[helper.make_opsetid("", steps[0].opset)])
    graph, written = piece.graph, {name for step in steps for name in step.outputs}
    for step in steps:
        node = step.node
        graph.node.add(op_type=node.op_type, input=node.input, output=node.output)
        graph.node[-1].attribute.extend(node.attribute)
    for name in dict.fromkeys(name for step in steps for name in step.inputs):
        if not name or name in written:
            continue
        small, constant = survey.small.get(name), name in survey.constants
        if small is not None and (constant or small.dtype.is_integer):
            graph.initializer.append(numpy_helper.from_array(small.declared(), name))
        else:
            (graph.value_info if constant else graph.input).append(survey.operands[name])
    return piece


def opset_of(piece: bytes) -> int:
    return ModelProto.FromString(piece).opset_import[0].version


def add_piece(draft: Draft, piece: bytes) -> None:
    graph = ModelProto.FromString(piece).graph
    names = {"": ""}
    for values, make in ((graph.input, draft.input), (graph.value_info, draft.weights)):
        for value in values:
            tensor = value.type.tensor_type
            shape = [_scaled(size.dim_value) for size in tensor.shape.dim]
            names[value.name] = make(shape, element_type(tensor.elem_type)).name
    for stored in graph.initializer:
        content = numpy_helper.to_array(stored)
        if content.dtype == np.int64:
            content = np.vectorize(_scaled, otypes=[np.int64])(content)
        names[stored.name] = draft.constant(content, element_type(stored.data_type)).name
    for node in graph.node:
        if not all(name in names for name in node.input):
            return
        node.input[:] = [names[name] for name in node.input]
        outputs = list(node.output)
        node.output[:] = [name and draft.fresh("t") for name in outputs]
        names.update(zip(outputs, _fitted(draft, node), strict=False))


def _scaled(size: int) -> int:
    """Equal sizes stay equal. A huge one stands for the end of an axis."""
    return size if not _KEPT_SIZE < size < 2**30 else 4 + size % 5


def _fitted(draft: Draft, node: NodeProto) -> list[str]:
    """Add the node or, where it does not fit the smaller sizes, another of its operator."""
    for attribute in node.attribute:
        if attribute.name in ("group", "hidden_size"):
            attribute.i = _scaled(attribute.i)
    try:
        draft.add(node)
    except Rejected:
        if not node.input or signature(node.op_type, draft.opset) is None:
            raise
        first: Named = draft[node.input[0]]
        return [result.name for result in apply(draft, node.op_type, first)]
    return list(node.output)
