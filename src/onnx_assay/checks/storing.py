"""Dataclasses to JSON's types and back, checked against their annotations."""

import math
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

_Kind = TypeVar("_Kind")
_hints = cache(get_type_hints)


def to_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    # JSON has no number for these.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def from_plain(kind: type[_Kind], plain: Any, what: str) -> _Kind:
    """Raises ValueError, naming the field. Keys that a later release added are passed over."""
    return cast(_Kind, _read(kind, plain, what))


def _read(kind: Any, plain: Any, what: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if plain is None and NoneType in parts else _read(parts[0], plain, what)
    if origin is tuple and isinstance(plain, list):
        kinds = [parts[0]] * len(plain) if parts[-1] is Ellipsis else parts
        if len(kinds) == len(plain):
            return tuple(_read(each, item, what) for each, item in zip(kinds, plain, strict=True))
    elif origin is dict and isinstance(plain, dict):
        return {key: _read(parts[1], item, what) for key, item in plain.items()}
    elif isinstance(kind, type) and is_dataclass(kind) and isinstance(plain, dict):
        for field in fields(kind):
            if field.name not in plain and field.default is field.default_factory is MISSING:
                raise ValueError(f'{what} has no "{field.name}".')
        hints = _hints(kind)
        return kind(
            **{key: _read(hints[key], plain[key], f'"{key}"') for key in hints.keys() & plain}
        )
    elif kind is float and (type(plain) in (int, float) or plain in ("inf", "-inf", "nan")):
        return float(plain)
    elif type(plain) is kind:
        return plain
    raise ValueError(f"{what} cannot be {str(plain)[:40]!r}.")
