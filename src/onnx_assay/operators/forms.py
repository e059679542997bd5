"""Forms that a rule accepts because real models use them, and that the text does not promise.

A rule names its test for them as `underspecified`. The tests that several families share are here.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_assay.core.dtypes import FLOAT64
from onnx_assay.core.tensor import Array


@dataclass(frozen=True)
class Form:
    """A node that its rule accepts, with the values that it was given."""

    opset: int
    operands: Mapping[int, Array]
    """The tensors among its inputs, by position."""
    attributes: Mapping[str, Any]
    written: Collection[str]
    """The attributes that the node spells out."""

    def either(self, position: int, attribute: str) -> Any:
        """What was an attribute in old opsets and is an input now, as plain numbers."""
        given = self.operands.get(position)
        return self.attributes.get(attribute) if given is None else given.data.tolist()


FormTest: TypeAlias = Callable[[Form], bool]


def always(form: Form) -> bool:
    return True


def on_doubles(form: Form) -> bool:
    """The formula has exact constants, and the standard's function body rounds them to float32."""
    return form.operands[0].dtype is FLOAT64


def doubles_with_a_decimal_default(form: Form) -> bool:
    """A default such as 0.01 may be read as a float32, or as it is written."""
    defaults = [value for name, value in form.attributes.items() if name not in form.written]
    return on_doubles(form) and any(isinstance(x, float) and x * 256 % 1 for x in defaults)
