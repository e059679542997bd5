"""onnxsim."""

from collections.abc import Sequence
from typing import Any

from . import About, call

ABOUT = About("onnxsim", "transform", module="onnxsim", distribution="onnxsim", extra="onnxsim")

_STAGES = ("constant_folding", "shape_inference")


def passes() -> list[str]:
    from onnxsim.onnx_simplifier import C

    C._list_other_optimizers()  # Registers some of the default ones as it goes.
    return [*C._list_optimizers(), *_STAGES]


def _arguments(off: Sequence[str]) -> dict[str, Any]:
    skipped = [name for name in off if name not in _STAGES]
    stages = {f"skip_{name}": True for name in off if name in _STAGES}
    return {"skipped_optimizers": skipped, **stages} if skipped else stages


def transform(model: Any, off: Sequence[str]) -> Any:
    import onnxsim

    return onnxsim.simplify(model, **_arguments(off))[0]


def workaround(off: Sequence[str]) -> str:
    return call("onnxsim.simplify", _arguments(off))
