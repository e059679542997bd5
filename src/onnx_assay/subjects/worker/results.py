"""Checking that what a subject returned is values at all."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Nonsense(Exception):
    pass


def as_values(result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        raise Nonsense(f"it returned a {type(result).__name__}, and not a dict of values by name")
    return {name: _as_value(value, name) for name, value in result.items()}


def _as_value(value: Any, name: str) -> Any:
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_as_value(item, name) for item in value]
    if isinstance(value, Mapping):
        keys = [key.item() if isinstance(key, np.generic) else key for key in value]
        if all(isinstance(key, int | str) for key in keys):
            return {k: _as_value(item, name) for k, item in zip(keys, value.values(), strict=True)}
    elif hasattr(value, "__array__") or isinstance(value, int | float):
        array = np.asarray(value)
        if array.dtype.kind in "OUST":
            texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
            if all(isinstance(text, str) for text in texts):
                return np.array(list(map(str, texts)), object).reshape(array.shape)
        elif _is_numeric(array.dtype):
            return array
        raise Nonsense(f"it returned an array of {array.dtype} for {name!r}")
    raise Nonsense(f"it returned a {type(value).__name__} for {name!r}, and not an array")


def _is_numeric(dtype: Any) -> bool:
    if dtype.type.__module__.startswith("ml_dtypes"):
        return True
    return dtype.kind in "biufc" and dtype.type not in (np.longdouble, np.clongdouble)
