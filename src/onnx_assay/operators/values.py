"""Between the values that users and subjects hold and the values that rules take."""

from typing import Any, cast

import numpy as np
import onnx

from onnx_assay.core.tensor import Array, Maybe, Table, TensorList, Value
from onnx_assay.models import element_type


def to_value(given: Any, declared: onnx.TypeProto) -> Value:
    """From an array, a list for a sequence, a dict for a map, or `None` for an empty optional."""
    if declared.HasField("optional_type"):
        return Maybe(None if given is None else to_value(given, declared.optional_type.elem_type))
    if isinstance(given, list):
        inner = declared.sequence_type.elem_type
        items = tuple(to_value(item, inner) for item in given)
        if inner.tensor_type.elem_type:
            return TensorList(items, element_type(inner.tensor_type.elem_type))
        return TensorList(items, getattr(items[0], "dtype", None) if items else None)
    if isinstance(given, dict):
        kinds = declared.map_type.key_type, declared.map_type.value_type.tensor_type.elem_type
        keys, values = (
            Array.of(np.array(list(part), element_type(kind).numpy if kind else None))
            for part, kind in zip((given, given.values()), kinds, strict=True)
        )
        return Table(keys, values)
    return Maybe(None) if given is None else Array.of(np.asarray(given))


def from_value(value: Value) -> Any:
    """The inverse of `to_value`, in the declared types."""
    if isinstance(value, TensorList):
        return [from_value(item) for item in value.items]
    if isinstance(value, Maybe):
        return None if value.content is None else from_value(value.content)
    if isinstance(value, Table):
        keys, values = from_value(value.keys).tolist(), from_value(value.values).tolist()
        return dict(zip(keys, values, strict=True))
    return cast(Array, value).declared()
