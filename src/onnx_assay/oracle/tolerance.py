"""What a subject is allowed beyond its declared types, and how hard a walk looks."""

from dataclasses import dataclass
from typing import Any

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, DType
from onnx_assay.core.tensor import Tensor, Value


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0
    precision: DType | None = None
    """A narrower float type that the subject may compute in."""
    keeps_range: bool = False
    """The narrower type excuses its rounding, and not its overflow."""
    unnarrowed: frozenset[str] = frozenset()
    """Values that the narrower type does not feed, and that it therefore does not excuse."""

    def at(self, name: str) -> "Tolerance":
        return Tolerance(self.rtol, self.atol) if name in self.unnarrowed else self

    def narrows(self, dtype: DType) -> bool:
        narrow = self.precision
        return narrow is not None and dtype.is_continuous and narrow is not dtype

    def as_declared(self, seen: Any, value: Value) -> Any:
        """A model that was converted on purpose gives its values in the narrower type."""
        narrow = self.precision if self.keeps_range else None
        if narrow and isinstance(value, Tensor) and value.dtype.is_continuous:
            return (
                seen.astype(value.dtype.numpy)
                if getattr(seen, "dtype", None) == narrow.numpy
                else seen
            )
        return seen

    def _types(self, dtype: DType) -> tuple[DType, ...]:
        return (dtype, self.precision) if self.precision else (dtype,)

    def roundoff(self, dtype: DType) -> float:
        # In float64 the oracle rounds as much as the subject does.
        return max(max(kind.roundoff for kind in self._types(dtype)), 2 * FLOAT64.roundoff)

    def accumulator_roundoff(self, dtype: DType) -> float:
        return min(self.roundoff(dtype), FLOAT32.roundoff)

    @property
    def narrow_accumulator(self) -> DType | None:
        """The standard asks for no wider one. A converted model runs on the oracle, which has."""
        return None if self.keeps_range else self.precision

    def underflow(self, dtype: DType) -> float:
        return max(kind.underflow for kind in self._types(dtype))

    def highest(self, dtype: DType) -> float:
        if self.keeps_range:
            return dtype.highest
        return min(kind.highest for kind in self._types(dtype))


@dataclass(frozen=True)
class Stage:
    """The lanes of a walk, in three groups, and the score above which a value fails."""

    threshold: float
    plain: int
    wide: int = 0
    """Lanes with their noise magnified, so that it survives their own rounding and a kink."""
    loose: int = 0
    """Lanes that also allow a sum to be regrouped. They never move a step in a function."""
    sums_in_order: bool = False
    """Each sum is also added up term by term, which is slow."""

    @property
    def thorough(self) -> bool:
        return self.wide > 0

    @property
    def gains(self) -> tuple[float, ...]:
        return (1.0,) * self.plain + (MAGNIFIED,) * self.wide + (1.0,) * self.loose

    @property
    def strict(self) -> int:
        """How many lanes come before the loose ones."""
        return self.plain + self.wide


MAGNIFIED = 8.0
QUICK = Stage(threshold=8, plain=4)
CONVICTION = Stage(threshold=16, plain=8, wide=8, loose=4)
LAST_APPEAL = Stage(threshold=16, plain=8, wide=8, loose=4, sums_in_order=True)
COARSEST = 0.25
"""A pass at a coarser resolution than this says nothing."""
