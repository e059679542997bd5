"""What a test gives as its transform, resolved and put in order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnx_assay.core.errors import OptionError
from onnx_assay.subjects import Chain, RuntimeHandle, TransformHandle, resolve


@dataclass(frozen=True)
class Pipeline:
    levels: tuple[tuple[TransformHandle, ...], ...]
    """Lowest first."""
    runtime: RuntimeHandle | None
    baseline: RuntimeHandle | None

    @property
    def spec(self) -> str:
        links = [*(link for level in self.levels for link in level), self.runtime]
        return "+".join(link.spec for link in links if link)


def pipeline_of(
    transform: Any,
    level: int | None,
    baseline: str | None,
    disable: Iterable[str],
    session_options: Mapping[str, Any] | None,
    timeout: float,
) -> Pipeline:
    entries = transform if isinstance(transform, list | tuple) else [transform]
    links: list[tuple[Any, int]] = []
    for entry in [transform] if _has_level(transform) else entries:
        subject, own = entry if _has_level(entry) else (entry, 1)
        found = resolve(subject, timeout=timeout)
        if level is None or own <= level or isinstance(found, RuntimeHandle):
            links += [(x, own) for x in (found.links if isinstance(found, Chain) else [found])]
    if not links:
        raise OptionError("no transform was given" + f" up to level {level}" * bool(entries) + ".")
    resolve([link for link, _ in links], warm=False)  # It refuses a runtime that is not last.
    last = resolve(links[-1][0], session_options=session_options, warm=False)
    assert not isinstance(last, Chain)
    links[-1] = last.without(disable), links[-1][1]
    runtime = links.pop()[0] if isinstance(last, RuntimeHandle) else None
    if baseline is not None and (runtime is None or not shows_graph(runtime)):
        raise OptionError(f"a baseline is a level of ONNX Runtime, and {last.name} has none.")
    levels = tuple(
        tuple(link for link, own in links if own == number)
        for number in sorted({own for _, own in links})
    )
    return Pipeline(levels, runtime, at_level(runtime, baseline) if runtime and baseline else None)


def _has_level(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], int)


def shows_graph(runtime: RuntimeHandle) -> bool:
    return hasattr(runtime.adapter, "optimize")


def at_level(runtime: RuntimeHandle, level: str) -> RuntimeHandle:
    """ONNX Runtime with the same options at another level, spelled `basic` or `ort:basic`."""
    assert runtime.adapter is not None
    levels = runtime.adapter.ABOUT.options["level"]
    variant = str(level).removeprefix(f"{runtime.name}:")
    if variant not in levels:
        raise OptionError(f"the baseline is one of {', '.join(levels)}, and not {level!r}.")
    return replace(runtime, parts=replace(runtime.parts, variant=variant))
