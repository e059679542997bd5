"""Bounds on the work that one model can ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace

from onnx_assay.core.errors import LimitError, OptionError


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 8 * 2**30
    loop_iterations: int = 100_000
    nesting_depth: int = 64
    nodes: int = 1_000_000


_DEFAULTS = Limits()
_current = ContextVar("limits", default=_DEFAULTS)


def current_limits() -> Limits:
    return _current.get()


@contextmanager
def limits(**bounds: int) -> Iterator[None]:
    """Within the block, change `tensor_bytes`, `loop_iterations`, `nesting_depth` or `nodes`."""
    known = [field.name for field in fields(Limits)]
    for name, bound in bounds.items():
        if name not in known:
            raise OptionError(f"there is no limit called {name!r}. The limits: {', '.join(known)}.")
        if bound < 1:
            raise OptionError(f"the limit {name} must be at least 1, and {bound} was given.")
    token = _current.set(replace(_current.get(), **bounds))
    try:
        yield
    finally:
        _current.reset(token)


def enforce(limit: str, amount: int, what: str) -> None:
    """Refuse `amount` if it is past the named limit. `what` says what was asked for."""
    bound = getattr(_current.get(), limit)
    if amount > bound:
        raise LimitError(
            f"{what}, which is past the limit {limit}={bound}. Raise it with --limit {limit}=N."
        )
