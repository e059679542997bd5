"""A subject that the user wrote, made to look like an adapter."""

import copy
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..adapters import About


def find(reference: str) -> Any:
    """The subject at `module:name`. A class stands for its instance."""
    found = pkgutil.resolve_name(reference)
    return found() if isinstance(found, type) else found


def switch_off(subject: Any, off: Sequence[str]) -> Any:
    return subject.without(tuple(off)) if off else subject


def call_transform(subject: Any, model: Any) -> Any:
    onnx_ir = sys.modules.get("onnx_ir")
    if onnx_ir and isinstance(subject, onnx_ir.passes.PassBase):
        return onnx_ir.to_proto(subject(onnx_ir.from_proto(model)).model)
    return subject(model)


class Own:
    def __init__(self, subject: Any) -> None:
        runs = callable(getattr(subject, "run", None))
        if not runs and not callable(subject):
            raise TypeError(
                f"a {type(subject).__name__} is not a subject. A runtime has run(model, inputs), "
                "and a transform is called with a model"
            )
        name = getattr(subject, "name", None) or getattr(subject, "__name__", None)
        self.ABOUT = About(str(name or type(subject).__name__), "runtime" if runs else "transform")
        self._subject = subject

    def describe(self) -> dict[str, Any]:
        return {
            "version": str(getattr(self._subject, "version", "")),
            "observes": hasattr(self._subject, "observe"),
        }

    def passes(self) -> list[str]:
        switchable = hasattr(self._subject, "without")
        return list(map(str, getattr(self._subject, "passes", ()))) if switchable else []

    def load(self, model: Any, off: Sequence[str]) -> Callable[[dict[str, Any]], Any]:
        subject = switch_off(self._subject, off)
        # The model is kept for the next inputs, and the subject may change what it is given.
        return lambda inputs: subject.run(copy.deepcopy(model), inputs)

    def observe(self, model: Any, off: Sequence[str], inputs: dict[str, Any]) -> Any:
        return switch_off(self._subject, off).observe(model, inputs)

    def transform(self, model: Any, off: Sequence[str]) -> Any:
        return call_transform(switch_off(self._subject, off), model)
