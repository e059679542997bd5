"""Which outputs a model expects back as inputs on its next call."""

import re
from collections.abc import Mapping

from onnx import ValueInfoProto

from onnx_assay.core.errors import OptionError
from onnx_assay.inputs.wishes import slot_of
from onnx_assay.operators import Plan

OF_THE_ENCODER = re.compile("encoder|cross")
_EARLIER = r"(past(_?key_?values?)?s?|prev(ious)?|old|initial|init)"
_LATER = r"(present(_?key_?values?)?s?|new|next|updated|final)"
_STATE = re.compile(r"past|cache|state|kv|memory|^(h|c|hidden|cell)\d*$")
_CACHE = re.compile(r"past|cache|kv", re.IGNORECASE)
_KEPT = re.compile(r"present|cache", re.IGNORECASE)
_SURELY_CACHE = re.compile(r"past[_.]?(key|[kv]v?\b|\d)|cache", re.IGNORECASE)
_NEAR = 3  # Nodes between a cache and the output that extends it.


def paired_state(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    """From each input that holds state to the output that feeds it. `given` is output to input."""
    inputs = {x.name: x for x in plan.graph.input}
    outputs = {x.name: x for x in plan.graph.output}
    pairs = _checked(given, inputs, outputs)
    free = [x for x in inputs.values() if x.name not in plan.initializers and x.name not in pairs]
    by_stem: dict[str, list[str]] = {}
    for name in outputs:
        for stem in _stems(name, _LATER, "out(put)?", "n"):
            by_stem.setdefault(stem, []).append(name)
    for value in sorted(free, key=lambda x: not _STATE.search(x.name.lower())):
        stems = _stems(value.name, _EARLIER, "in(put)?", "0")
        is_marked = re.search(rf"(^|[^a-z]){_EARLIER}([^a-z]|$)", value.name.lower())
        named = [
            x for stem in stems if is_marked or _STATE.search(stem) for x in by_stem.get(stem, ())
        ]
        is_cache = bool(_CACHE.search(value.name))
        found = named or [
            x for x in _extending(plan, value.name, is_cache) if is_cache or _KEPT.search(x)
        ]
        # `hidden_states` in and out is one layer of a network, and no state.
        fitting = [
            x for x in found if x not in pairs.values() and _misfit(outputs[x], value) is None
        ]
        if fitting and not re.search("hidden_states|encoder_hidden", value.name):
            pairs[value.name] = fitting[0]
    return {name: pairs[name] for name in inputs if name in pairs}


def unpaired_caches(plan: Plan, pairs: Mapping[str, str]) -> list[str]:
    """The inputs that are named as a cache and that no output feeds. An encoder's needs none."""
    return [
        x.name
        for x in plan.graph.input
        if _SURELY_CACHE.search(x.name) and not OF_THE_ENCODER.search(x.name)
        if x.name not in pairs and x.name not in plan.initializers and slot_of(x).dtype.is_float
    ]


def _stems(name: str, marker: str, side: str, suffix: str) -> list[str]:
    """The name without the words that say which call it belongs to."""
    words = re.sub(r"[^a-z0-9]+", "_", name.lower())
    stem = re.sub(rf"(^|_)({marker}|{side})(?=_|\d|$)", "", words).strip("_")
    return [stem, *([stem[:-1].rstrip("_")] if stem.endswith(suffix) and stem[:-1] else [])]


def _extending(plan: Plan, name: str, is_cache: bool) -> list[str]:
    """For outputs with no telling names: the only one that joins something to this input."""
    edge, joined = {name}, False
    for _ in range(_NEAR):
        # What is appended to a cache is joined to it too, but does not come first.
        steps = [
            x for x in plan.steps if not edge.isdisjoint(x.reads if is_cache else x.inputs[:1])
        ]
        steps = [x for x in steps if x.node.op_type in ("Concat", "Identity", "Cast", "Slice")]
        joined |= any(step.node.op_type == "Concat" for step in steps)
        edge = {output for step in steps for output in step.outputs}
        if joined and len(found := edge.intersection(plan.outputs)) == 1:
            return list(found)
    return []


def _checked(
    given: Mapping[str, str],
    inputs: Mapping[str, ValueInfoProto],
    outputs: Mapping[str, ValueInfoProto],
) -> dict[str, str]:
    pairs: dict[str, str] = {}
    if not isinstance(given, Mapping):
        raise OptionError(f"state must be a dict from output to input, and {given!r} was given.")
    for output, name in given.items():
        for wanted, known, kind in ((output, outputs, "output"), (name, inputs, "input")):
            if wanted not in known:
                names = ", ".join(map(repr, list(known)[:8])) + ", …" * (len(known) > 8)
                hint = " Write OUTPUT=INPUT." if output in inputs and name in outputs else ""
                raise OptionError(
                    f"--state: the model has no {kind} {wanted!r}. Its {kind}s: {names}.{hint}"
                )
        if name in pairs:
            raise OptionError(f"--state: both {pairs[name]!r} and {output!r} feed {name!r}.")
        if why := _misfit(outputs[output], inputs[name]):
            raise OptionError(f"--state: {output!r} cannot feed {name!r}, since {why}.")
        pairs[name] = output
    return pairs


def _misfit(output: ValueInfoProto, value: ValueInfoProto) -> str | None:
    if not (output.type.HasField("tensor_type") and value.type.HasField("tensor_type")):
        return "state must be a tensor"
    new, old = slot_of(output), slot_of(value)
    if new.dtype is not old.dtype:
        return f"one is {new.dtype} and the other {old.dtype}"
    if new.dims is None or old.dims is None:
        return None
    clash = any(
        type(a) is type(b) is int and a != b for a, b in zip(new.dims, old.dims, strict=False)
    )
    return f"{new} does not fit {old}" if clash or len(new.dims) != len(old.dims) else None


def state_text(pairs: Mapping[str, str]) -> str:
    named = [f"{output} → {name}" for name, output in pairs.items()]
    return ", ".join(named[:2]) + f" and {len(named) - 2} more" * (len(named) > 2)
