"""ONNX's version converter."""

from collections.abc import Sequence
from typing import Any

from . import About

ABOUT = About(
    "onnx-convert",
    "transform",
    module="onnx.version_converter",
    distribution="onnx",
    options={"opset": ()},
    variant="opset",
    unsupported=(
        r"No Adapter (To|From|For)|No Previous Version of|not supported in Opset Version"
        r"|for this version conversion|not supported when converting|isUnallowed"
    ),
)


def transform(model: Any, off: Sequence[str], opset: str) -> Any:
    from onnx import version_converter

    return version_converter.convert_version(model, int(opset))


def verify(opset: str) -> None:
    from onnx import defs

    if not opset.isdecimal() or not 1 <= int(opset) <= defs.onnx_opset_version():
        raise ValueError(f"an opset is a number from 1 to {defs.onnx_opset_version()}, not {opset}")
