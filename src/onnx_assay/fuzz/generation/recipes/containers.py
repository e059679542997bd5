"""Operators on sequences, optionals and strings."""

from onnx_assay.core.tensor import TensorList
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import axis
from onnx_assay.fuzz.generation.recipes.registry import NOT_SCALAR, Proposal, recipe
from onnx_assay.fuzz.generation.recipes.shaping import parts
from onnx_assay.models import onnx_type


def _sequence(draft: Draft, x: Named) -> Named:
    """One that exists, or a new one that holds `x`."""
    values = [draft[name] for name in draft.visible()]
    existing = [item for item in values if isinstance(item.value, TensorList) and item.value.items]
    if existing and draft.chance(0.7):
        return draft.pick(*existing)
    if x.rank and draft.chance(0.4):
        return draft.node("SplitToSequence", x, **split_to_sequence(draft, x))
    others = [draft.operand(x.shape, x.dtype) for _ in range(draft.between(0, 2))]
    return draft.node("SequenceConstruct", x, *others)


def _position(draft: Draft, sequence: Named) -> int:
    return draft.between(-len(sequence.value.items), len(sequence.value.items) - 1)


@recipe("SplitToSequence", ranks=NOT_SCALAR)
def split_to_sequence(draft: Draft, x: Named) -> Proposal:
    along = axis(draft, x.rank)
    split = draft.pick(None, draft.between(1, 3), parts(draft, x.shape[along], 2))
    return {"axis": along, "split": split, "keepdims": draft.pick(None, 0, 1)}


@recipe("SequenceEmpty")
def sequence_empty(draft: Draft, x: Named) -> Proposal:
    return {"dtype": onnx_type(x.dtype)}


@recipe("SequenceAt", "SequenceErase")
def sequence_at(draft: Draft, x: Named) -> Proposal:
    sequence = _sequence(draft, x)
    return {"operands": [sequence, _position(draft, sequence)]}


@recipe("SequenceInsert")
def sequence_insert(draft: Draft, x: Named) -> Proposal:
    sequence = _sequence(draft, x)
    return {"operands": [sequence, x, draft.pick(None, _position(draft, sequence))]}


@recipe("SequenceLength", "ConcatFromSequence", ranks=NOT_SCALAR)
def whole_sequence(draft: Draft, x: Named) -> Proposal:
    return {"operands": [_sequence(draft, x)]}


@recipe("OptionalGetElement", "OptionalHasElement")
def optional(draft: Draft, x: Named) -> Proposal:
    return {"operands": [draft.node("Optional", x)]}


@recipe("StringNormalizer", ranks=(1,))
def string_normalizer(draft: Draft, x: Named) -> Proposal:
    return {"stopwords": draft.pick(None, ["a"]), "locale": "C"}


@recipe("RegexFullMatch")
def regex_full_match(draft: Draft, x: Named) -> Proposal:
    return {"pattern": draft.pick("a.*", "[ab]+", ".* .*")}


@recipe("StringSplit")
def string_split(draft: Draft, x: Named) -> Proposal:
    return {"delimiter": draft.pick(None, " ", "a"), "maxsplit": draft.pick(None, 1, 2)}
