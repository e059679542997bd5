"""What each input is for, as far as the graph tells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.tensor import Array
from onnx_assay.inputs.wishes import Slot
from onnx_assay.operators import Plan, Step

# These pass on their first input's elements.
_CARRIERS = {
    *("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Gather", "GatherND", "GatherElements", "Concat"),
}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
# The position of the input that holds indices.
_INDEXED = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "MaxUnpool"), 1),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), 1),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 1),
    **dict.fromkeys(("RoiAlign", "GroupedMatMul"), 2),
    "RotaryEmbedding": 3,
}
# The positions of inputs that say what a node does, and are not what it works on.
_STEERING = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Squeeze", "Unsqueeze", "Split"), (1,)),
    **dict.fromkeys(("CumSum", "Trilu", "OneHot", "SequenceAt", "ReverseSequence"), (1,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "SplitToSequence", "CumProd"), (1,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (4,)),
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Resize", "Upsample", "Slice"), (1, 2, 3, 4)),
    "Range": (0, 1, 2),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "MaxUnpool": (2,),
}
_SMALL = 1024  # Elements of a constant that may be a list of things to compare with.


class Role(Enum):
    DATA = "data"
    INDEX = "index"
    MASK = "mask"
    LENGTH = "length"
    STEERING = "steering"


@dataclass(frozen=True)
class Use:
    role: Role
    landmarks: tuple[float | str, ...]
    """Constants that it is compared with."""


class Flow:
    """Who reads and writes each value, in the main graph and the nested ones."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps = list(plan.all_steps())
        self._plans = [plan, *(body for step in self.steps for body in step.bodies.values())]

    @cached_property
    def _readers(self) -> dict[str, list[tuple[Step, int]]]:
        readers = defaultdict(list)
        for step in self.steps:
            for position, name in enumerate(step.inputs):
                readers[name].append((step, position))
        return readers

    @cached_property
    def _producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs}

    def use_of(self, slot: Slot) -> Use:
        uses = list(self._uses(slot.name))
        kinds = {(step.node.op_type, position) for step, position in uses}
        others = [
            name
            for step, position in uses
            if step.node.op_type in _COMPARISONS
            for name in step.inputs[1 - position : 2 - position]
        ]
        landmarks = self.constants(others, through=_CARRIERS)
        landmarks += [key for step, _ in uses for key in _keys(step)]
        rank, role = len(slot.dims or ()), Role.DATA
        if any(position in _STEERING.get(op, ()) for op, position in kinds) or any(
            op.startswith("Reduce") and position == 1 for op, position in kinds
        ):
            role = Role.STEERING
        elif slot.dtype.is_integer and any(_INDEXED.get(op) == at for op, at in kinds):
            role = Role.INDEX
        elif rank >= 2 and ("mask" in slot.name.lower() or self._is_mask(slot, uses)):
            role = Role.MASK
        elif slot.dtype.is_integer and rank <= 1 and any(map(self._is_count, others)):
            role = Role.LENGTH
        return Use(role, tuple(dict.fromkeys(landmarks)))

    def _uses(self, name: str) -> Iterator[tuple[Step, int]]:
        pending, seen = [name], {name}
        while pending:
            for step, position in self._readers.get(pending.pop(), ()):
                yield step, position
                op = step.node.op_type
                if op in _CARRIERS and (position == 0 or op == "Concat"):
                    pending += [output for output in step.outputs if output not in seen]
                    seen.update(step.outputs)

    def _is_mask(self, slot: Slot, uses: list[tuple[Step, int]]) -> bool:
        """Integers that the graph turns into floats and takes from 1, or turns into bools."""
        casts = [step.attributes.get("to") for step, _ in uses if step.node.op_type == "Cast"]
        flipped = any(
            step.node.op_type == "Sub" and position == 1 and self.constants(step.inputs[:1]) == [1]
            for step, position in uses
        )
        return slot.dtype.is_integer and bool(casts) and (flipped or 9 in casts)

    def _is_count(self, name: str) -> bool:
        step = self._producers.get(name)
        while step is not None and step.node.op_type in _CARRIERS:
            step = self._producers.get(step.inputs[0])
        return step is not None and step.node.op_type == "Range"

    def constants(
        self, names: Iterable[str], through: set[str] | None = None, budget: int = 200
    ) -> list[float | str]:
        """The elements of the small constants behind some values, nearest first."""
        found: list[float | str] = []
        pending = list(dict.fromkeys(names))
        for name in pending:
            step, data = self._producers.get(name), self._constant(name)
            if data is not None and data.size <= _SMALL:
                found += [item for item in data.ravel().tolist() if item == item]
            elif step is not None and len(pending) < budget:
                if through is None:
                    pending += [read for read in step.reads if read not in pending]
                elif step.node.op_type in through:
                    pending.append(step.inputs[0])
        return found

    def _constant(self, name: str) -> Data | None:
        step = self._producers.get(name)
        if step is not None and step.node.op_type == "Constant":
            value = next((item for key, item in step.attributes.items() if key != "call"), None)
            return value.data if isinstance(value, Array) else np.array(value)
        for plan in self._plans:
            if name in plan.initializers and np.prod(plan.initializers[name].dims) <= _SMALL:
                return plan.initializer(name).data
        return None

    def inputs_behind(self, step: Step) -> set[str]:
        """The inputs that a node depends on, with those that lead into its subgraph."""
        outer = next(
            top
            for top in self.plan.steps
            if top is step or any(step in body.all_steps() for body in top.bodies.values())
        )
        cone = self.plan.cone(filter(None, outer.outputs))
        return {name for earlier in cone.steps for name in earlier.reads} & {*self.plan.inputs}


def _keys(step: Step) -> list[float | str]:
    """What an encoder looks its input up in."""
    lists = [
        value.data.ravel().tolist() if isinstance(value, Array) else list(value)
        for name, value in step.attributes.items()
        if name.startswith(("keys_", "cats_", "pool_", "stopwords")) or name.endswith("vocabulary")
        if value is not None
    ]
    return [key for keys in lists for key in keys[:_SMALL]]
