"""What the pytest plugin tells the assertions of the test that is running."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Context:
    seed: int = 0
    repro: Path | None = None
    """Where reproducers go."""
    diagnose: bool = True
    skips_unsupported: bool = False
    """The test did not choose its subject, so it cannot insist on what that supports."""
    seeds: set[int] = field(default_factory=set)
    """Those that the test's assertions have used."""


running: ContextVar[Context | None] = ContextVar("running", default=None)


def current() -> Context:
    return running.get() or Context()
