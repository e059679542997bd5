"""onnxslim."""

from collections.abc import Sequence
from typing import Any

from . import About, call

ABOUT = About("onnxslim", "transform", module="onnxslim", distribution="onnxslim", extra="onnxslim")

_STAGES = (
    *("constant_folding", "graph_fusion", "dead_node_elimination"),
    *("subexpression_elimination", "weight_tying"),
)


def passes() -> list[str]:
    from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

    return [*DEFAULT_FUSION_PATTERNS, *_STAGES, "shape_inference"]


def _arguments(off: Sequence[str]) -> dict[str, Any]:
    arguments = {
        "skip_fusion_patterns": [name for name in off if name not in (*_STAGES, "shape_inference")],
        "skip_optimizations": [name for name in off if name in _STAGES],
        "no_shape_infer": "shape_inference" in off,
    }
    return {key: value for key, value in arguments.items() if value}


def transform(model: Any, off: Sequence[str]) -> Any:
    import onnxslim

    return onnxslim.slim(model, **_arguments(off))


def workaround(off: Sequence[str]) -> str:
    return call("onnxslim.slim", _arguments(off))
