"""A program: what a traced model computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx_assay.core.instructions import Instruction, Region, needed
from onnx_assay.core.printing import program_text


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Instruction, ...]
    outputs: tuple[Instruction, ...]
    region: Region
    describe: Callable[[Any], str] = field(default=str, repr=False)
    """Names the node that an instruction came from."""

    @property
    def instructions(self) -> list[Instruction]:
        """All that the outputs need, nested ones too, each after its operands."""
        return needed(self.outputs)

    def __str__(self) -> str:
        return program_text(self.inputs, self.outputs, self.region, self.describe)
