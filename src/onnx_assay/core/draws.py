"""Where the oracle's random numbers come from."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.reading import Reading, current_reading


@dataclass(frozen=True)
class Stream:
    """Nodes that read one stream get the same numbers."""

    name: str
    mirrored: bool = False
    """It gives `-z` for a normal `z`, and `1 - u` for a uniform `u`, which are as likely."""
    restarts: bool = False
    """It gives the same numbers in each turn of a loop."""


@dataclass
class Draws:
    seed: tuple[int, ...]
    streams: Mapping[str, Stream]
    """By a node's key. Any other node has a stream of its own."""
    turns: dict[Reading, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How often each node has drawn. Each walk has a reading of its own, and starts afresh."""


_current: ContextVar[Draws | None] = ContextVar("draws", default=None)


@contextmanager
def drawing(seed: tuple[int, ...], streams: Mapping[str, Stream] = {}) -> Iterator[Draws]:
    """Pin the draws: every walk in this block gets the same ones, and takes them as given."""
    draws = Draws(seed, streams)
    token = _current.set(draws)
    try:
        yield draws
    finally:
        _current.reset(token)


def are_pinned() -> bool:
    return _current.get() is not None


def draw(key: str, shape: tuple[int, ...], *, normal: bool) -> Data:
    """Standard normal or uniform numbers, for the node with this key."""
    draws, stream = _current.get(), Stream(key)
    seed: tuple[int, ...] = ()
    if draws is not None:
        stream, turns = draws.streams.get(key, stream), draws.turns[current_reading()]
        turns[key] += 1
        seed = (*draws.seed, 1 if stream.restarts else turns[key])
    generator = np.random.default_rng([zlib.crc32(stream.name.encode()), *seed])
    numbers = np.asarray(generator.standard_normal(shape) if normal else generator.random(shape))
    return np.asarray((0 if normal else 1) - numbers) if stream.mirrored else numbers
