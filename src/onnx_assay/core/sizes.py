"""Sizes, which are plain integers in a run and expressions in a trace.

Rules use the functions here where plain Python would branch on a size. Taking the truth of a
condition that cannot be decided raises `Undecided`, and the node then does not trace.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TypeAlias


class Undecided(Exception):
    """A rule needed a size or a value that a trace does not know."""


# Neither class below has `ABC` as a base, which would make every `isinstance` on a size slow.
class Condition:
    """A comparison of sizes that was not decided when it was made."""

    @abstractmethod
    def decided(self) -> bool | None:
        """Its truth given what is known now, if that settles it."""

    @abstractmethod
    def negated(self) -> "Truth": ...

    @abstractmethod
    def pick(self, then: "Size", otherwise: "Size") -> "Size": ...

    @abstractmethod
    def __and__(self, other: "Truth") -> "Truth": ...

    @abstractmethod
    def __or__(self, other: "Truth") -> "Truth": ...

    def __rand__(self, other: "Truth") -> "Truth":
        return self & other

    def __ror__(self, other: "Truth") -> "Truth":
        return self | other

    def __bool__(self) -> bool:
        truth = self.decided()
        if truth is None:
            raise Undecided(f"cannot tell whether {self}")
        return truth


class Symbolic:
    """An integer that depends on the sizes, or the values, of a model's inputs."""

    @abstractmethod
    def __add__(self, other: "Size") -> "Size": ...

    @abstractmethod
    def __mul__(self, other: "Size") -> "Size": ...

    @abstractmethod
    def __floordiv__(self, other: "Size") -> "Size": ...

    @abstractmethod
    def __rfloordiv__(self, other: "Size") -> "Size": ...

    @abstractmethod
    def __eq__(self, other: "Size") -> "Truth": ...  # type: ignore[override]

    @abstractmethod
    def __ge__(self, other: "Size") -> "Truth": ...

    @abstractmethod
    def __hash__(self) -> int: ...

    @abstractmethod
    def smaller(self, other: "Size") -> "Size": ...

    @abstractmethod
    def larger(self, other: "Size") -> "Size": ...

    @abstractmethod
    def broadcast(self, other: "Size") -> "Size": ...

    def __radd__(self, other: "Size") -> "Size":
        return self + other

    def __rmul__(self, other: "Size") -> "Size":
        return self * other

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: "Size") -> "Size":
        return other - other // self * self

    def __ne__(self, other: "Size") -> "Truth":  # type: ignore[override]
        return negated(self == other)

    def __gt__(self, other: "Size") -> "Truth":
        return self >= other + 1

    def __lt__(self, other: "Size") -> "Truth":
        return negated(self >= other)

    def __le__(self, other: "Size") -> "Truth":
        return negated(self > other)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        raise Undecided(f"the size {self} is not a number")


Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]
Truth: TypeAlias = bool | Condition

size_watcher: ContextVar[Callable[[int, int], None] | None] = ContextVar("watcher", default=None)
"""Is told of each two numbers of which a rule takes the smaller or the larger."""


def negated(condition: Truth) -> Truth:
    return condition.negated() if isinstance(condition, Condition) else not condition


def known(condition: Truth) -> bool:
    """Whether the condition certainly holds. Use it only to take a shortcut."""
    return condition.decided() is True if isinstance(condition, Condition) else bool(condition)


def every(conditions: Iterable[Truth]) -> Truth:
    result: Truth = True
    for condition in conditions:
        result = result & condition
    return result


def same_shape(left: Sequence[Size], right: Sequence[Size]) -> Truth:
    return len(left) == len(right) and every(a == b for a, b in zip(left, right, strict=True))


def pick(condition: Truth, then: Size, otherwise: Size) -> Size:
    if isinstance(condition, Condition):
        return condition.pick(then, otherwise)
    return then if condition else otherwise


def smaller(a: Size, b: Size) -> Size:
    if isinstance(a, Symbolic):
        return a.smaller(b)
    return b.smaller(a) if isinstance(b, Symbolic) else min(_watched(a, b))


def larger(a: Size, b: Size) -> Size:
    if isinstance(a, Symbolic):
        return a.larger(b)
    return b.larger(a) if isinstance(b, Symbolic) else max(_watched(a, b))


def _watched(a: int, b: int) -> tuple[int, int]:
    if watcher := size_watcher.get():
        watcher(a, b)
    return a, b


def clamp(size: Size, low: Size, high: Size) -> Size:
    """`high` wins where the bounds cross."""
    return smaller(larger(size, low), high)


def ceil_quotient(a: Size, b: Size) -> Size:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def quotient(a: Size, b: Size) -> Size:
    """`a / b` rounded towards zero."""
    a, b = pick(b < 0, -a, a), pick(b < 0, -b, b)
    return pick(a >= 0, a // b, -(-a // b))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def broadcast_size(a: Size, b: Size) -> Size:
    """The size that two sizes broadcast to, given that they do."""
    if isinstance(a, Symbolic):
        return a.broadcast(b)
    if isinstance(b, Symbolic):
        return b.broadcast(a)
    return b if a == 1 else a


def shape_text(shape: Iterable[object]) -> str:
    return f"[{','.join(map(str, shape))}]"
