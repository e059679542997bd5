"""Turning a pattern into a near miss: one thing changed, and the rest still valid."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from onnx import NodeProto

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.fuzz.generation import proposals
from onnx_assay.fuzz.generation.draft import Draft, Named, attribute_of
from onnx_assay.fuzz.generation.signatures import signature
from onnx_assay.fuzz.generation.vetting import Rejected
from onnx_assay.models import subgraphs

_KIN = [
    names.split()
    for names in (
        "Add Sub Mul Div",
        "Min Max Sum Mean",
        "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2 ReduceSumSquare ReduceProd",
        "Relu LeakyRelu Sigmoid Tanh Erf HardSigmoid Softplus Neg Abs Identity",
        "Sqrt Exp Log Reciprocal",
        "Floor Ceil Round Sign",
        "Softmax LogSoftmax Hardmax",
        "MaxPool AveragePool LpPool",
        "ArgMax ArgMin",
        "Less Greater LessOrEqual GreaterOrEqual Equal",
        "And Or Xor",
        "Conv ConvTranspose",
    )
]
_TRIES = 6


def mutate(draft: Draft, start: int) -> bool:
    """Change one of the nodes from `start` on. False if no change left all of them valid."""
    for _ in range(_TRIES if start < len(draft.nodes) else 0):
        place = draft.between(start, len(draft.nodes) - 1)
        with suppress(Rejected), draft.attempt():
            original, *later = draft.nodes[place:]
            if any(map(subgraphs, (original, *later))):
                continue  # A body declares ranks that a change could make untrue.
            del draft.nodes[place:]
            changed = NodeProto()
            changed.CopyFrom(original)
            draft.random.choices(list(MUTATIONS), list(MUTATIONS.values()))[0](draft, changed)
            if changed == original:
                raise Rejected("nothing changed")
            for node in (changed, *later):
                draft.add(node)
            return True
    return False


def _operand(draft: Draft, node: NodeProto, *, constant: bool) -> tuple[int, Named]:
    place = draft.pick(
        *[
            place
            for place, name in enumerate(node.input)
            if isinstance(draft.values.get(name), Array) and (name in draft.constants) == constant
        ]
    )
    return place, draft[node.input[place]]


def _replace(draft: Draft, node: NodeProto, place: int, content: Data) -> None:
    node.input[place] = draft.constant(content, draft[node.input[place]].dtype).name


def swap_operands(draft: Draft, node: NodeProto) -> None:
    if len(node.input) < 2:
        raise Rejected("it has one operand")
    first = draft.between(0, len(node.input) - 2)
    node.input[first], node.input[first + 1] = node.input[first + 1], node.input[first]


def change_operator(draft: Draft, node: NodeProto) -> None:
    node.op_type = draft.pick(*[name for kin in _KIN if node.op_type in kin for name in kin])


def change_attribute(draft: Draft, node: NodeProto) -> None:
    found = signature(node.op_type, draft.opset)
    if not found or not node.input or not isinstance(draft.values.get(node.input[0]), Array):
        raise Rejected("it has no tensor to fit an attribute to")
    name = draft.pick(*found.attributes)
    value = proposals.attribute(draft, draft[node.input[0]], found, name)
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend(kept)
    if value is not None and draft.chance(0.85):
        node.attribute.append(attribute_of(found, name, value))


def change_constant(draft: Draft, node: NodeProto) -> None:
    place, old = _operand(draft, node, constant=True)
    if not old.data.size or old.data.dtype.kind not in "fiu":
        raise Rejected("it holds no numbers")
    content = old.data.copy()
    where = ... if draft.chance(0.4) else tuple(draft.between(0, n - 1) for n in old.shape)
    if old.dtype.is_float:
        factor, shift = draft.pick((2, 0), (-1, 0), (1, 1), (0, 0), (0, 1), (1.02, 0), (1, 0.004))
        content[where] = content[where] * factor + shift
    else:
        content = content.astype(np.int64)
        near = content[where].clip(-(2**62), 2**62) + draft.pick(1, -1)
        content[where] = near if draft.chance(0.5) else draft.pick(0, 1, 2, -1, -2)
    _replace(draft, node, place, content)


def change_constant_shape(draft: Draft, node: NodeProto) -> None:
    place, old = _operand(draft, node, constant=True)
    result = draft[node.output[0]]
    if not isinstance(result.value, Array):
        raise Rejected("it gives no tensor")
    if draft.chance(0.55):
        rank = draft.between(old.rank, result.rank + 1)
        shape = [1] * (rank - old.rank) + list(old.shape)
        if draft.chance(0.4):
            draft.random.shuffle(shape)
        _replace(draft, node, place, old.data.reshape(shape))
        return
    shape = list(proposals.against(draft, result.shape))
    uniform = old.data.size == 1 and draft.chance(0.6)
    content = np.full(shape, old.data.flat[0]) if uniform else draft.drawn(shape, old.dtype)
    _replace(draft, node, place, content)


def feed_constant(draft: Draft, node: NodeProto) -> None:
    place, old = _operand(draft, node, constant=True)
    node.input[place] = draft.hold(old.value.declared(), "x", draft.inputs).name


def change_operand(draft: Draft, node: NodeProto) -> None:
    place, old = _operand(draft, node, constant=False)
    shape = old.shape if draft.chance(0.6) else proposals.against(draft, old.shape)
    node.input[place] = draft.operand(shape, old.dtype).name


def omit_operand(draft: Draft, node: NodeProto) -> None:
    node.input[draft.pick(*range(1, len(node.input)))] = ""
    while not node.input[-1] and len(node.input) > 1 and draft.chance(0.7):
        node.input.pop()


MUTATIONS: dict[Callable[[Draft, NodeProto], None], int] = {
    swap_operands: 3,
    change_operator: 2,
    change_attribute: 5,
    change_constant: 5,
    change_constant_shape: 5,
    feed_constant: 1,
    change_operand: 2,
    omit_operand: 1,
}


def add_consumer(draft: Draft, start: int) -> None:
    """Give a value inside the pattern a reader outside it: the caller, or one more node."""
    inner = [node.output[0] for node in draft.nodes[start:-1]]
    if inner and draft.chance(0.5):
        draft.shown.add(draft.pick(*inner))
    elif inner:
        with suppress(Rejected):
            draft.node(draft.pick("Neg", "Abs", "Identity"), draft[draft.pick(*inner)])
