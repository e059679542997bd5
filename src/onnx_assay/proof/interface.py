"""Comparing what two models take and give, which needs no operator's rule."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import onnx

from onnx_assay.core.errors import LimitError, ModelError
from onnx_assay.core.instructions import Instruction, Untyped, needed
from onnx_assay.core.program import Program
from onnx_assay.core.symbolic import Formula, Knowledge
from onnx_assay.models import Model, captured_names, element_type
from onnx_assay.operators import plan_of
from onnx_assay.proof.domain import suggested_sizes
from onnx_assay.proof.lowering import lower
from onnx_assay.proof.passes import MAX_LEVEL
from onnx_assay.proof.walking import declared_size


def interface_difference(before: Model, after: Model) -> tuple[list[str], list[str]]:
    """The problems, which break a caller of `before`, and the warnings, which need not."""
    problems, warnings = declared_difference(before, after)
    if not problems and _newly_fixed(before.proto.graph, after.proto.graph):

        def wrong_in(model: Model) -> list[str]:
            program = lower(model)
            names = (value.name for value in model.proto.graph.output)
            outputs = dict(zip(names, program.outputs, strict=True))
            return wrongly_fixed(before, after, _knowledge(program), _inputs_of(program), outputs)

        with suppress(LimitError):
            # The original may accept only those inputs for which the new size is right.
            if (found := wrong_in(after)) and wrong_in(before):
                problems = found
    return problems, warnings


def wrongly_fixed(
    before: Model,
    after: Model,
    knowledge: Knowledge,
    inputs: Mapping[str, Instruction],
    outputs: Mapping[str, Instruction],
) -> list[str]:
    """Optimisers write the sizes that they infer on outputs. These are the ones that are wrong."""
    problems = []
    for name, axis, declared in _newly_fixed(before.proto.graph, after.proto.graph):
        item = outputs[name]
        if isinstance(item, Untyped) or axis >= item.rank:
            continue
        holds = knowledge.simplified(item.shape[axis]) == declared
        if isinstance(holds, Formula) and knowledge.truth(holds) is None:
            # An opaque node may need sizes that we know nothing of.
            clear = all(part.name != "opaque" for part in needed(outputs.values()))
            holds = not (clear and suggested_sizes(knowledge, inputs, [holds]))
        if not knowledge.truth(holds):
            size = item.shape[axis]
            problems.append(
                f"axis {axis} of the output {name!r} is fixed at {declared}, and is {size}"
            )
    return problems


def _newly_fixed(old: onnx.GraphProto, new: onnx.GraphProto) -> list[tuple[str, int, int]]:
    types = {value.name: value.type for value in old.output}
    return [
        (value.name, axis, size)
        for value in new.output
        if value.name in types and value.type.HasField("tensor_type")
        for axis, _, size in _changed_sizes(types[value.name], value.type)
    ]


def declared_difference(before: Model, after: Model) -> tuple[list[str], list[str]]:
    """The part of the difference that the declarations show, less what the original rules out."""
    old, new = before.proto.graph, after.proto.graph
    problems: list[str] = []
    warnings: list[str] = []
    inputs, new_inputs = ({value.name: value for value in graph.input} for graph in (old, new))
    defaults, new_defaults = defaulted(old), defaulted(new)
    dropped = [name for name in inputs if name not in new_inputs]
    read = _read_values(old) if dropped else set()
    original = _Original(before)
    for name in dropped:
        if name in defaults:
            warnings.append(f"the input {name!r}, which has a default, was dropped")
        elif name in read and _only_reshapes(old, name):
            # Other sizes, or a later Reshape, may make it idle. If not, a run will differ.
            warnings.append(f"the input {name!r}, which only gives sizes to a Reshape, was dropped")
        elif name in read and original.may_read(name):
            problems.append(f"the input {name!r} is missing")
        else:
            warnings.append(f"the input {name!r}, which is unused, was dropped")
    for name in new_inputs:
        if name not in inputs and name in new_defaults:
            warnings.append(f"the input {name!r} is new, and has a default")
        elif name not in inputs:
            problems.append(f"the input {name!r} is new")
        elif name in defaults - new_defaults:
            problems.append(f"the input {name!r} has lost its default")
    required = [[name for name in names if name not in defaults] for names in (inputs, new_inputs)]
    problems += _reordered("inputs", *required)
    for name, value in inputs.items():
        if name in new_inputs:
            problems += _retyped(f"the input {name!r}", value.type, new_inputs[name].type)
            problems += _ranked(name, value.type, new_inputs[name].type)
            for axis, size, fixed in _changed_sizes(value.type, new_inputs[name].type):
                text = f"axis {axis} of the input {name!r} was {size} and is fixed at {fixed}"
                if isinstance(size, int) or original.may_accept_another_size(name, axis, fixed):
                    problems.append(text)
                else:
                    warnings.append(f"{text}. We found no other size that the original accepts")

    outputs, new_outputs = ({value.name: value for value in graph.output} for graph in (old, new))
    problems += [f"the output {name!r} is missing" for name in outputs if name not in new_outputs]
    problems += [f"the output {name!r} is new" for name in new_outputs if name not in outputs]
    problems += _reordered("outputs", list(outputs), list(new_outputs))
    for name, value in outputs.items():
        if name in new_outputs:
            problems += _retyped(f"the output {name!r}", value.type, new_outputs[name].type)
            warnings += _resized(name, value.type, new_outputs[name].type)
    return problems, warnings


class _Original:
    """What the original's program says of its inputs. It is lowered only if somebody asks."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def _program(self) -> Program | None:
        """None if we cannot see all of it."""
        if any(step.gap for step in plan_of(self._model).all_steps()):
            return None
        with suppress(LimitError, ModelError):
            return lower(self._model, level=MAX_LEVEL)
        return None

    def may_read(self, name: str) -> bool:
        """A branch that is never taken reads nothing, and the shape of a result no elements."""
        program = self._program
        return program is None or _inputs_of(program)[name] in set(needed(program.outputs))

    def may_accept_another_size(self, name: str, axis: int, size: int) -> bool:
        """A product with weights, for one, leaves a dynamic axis only one size."""
        if self._program is None or isinstance(item := _inputs_of(self._program)[name], Untyped):
            return True
        knowledge = _knowledge(self._program)
        holds = knowledge.simplified(item.shape[axis]) == size
        # Nor does it accept a size at which its outputs would not be as it declares them.
        for value, y in zip(self._model.proto.graph.output, self._program.outputs, strict=True):
            real = () if isinstance(y, Untyped) else map(knowledge.simplified, y.shape)
            for declared, own in zip(_sizes(value.type) or (), real, strict=False):
                if isinstance(declared, int) and not isinstance(own, int):
                    holds = holds | (own > declared) | (own < declared)
        if isinstance(holds, Formula) and knowledge.truth(holds) is None:
            return bool(suggested_sizes(knowledge, _inputs_of(self._program), [holds]))
        return not knowledge.truth(holds)


def _knowledge(program: Program) -> Knowledge:
    """All that is known of the sizes which it accepts."""
    for fact in program.region.needed_by_loops:
        program.region.knowledge.assume(fact)
    return program.region.knowledge


def _inputs_of(program: Program) -> dict[str, Instruction]:
    return {item.parameters["name"]: item for item in program.inputs}


def defaulted(graph: onnx.GraphProto) -> set[str]:
    """The inputs that have a default."""
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {tensor.values.name for tensor in graph.sparse_initializer}
    return stored & {value.name for value in graph.input}


def _read_values(graph: onnx.GraphProto) -> set[str]:
    """The values whose elements an output may depend on. A fixed shape alone does not count."""
    fixed = {value.name for value in graph.input if _is_fixed(value.type)}
    read = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if not read.isdisjoint(node.output):
            only_shape = node.op_type in ("Shape", "Size") and node.domain in ("", "ai.onnx")
            read.update(name for name in node.input if not (only_shape and name in fixed))
            read.update(captured_names(node))
    return read


def _only_reshapes(graph: onnx.GraphProto, source: str) -> bool:
    carriers, uses = {source}, 0
    for node in graph.node:
        places = [place for place, name in enumerate(node.input) if name in carriers]
        if node.op_type == "Reshape" and places == [1]:
            uses += 1
        elif places or not carriers.isdisjoint(captured_names(node)):
            carriers.update(node.output)
    return uses > 0 and carriers.isdisjoint(output.name for output in graph.output)


def _is_fixed(kind: onnx.TypeProto) -> bool:
    sizes = _sizes(kind)
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def _reordered(what: str, old: Sequence[str], new: Sequence[str]) -> list[str]:
    shared = set(old) & set(new)
    first, second = ([name for name in names if name in shared] for names in (old, new))
    return [] if first == second else [f"the order of the {what} was {first} and is {second}"]


def _inner(kind: onnx.TypeProto) -> onnx.TypeProto | None:
    if kind.HasField("map_type"):
        return kind.map_type.value_type
    if kind.HasField("sequence_type"):
        return kind.sequence_type.elem_type
    return kind.optional_type.elem_type if kind.HasField("optional_type") else None


def _type_text(kind: onnx.TypeProto) -> str | None:
    """None where the type is not declared in full."""
    inner, form = _inner(kind), str(kind.WhichOneof("value")).removesuffix("_type")
    if inner is not None:
        key = f"{element_type(kind.map_type.key_type)}, " if form == "map" else ""
        return _type_text(inner) and f"{form}({key}{_type_text(inner)})"
    code = kind.tensor_type.elem_type or kind.sparse_tensor_type.elem_type
    return f"{'' if form == 'tensor' else 'sparse '}{element_type(code)}" if code else None


def _sizes(kind: onnx.TypeProto) -> list[int | str | None] | None:
    while (inner := _inner(kind)) is not None:
        kind = inner
    if not kind.tensor_type.HasField("shape"):
        return None
    return [declared_size(dim) for dim in kind.tensor_type.shape.dim]


def _retyped(what: str, old: onnx.TypeProto, new: onnx.TypeProto) -> Iterator[str]:
    first, second = _type_text(old), _type_text(new)
    if first and second and first != second:
        yield f"{what} was {first} and is {second}"
    sizes, new_sizes = _sizes(old), _sizes(new)
    if sizes is not None and new_sizes is not None and len(sizes) != len(new_sizes):
        yield f"{what} had rank {len(sizes)} and has rank {len(new_sizes)}"


def _changed_sizes(old: onnx.TypeProto, new: onnx.TypeProto) -> Iterator[tuple[int, object, int]]:
    sizes, new_sizes = _sizes(old), _sizes(new)
    if sizes is not None and new_sizes is not None and len(sizes) == len(new_sizes):
        for axis, (size, new_size) in enumerate(zip(sizes, new_sizes, strict=True)):
            if isinstance(new_size, int) and size != new_size:
                yield axis, "dynamic" if not isinstance(size, int) else size, new_size


def _ranked(name: str, old: onnx.TypeProto, new: onnx.TypeProto) -> Iterator[str]:
    if _sizes(old) is None and (sizes := _sizes(new)) is not None:
        yield f"the input {name!r} had any rank and now has rank {len(sizes)}"


def _resized(name: str, old: onnx.TypeProto, new: onnx.TypeProto) -> Iterator[str]:
    for axis, size, new_size in _changed_sizes(old, new):
        if isinstance(size, int):
            yield f"axis {axis} of the output {name!r} was declared {size} and is now {new_size}"
