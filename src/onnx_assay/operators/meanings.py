"""What an operand means. A rule says so in its signature: `def gather(x: Carried, at: Index)`.

Each alias is a `Tensor` to the rule. To add to one, annotate it again:
`Annotated[Index, Meaning(negative_since=11)]`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Annotated, Any, TypeAlias, get_args, get_origin

from onnx_assay.core.tensor import Tensor

Attributes: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Mapping[int, tuple[int, ...]]
"""Of a node's inputs, by position."""


class Role(Enum):
    DATA = "data"
    INDEX = "index"
    """Positions in a table or along an axis."""
    MASK = "mask"
    """1 for an element that counts, and 0 for padding."""
    LENGTH = "length"
    """How many elements of a sequence count."""
    CACHE = "cache"
    """State that an earlier call gave."""
    STEERING = "steering"
    """It says what the node does, as a shape, axes or a trip count do."""


@dataclass(frozen=True)
class Meaning:
    role: Role = Role.DATA
    passed_on: bool = False
    """Its elements reach the result, only moved, converted or cut into words."""
    compared: bool = False
    """It is compared with the node's other operands that say so."""
    compared_with: tuple[str, ...] = ()
    """The attributes that hold the keys, categories or thresholds that it is compared with."""
    only_listed: Callable[[Attributes], bool] | None = None
    """Whether any value but those of `compared_with` is invalid."""
    patterns: Callable[[Attributes], Iterable[str]] | None = None
    """The regular expressions that the node looks for in it."""
    negative_since: int | None = None
    """The opset from which a negative element counts from the end."""
    bounds: tuple[float, float] | None = None
    """The values that the text defines. The second is not included."""
    signed: bool = False
    """The text also defines the negatives of its `bounds`, though models seldom have them."""
    edges: tuple[int, ...] = ()
    """Values that are hard for the node where they meet the edges of its other operands."""
    longest: Callable[[Shapes], int | None] | None = None
    """As a length, the most that the shapes of the node's operands allow."""
    ranks: tuple[int, ...] | None = None
    """The ranks that the text asks for. The rule may take more, where exporters give more."""

    def counts_from_end(self, opset: int) -> bool:
        return self.negative_since is not None and opset >= self.negative_since


PLAIN = Meaning()
NEGATIVES_CAME = 11
"""The opset that let axes and indices count from the end."""

Carried: TypeAlias = Annotated[Tensor, Meaning(passed_on=True)]
Compared: TypeAlias = Annotated[Tensor, Meaning(compared=True)]
Index: TypeAlias = Annotated[Tensor, Meaning(Role.INDEX)]
SignedIndex: TypeAlias = Annotated[Index, Meaning(negative_since=1)]
Mask: TypeAlias = Annotated[Tensor, Meaning(Role.MASK)]
Length: TypeAlias = Annotated[Tensor, Meaning(Role.LENGTH)]
Cache: TypeAlias = Annotated[Tensor, Meaning(Role.CACHE)]
Steering: TypeAlias = Annotated[Tensor, Meaning(Role.STEERING)]
Scalar: TypeAlias = Annotated[Tensor, Meaning(ranks=(0,))]
SteeringScalar: TypeAlias = Annotated[Steering, Meaning(ranks=(0,))]
SteeringList: TypeAlias = Annotated[Steering, Meaning(ranks=(1,))]
Axes: TypeAlias = Annotated[SteeringList, Meaning(negative_since=NEGATIVES_CAME)]
Probability: TypeAlias = Annotated[Tensor, Meaning(bounds=(0, math.nextafter(1, 2)))]
Scale: TypeAlias = Annotated[Tensor, Meaning(bounds=(math.ulp(0), math.inf))]


def meaning_of(annotation: Any) -> Meaning:
    """Also of an optional operand. A later annotation adds to an earlier one."""
    meaning = PLAIN
    for part in get_args(annotation):
        more = part if isinstance(part, Meaning) else meaning_of(part)
        said = {item.name: getattr(more, item.name) for item in fields(more)}
        meaning = replace(meaning, **{k: v for k, v in said.items() if v != getattr(PLAIN, k)})
    return meaning


def bare(annotation: Any) -> Any:
    """The type without its meaning."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[0]
    if type(None) in get_args(annotation) and len(get_args(annotation)) == 2:
        return bare(get_args(annotation)[0]) | None
    return annotation
