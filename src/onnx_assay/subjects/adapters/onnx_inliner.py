"""ONNX's own inliner, on a model's local functions."""

from collections.abc import Sequence
from typing import Any

from . import About

ABOUT = About("onnx-inliner", "transform", module="onnx.inliner", distribution="onnx")


def transform(model: Any, off: Sequence[str]) -> Any:
    from onnx import inliner

    return inliner.inline_local_functions(model)
