"""Turning a pattern into a near miss: one thing changed, and the rest still valid."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from onnx import NodeProto

from onnx_assay.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, Data, DType
from onnx_assay.core.tensor import Array
from onnx_assay.fuzz.generation import proposals
from onnx_assay.fuzz.generation.draft import Draft, Named, attribute_of
from onnx_assay.fuzz.generation.growing import apply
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
_COMMON_TYPES = (FLOAT64, INT32, FLOAT16, INT64, FLOAT32)
TURNS = 40
"""After which `vary` has tried each type twice."""


def vary(draft: Draft, turn: int) -> None:
    """A repeat and each type have turns of their own, since chance would often leave them out."""
    if turn % 8 == 3:
        repeat(draft, 0)
    elif turn % 4 != 1 or not retype(draft, _COMMON_TYPES[turn // 4 % len(_COMMON_TYPES)]):
        for _ in range(draft.pick(1, 1, 2, 2, 3)):
            mutate(draft, 0)


def mutate(draft: Draft, start: int) -> bool:
    """Change one of the nodes from `start` on. False if no change left all of them valid."""
    for _ in range(_TRIES if start < len(draft.nodes) else 0):
        place = draft.between(start, len(draft.nodes) - 1)
        with suppress(Rejected), draft.attempt():
            original, *later = draft.nodes[place:]
            if any(map(_is_fixed, (original, *later))):
                continue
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


def _is_fixed(node: NodeProto) -> bool:
    """A body declares types that a change could make untrue. Another domain has no schema here."""
    return bool(node.domain) or any(True for _ in subgraphs(node))


def retype(draft: Draft, new: DType) -> bool:
    """Put the whole model in another type. False if it has that type, or is not valid in it."""
    read = dict.fromkeys(name for node in draft.nodes for name in node.input)
    leaves = [draft[name] for name in read if name in draft.inputs or name in draft.constants]
    old = leaves[0].dtype if leaves else new
    if old is new or old not in _COMMON_TYPES or any(map(_is_fixed, draft.nodes)):
        return False
    with suppress(Rejected), draft.attempt():
        for x in (x for x in leaves if x.dtype is old):
            data = x.data.astype(np.float64)
            if not np.abs(data).max(initial=0) < new.highest:
                raise Rejected("the type cannot hold its values")
            if new.is_integer:  # Away from zero, so that a divisor stays one.
                data = np.copysign(np.ceil(np.abs(data)), data)
            draft.values[x.name] = Array.of(np.asarray(data, new.numpy))
        nodes = list(draft.nodes)
        draft.nodes.clear()
        for node in nodes:
            draft.add(node)
        return True
    return False


def repeat(draft: Draft, start: int) -> None:
    """The nodes from `start` on once more, on the same values, as two heads of a network are.

    A rewrite then fires twice, and what it names after its input, or changes in place, may clash.
    """
    names: dict[str, str] = {}
    copies_constants, end = draft.chance(0.6), len(draft.nodes)
    with suppress(Rejected), draft.attempt():
        for node in draft.nodes[start:]:
            if _is_fixed(node):
                raise Rejected("it cannot be copied")
            for name in node.input:
                if copies_constants and name in draft.constants and name not in names:
                    names[name] = draft.constant(draft[name].data, draft[name].dtype).name
            names.update((name, draft.fresh("t")) for name in node.output if name)
            twin = NodeProto(op_type=node.op_type, attribute=node.attribute)
            twin.input.extend(names.get(name, name) for name in node.input)
            twin.output.extend(names.get(name, name) for name in node.output)
            draft.add(twin)
        mutate(draft, end)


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
    if value is None and not found.schema.attributes[name].default_value.type:
        raise Rejected("nothing says what the node does without it")
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend(kept)
    if value is not None and draft.chance(0.85):
        node.attribute.append(attribute_of(found, name, value))


def change_constant(draft: Draft, node: NodeProto) -> None:
    place, old = _operand(draft, node, constant=True)
    if not old.data.size or old.data.dtype.kind not in "fiu":
        raise Rejected("it holds no numbers")
    if (old.data != old.data.flat[0]).any() and old.dtype.is_float and draft.chance(0.8):
        raise Rejected("rewrites seldom look at weights")
    content = old.data.copy()
    where = ... if draft.chance(0.4) else tuple(draft.between(0, n - 1) for n in old.shape)
    if old.dtype.is_float:
        slight = (1.02, 0), (1, 0.004), (1, draft.pick(1e-6, 1e-9))
        factor, shift = draft.pick((2, 0), (-1, 0), (1, 1), (0, 0), (0, 1), *slight)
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


def redraw(draft: Draft, node: NodeProto) -> None:
    """New attributes and operands all at once, which keeps them fitting each other."""
    if not node.input or not node.input[0]:
        raise Rejected("it has no operand to keep")
    apply(draft, node.op_type, draft[node.input[0]], outputs=len(node.output))
    drawn = draft.nodes.pop()
    drawn.output[:] = node.output
    node.CopyFrom(drawn)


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
    redraw: 3,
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
