"""ONNX's reference evaluator."""

from collections.abc import Callable, Sequence
from typing import Any

from . import About, by_name

ABOUT = About(
    "onnx-reference",
    "runtime",
    module="onnx.reference",
    distribution="onnx",
    unsupported=r"^RuntimeImplementationError|^RuntimeContextError|No implementation for operator",
)


def load(model: Any, off: Sequence[str]) -> Callable[[Any], Any]:
    from onnx.reference import ReferenceEvaluator

    evaluator: Any = ReferenceEvaluator(model)
    return lambda inputs: by_name(evaluator.run(None, inputs), model.graph)
