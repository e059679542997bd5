"""Likely values for attributes and operands, by the names that ONNX gives them everywhere.

A proposal need not be valid. The operator's rule has the last word.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import AttributeProto

from onnx_assay.core.dtypes import STRING
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.signatures import Signature, described_words
from onnx_assay.models import onnx_type

_WORDS = {
    "approximate": "none tanh",
    "auto_pad": "NOTSET NOTSET SAME_UPPER SAME_LOWER VALID",
    "case_change_action": "LOWER UPPER NONE",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel "
    "align_corners asymmetric output_half_pixel",
    "direction": "forward reverse bidirectional LEFT RIGHT",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "mode": "constant reflect edge wrap nearest linear bilinear cubic bicubic DCR CRD avg circular",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul max min sum mean",
}
# These choose a precision, a random draw or a whole other mode, or only fit with other operands.
_LEFT_ALONE = frozenset(
    {
        *("stash_type", "softmax_precision", "precision", "seed", "training_mode", "momentum"),
        *("activation_alpha", "activation_beta", "block_size", "output_dtype", "round_mode"),
        *("saturate", "input_forget", "num_outputs", "batch_dims", "group", "hidden_size"),
        *("left_window_size", "right_window_size", "q_num_heads", "kv_num_heads", "num_heads"),
    }
)


def axis(draft: Draft, rank: int) -> int:
    chosen = draft.between(0, rank - 1)
    return chosen - rank if draft.opset >= 11 and draft.chance(0.35) else chosen


def axes(draft: Draft, rank: int, count: int | None = None) -> list[int]:
    chosen = draft.random.sample(range(rank), min(rank, count or draft.pick(1, 1, 1, 2, 2, 3)))
    if draft.chance(0.7):
        chosen.sort()
    return [item - rank if draft.opset >= 11 and draft.chance(0.3) else item for item in chosen]


def permutation(draft: Draft, rank: int) -> list[int]:
    return draft.random.sample(range(rank), rank)


def several(draft: Draft, count: int, *options: int) -> list[int]:
    return [draft.pick(*options) for _ in range(count)]


def within(draft: Draft, shape: Sequence[int]) -> tuple[int, ...]:
    """A shape that broadcasts to this one."""
    if draft.chance(0.4):
        return tuple(shape)
    trailing = shape[draft.between(0, len(shape)) :] if draft.chance(0.6) else shape
    return tuple(size if draft.chance(0.6) else 1 for size in trailing)


def against(draft: Draft, shape: Sequence[int]) -> tuple[int, ...]:
    """A shape that broadcasts with this one, and may enlarge it."""
    if draft.chance(0.75):
        return within(draft, shape)
    grown = tuple(draft.size() if size == 1 else draft.pick(size, 1) for size in shape)
    return (draft.pick(1, 1, 2), *grown) if draft.chance(0.5) else grown


def _type_code(draft: Draft, x: Named, found: Signature) -> int:
    allowed = [dtype for dtype in found.outputs[0].dtypes if dtype is not STRING]
    if draft.chance(0.5):
        allowed = draft.random.sample(allowed, (len(allowed) + 1) // 2)
    return onnx_type(draft.any_type(allowed))


_BY_NAME: dict[str, Callable[[Draft, Named, Signature], Any]] = {
    "axis": lambda draft, x, _: axis(draft, x.rank),
    "axes": lambda draft, x, _: axes(draft, x.rank),
    "perm": lambda draft, x, _: permutation(draft, x.rank),
    "start": lambda draft, x, _: draft.between(-x.rank - 1, x.rank),
    "end": lambda draft, x, _: draft.between(-x.rank - 1, x.rank + 1),
    "k": lambda draft, x, _: draft.between(-2, 2),
    "p": lambda draft, x, _: draft.pick(1, 2, 2, 3),
    "size": lambda draft, x, _: draft.pick(1, 3, 3, 5),
    "epsilon": lambda draft, x, _: draft.pick(1e-5, 1e-3, 0.1, 0.5),
    "ratio": lambda draft, x, _: draft.pick(0.0, 0.25, 0.5),
    "cubic_coeff_a": lambda draft, x, _: draft.pick(-0.5, -0.75),
    "qk_matmul_output_mode": lambda draft, x, _: draft.between(0, 3),
    "kernel_shape": lambda draft, x, _: [draft.between(1, min(3, n)) for n in x.shape[2:]],
    "strides": lambda draft, x, _: several(draft, x.rank - 2, 1, 1, 2, 2, 3),
    "dilations": lambda draft, x, _: several(draft, x.rank - 2, 1, 1, 2),
    "pads": lambda draft, x, _: several(draft, 2 * (x.rank - 2), 0, 0, 1, 1, 2),
    **dict.fromkeys(("to", "dtype", "output_datatype"), _type_code),
}


def by_name(draft: Draft, x: Named, found: Signature, name: str) -> Any:
    """A value for an attribute or an input that steers the operator. None if we have no idea."""
    return _BY_NAME[name](draft, x, found) if name in _BY_NAME else None


def attribute(draft: Draft, x: Named, found: Signature, name: str) -> Any:
    """A value for any attribute of a node whose first operand is `x`, or None to leave it out."""
    if name in _LEFT_ALONE:
        return None
    if name in _BY_NAME:
        return by_name(draft, x, found, name)
    kind = found.attributes[name].kind
    if kind == AttributeProto.INT:
        return draft.pick(0, 1)
    if kind == AttributeProto.FLOAT:
        return draft.pick(0.25, 0.5, 1.0, 1.5, 2.0, 3.0)
    if kind == AttributeProto.STRING and name in _WORDS:
        described = described_words(found.schema.name, draft.opset, name)
        words = [word for word in _WORDS[name].split() if word in described]
        return draft.pick(*words) if words else None
    return None
