"""Holding the shapes that a model declares on its inner values against the real ones.

A proof ignores them, but runtimes believe them: one folds `Shape` of a value to what is declared.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnx_assay.core.instructions import Instruction, Untyped, needed
from onnx_assay.core.sizes import Size, Truth, every, shape_text
from onnx_assay.core.symbolic import Formula, Knowledge, symbols_in
from onnx_assay.core.tensor import Tensor
from onnx_assay.models import element_type
from onnx_assay.operators import Plan
from onnx_assay.proof.domain import suggested_sizes
from onnx_assay.proof.walking import Trace, declared_size


class Declared(NamedTuple):
    code: int
    sizes: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        sizes = ("?" if size is None else size for size in self.sizes or ())
        kind = str(element_type(self.code)) if self.code else ""
        return kind + ("" if self.sizes is None else shape_text(sizes))

    def holds(self, value: Tensor, named: Mapping[str, Size]) -> Truth:
        """`named` are the sizes of the inputs' axes. Any other name promises nothing."""
        if self.code and element_type(self.code) is not value.dtype:
            return False
        if self.sizes is None:
            return True
        wanted = [named.get(size) if isinstance(size, str) else size for size in self.sizes]
        pairs = zip(value.shape, wanted, strict=False)
        return len(wanted) == value.rank and every(a == b for a, b in pairs if b is not None)


def declared_in(plan: Plan, *, outputs: bool = False) -> dict[str, Declared]:
    """Of one graph's inner tensors."""
    found = {}
    by_type: dict[bytes, Declared] = {}  # Most values share theirs with others.
    for value in (*plan.graph.value_info, *(plan.graph.output if outputs else ())):
        name, kind = value.name, value.type.tensor_type
        if name in plan.producers and (outputs or name not in plan.outputs):
            if (key := kind.SerializeToString()) not in by_type:
                sizes = tuple(map(declared_size, kind.shape.dim[:]))
                by_type[key] = Declared(kind.elem_type, sizes if kind.HasField("shape") else None)
            found[name] = by_type[key]
    return found


def named_sizes(plan: Plan, inputs: Mapping[str, object]) -> dict[str, Size]:
    return {
        name: size
        for value in plan.graph.input
        if not isinstance(inputs.get(value.name), Untyped)
        for dim, size in zip(
            value.type.tensor_type.shape.dim,
            getattr(inputs.get(value.name), "shape", ()),
            strict=False,
        )
        if isinstance(name := declared_size(dim), str)
    }


def wrongly_declared(
    trace: Trace, knowledge: Knowledge, inputs: Mapping[str, Instruction], *, outputs: bool = False
) -> Iterator[tuple[str, Formula | None]]:
    """Each declaration that may not hold, with the condition on which it does."""
    named, plans = named_sizes(trace.plan, inputs), {}
    seen: set[Truth] = {True}
    for visit in trace.visits.values():
        plan = visit.scope.plan
        if plan not in plans:
            plans[plan] = declared_in(plan, outputs=outputs)
        for name, item in zip(visit.step.outputs, visit.results, strict=False):
            declared = plans[plan].get(name)
            if not declared or not isinstance(item, Instruction) or isinstance(item, Untyped):
                continue
            holds = declared.holds(item, named)
            # A branch knows more of the sizes than the main program does.
            known = item.region.knowledge if item.region and plan is not trace.plan else knowledge
            if holds not in seen and _may_fail(holds, item, known, inputs):
                text = f"{name!r} is declared as {declared}, and is {item!r}"
                yield text, holds if isinstance(holds, Formula) else None
            seen.add(holds)


def _may_fail(
    holds: Truth, item: Instruction, knowledge: Knowledge, inputs: Mapping[str, Instruction]
) -> bool:
    truth = knowledge.truth(holds)
    if truth is not None or not isinstance(holds, Formula):
        return not truth
    sources = [atom.source for atom in symbols_in([holds]) if atom.source is not None]
    if any(source.name == "nonzero" for source in sources):
        return True
    # An opaque node may need sizes that we know nothing of.
    return bool(suggested_sizes(knowledge, inputs, [holds])) and all(
        part.name != "opaque" for part in needed([item])
    )
