"""One file a tool. Each has an `ABOUT`, and imports its tool only inside its functions.

| Function | |
|---|---|
| `load(model, off, **options)` | A runtime: a function from inputs to outputs, both by name |
| `transform(model, off, **options)` | A transform: the new `ModelProto` |
| `passes(**options)` | Optional: the names that `off` may hold |
| `fired(model, off, **options)` | Optional: the passes that changed the model |
| `optimize(model, off, target, apart, **options)` | Optional: save the graph that really runs |
| `verify(**options)` | Optional: raise if this installation cannot honour the options |
| `workaround(off, **options)` | Optional: the line of code that turns these passes off |

Reproducers hold a copy of `load` or `transform`, with whatever it uses in this folder.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class About:
    name: str
    kind: Literal["runtime", "transform"]
    module: str = ""
    """What a worker imports before it reports that it is ready."""
    distribution: str = ""
    extra: str = ""
    """This project's extra that installs the tool."""
    takes: Literal["proto", "path", "path-or-bytes"] = "proto"
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each option's choices, the default first. One with none listed takes any text."""
    variant: str = ""
    """The option that is written after the colon."""
    always_present: tuple[str, ...] = ()
    """The variants that every installation has, for which nobody waits on `verify`."""
    unsupported: str = ""
    """A pattern for the errors with which the tool says that it lacks something."""
    pass_groups: tuple[str, ...] = ()
    """Names that turn several passes off at once."""


def quoted(names: Iterable[str]) -> str:
    """Names as a Python list."""
    return json.dumps(list(names))
