"""ONNX's function bodies: each operator that has one is replaced by it."""

from collections.abc import Sequence
from typing import Any

from . import About

ABOUT = About("onnx-expand", "transform", module="onnx.inliner", distribution="onnx")


def transform(model: Any, off: Sequence[str]) -> Any:
    from onnx import inliner

    return inliner.inline_selected_functions(model, [], exclude=True, inline_schema_functions=True)
