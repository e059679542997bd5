"""onnxoptimizer, with its default passes."""

from collections.abc import Sequence
from typing import Any

from . import About, quoted

ABOUT = About(
    "onnxoptimizer",
    "transform",
    module="onnxoptimizer",
    distribution="onnxoptimizer",
    extra="onnxoptimizer",
)


def passes() -> list[str]:
    import onnxoptimizer

    return list(onnxoptimizer.get_fuse_and_elimination_passes())


def transform(model: Any, off: Sequence[str]) -> Any:
    import onnxoptimizer

    return onnxoptimizer.optimize(model, [name for name in passes() if name not in off])


def workaround(off: Sequence[str]) -> str:
    kept = f"p for p in onnxoptimizer.get_fuse_and_elimination_passes() if p not in {quoted(off)}"
    return f"onnxoptimizer.optimize(model, [{kept}])"
