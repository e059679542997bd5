"""What each input of a decoder is for, and the inputs of one call of an episode."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnx_assay.core.dtypes import BOOL, Data
from onnx_assay.core.errors import LimitError
from onnx_assay.core.primitives.indexing import IndexViolation
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Tame
from onnx_assay.inputs.roles import Flow, Role
from onnx_assay.inputs.sizing import SizeSearch
from onnx_assay.inputs.state import OF_THE_ENCODER
from onnx_assay.inputs.wishes import Axis, Sizes, Slot, Wishes, pinned_sizes, slot_of
from onnx_assay.operators import NodeError, Plan

_PURPOSES = {
    "tokens": r"(decoder_)?(input_ids|inputs_embeds)|(input_)?(tokens?|ids|idx|token_ids)",
    "mask": r"(decoder_)?(attention_|attn_|(key_)?padding_|causal_)?mask",
    "positions": r"(decoder_)?(position_ids|positions?|pos(_ids)?)",
    "slots": r"cache_positions?|input_pos",
    "has_past": r"use_cache_branch",
    "past": r"past_(sequence_length|seq_len|length)|start_pos|(pos(ition)?_)?offset",
    "total": r"total_(sequence_length|seq_len|length)",
    "last": r"seqlens_k",
}
_PLAIN_NAMES = (
    "x",
    "input",
    "inputs",
    "src",
)  # Tokens, if they are integers and the model has state.
_ONE_AND_ZERO = 1.0, 0.0
_OTHER_SIZE = 7  # Of an axis that an episode does not decide, such as the encoder's length.
_SIZE_TRIES = 60
_ASSUMED_VOCABULARY = 256


@dataclass(frozen=True)
class Episode:
    label: str
    tokens: Data
    """[batch, all tokens of all calls]."""
    chunks: tuple[int, ...]
    """How many tokens each call takes."""
    padding: tuple[int, ...] = ()
    """For each sample, how many tokens of the first call are padding."""
    past: int = 0
    """Rows of random state to start from, which stand for a prompt too long to run."""
    capacity: int | None = None
    """The rows of a buffer that holds both the past and the present."""
    greedy: bool = False
    """After the first call, each token is the one that the last call found likeliest."""
    given: Mapping[str, Any] | None = None


class Layout(NamedTuple):
    growing: Mapping[str, int]
    sizes: Sizes
    """Of the axes that an episode does not decide, such as a head's width."""


class Decoder:
    def __init__(self, plan: Plan, state: Mapping[str, str], wishes: Wishes) -> None:
        self.plan, self.state, self._wishes = plan, state, wishes
        declared = (x for x in plan.graph.input if x.name not in plan.initializers)
        self._slots = {value.name: slot_of(value) for value in declared}
        self.inputs = {
            purpose: slot
            for purpose, pattern in _PURPOSES.items()
            for name, slot in self._slots.items()
            if name not in state and slot.dims is not None and re.fullmatch(pattern, name.lower())
        }
        """Those that follow from the episode, by their purpose."""
        for name in _PLAIN_NAMES if state else ():
            if name in self._slots and name not in state and self._slots[name].dtype.is_integer:
                self.inputs.setdefault("tokens", self._slots[name])
        self._outputs = {
            x.name: slot_of(x)
            for x in plan.graph.output
            if x.type.HasField("tensor_type") and x.type.tensor_type.elem_type
        }
        others = [name for name in plan.outputs if name not in state.values()]
        self.logits = min(others, key=self._unlike_logits, default="")

    def _unlike_logits(self, name: str) -> tuple[bool, bool]:
        slot = self._outputs.get(name)
        fits = slot is None or (slot.dtype.is_float and len(slot.dims or "??") in (2, 3))
        return "logits" not in name.lower(), not fits

    @property
    def is_known(self) -> bool:
        tokens = self.inputs.get("tokens")
        has_ranks = all(slot.dims is not None for slot in self._slots.values())
        rank = 2 if tokens and tokens.dtype.is_integer else 3
        if not (tokens and len(dims := tokens.dims or ()) == rank and self.logits and has_ranks):
            return False
        # State that has the tokens' second axis and not their first has its batch there.
        held = {dim for name in self.state for dim in self._slots[name].dims or ()}
        is_named = isinstance(dims[0], str) and isinstance(dims[1], str)
        return not (
            is_named and dims[1] in held and dims[0] not in held and "batch" not in str(dims[0])
        )

    @property
    def strangers(self) -> list[str]:
        """The inputs that a caller might change from step to step, for all that we know."""
        return [name for name in self.constants if not OF_THE_ENCODER.search(name)]

    @property
    def moves_positions(self) -> bool:
        """Whether each sample has positions of its own, which can skip its padding."""
        dims = self.inputs["positions"].dims or () if "positions" in self.inputs else ()
        return len(dims) > 1 and (dims[-2] != 1 or self.fixed_size(0) == 1)

    @cached_property
    def appended(self) -> list[str]:
        """The caches whose output declares only the new tokens, so that the caller joins them."""
        new, found = (self.inputs["tokens"].dims or ())[1], []
        for name, axis in self.growing.items():
            output = self._outputs.get(self.state[name])
            if output and (output.dims or ())[axis : axis + 1] == (new,):
                episode = self._blank(past=2 * (self.fixed_size(1) or 1))
                inputs = self.call(episode, 0, self.start(episode, blank=True), _ONE_AND_ZERO)
                shape = probe(self.plan, inputs, sketch=True).shapes.get(output.name)
                found += [name] * (shape is not None and shape[axis] == episode.chunks[0])
        return found

    def misfit(self, inputs: Mapping[str, Any]) -> str | None:
        """Why a runtime would refuse a call that the oracle can evaluate."""
        for slot in self.inputs.values():
            shape, dims = inputs[slot.name].shape, slot.dims or ()
            pairs = zip(dims, shape, strict=False)
            if len(shape) != len(dims) or any(type(a) is int and a != b for a, b in pairs):
                return f"{slot} cannot have the shape {list(shape)}"
        return None

    @property
    def constants(self) -> list[str]:
        """The inputs that stay the same throughout an episode, such as the encoder's output."""
        own = {*self.state, *(slot.name for slot in self.inputs.values())}
        return [name for name in self._slots if name not in own]

    def fixed_size(self, axis: int) -> int | None:
        """Of the tokens' batch or length, if the model or the user has set it."""
        dim = (self.inputs["tokens"].dims or ())[axis]
        return dim if isinstance(dim, int) else self._pinned.get(dim)

    @cached_property
    def _pinned(self) -> Sizes:
        return pinned_sizes(self._wishes, {}, self._slots)

    @cached_property
    def counts_tokens(self) -> bool:
        """Whether attention takes a length for each sample, and so pads on the right."""
        meanings = (meaning for step in self.plan.all_steps() for _, meaning in step.operands())
        return any(meaning.role is Role.LENGTH and meaning.longest for meaning in meanings)

    @cached_property
    def _token_axes(self) -> dict[str, int]:
        """For each cache of the decoder's own tokens, the axis that counts them."""
        found = {}
        for name in (name for name in self.state if not OF_THE_ENCODER.search(name)):
            dims = self._slots[name].dims or ()
            free = [i for i, dim in enumerate(dims) if not isinstance(dim, int)]
            free = [i for i in free if i != self._batch_axis(self._slots[name])]
            named = [i for i in free if re.search("past|seq|len", str(dims[i]).lower())]
            if free:
                found[name] = (named or [i for i in free if i == len(dims) - 2] or free)[0]
        return found

    @property
    def growing(self) -> Mapping[str, int]:
        """The caches that start empty, each with the axis on which it grows."""
        return self._layout.growing

    @property
    def takes_padding(self) -> bool:
        """Attention that counts tokens takes no padding into a windowed buffer."""
        has_buffers = len(self.growing) < len(self._token_axes)
        return "mask" in self.inputs and not (self.counts_tokens and has_buffers)

    def _batch_axis(self, slot: Slot) -> int | None:
        if isinstance(batch := (self.inputs["tokens"].dims or ())[0], int):
            return None
        if batch in (slot.dims or ()):
            return (slot.dims or ()).index(batch)
        return next((i for i, x in enumerate(slot.dims or ()) if not isinstance(x, int)), None)

    def is_set_by_user(self) -> bool:
        """Whether an option fixes something that an episode would have to change."""
        own = {*self.state, *(slot.name for slot in self.inputs.values())}
        shaped = own - {self.inputs["tokens"].name}
        lengths = {(self._slots[name].dims or ())[axis] for name, axis in self._token_axes.items()}
        wishes = self._wishes
        return bool(
            own & {*wishes.values}
            or shaped & {*wishes.shapes, *wishes.ranges}
            or lengths & {*wishes.dims}
        )

    @cached_property
    def vocabulary(self) -> tuple[int, int]:
        """The least token, and the one past the greatest."""
        if given := self._wishes.ranges.get(self.inputs["tokens"].name):
            return int(np.ceil(given[0])), int(np.ceil(given[1]))
        error = self._sketch_first(self._layout, 2**31 - 1).error
        violation = error.violation if isinstance(error, NodeError) else None
        return 0, violation.size if isinstance(violation, IndexViolation) else _ASSUMED_VOCABULARY

    @cached_property
    def _layout(self) -> Layout:
        """If no call is valid with all caches empty, some are buffers of a size to be found."""
        axes = self._token_axes
        dims = {name: (self._slots[name].dims or ())[axis] for name, axis in axes.items()}
        names = list(dict.fromkeys(dims.values()))
        windowed = [x for x in names if re.search("slid|window|local", str(x))]
        for buffers in (windowed, names) if windowed else ([], names):
            layout, found = self._fitted({n: i for n, i in axes.items() if dims[n] not in buffers})
            if found.error is None:
                break
        return layout

    def _fitted(self, growing: dict[str, int]) -> tuple[Layout, Probe]:
        axes: list[Axis] = []
        for slot in (slot for slot in self._slots.values() if slot not in self.inputs.values()):
            decided = self._batch_axis(slot), growing.get(slot.name)
            dims = enumerate(slot.dims or ())
            axes += [dim for i, dim in dims if not isinstance(dim, int) and i not in decided]
        axes += [x for x in (self.inputs["tokens"].dims or ())[2:] if not isinstance(x, int)]
        free: list[tuple[Axis, ...]] = [(x,) for x in dict.fromkeys(axes) if x not in self._pinned]
        search = SizeSearch(
            lambda sizes: self._sketch_first(Layout(growing, sizes), 0), lambda _: free, _SIZE_TRIES
        )
        sizes, found = search.repair({x: self._pinned.get(x, _OTHER_SIZE) for x in axes}, None)
        return Layout(growing, sizes), found

    def _sketch_first(self, layout: Layout, token: int) -> Probe:
        episode = self._blank(token)
        inputs = self.call(episode, 0, self.start(episode, layout), _ONE_AND_ZERO)
        return probe(self.plan, inputs, sketch=True)

    def _blank(self, token: int = 0, past: int = 0) -> Episode:
        batch, length = self.fixed_size(0) or 1, self.fixed_size(1) or 1
        return Episode("", np.full((batch, length), token), (length,), past=past)

    @cached_property
    def _marks(self) -> tuple[float, float]:
        """What the mask holds for a token and for padding: the first pair that hides a token."""
        slot = self.inputs["mask"]
        if (slot.dtype is not BOOL and not slot.dtype.is_float) or self.counts_tokens:
            return _ONE_AND_ZERO
        low = -1e4 if slot.dtype.numpy.itemsize == 2 else -1e9
        for marks in (_ONE_AND_ZERO, *[(0.0, low)] * slot.dtype.is_float, (0.0, 1.0)):
            with suppress(NodeError, LimitError, KeyError):
                if not self._sees_first(marks, 1) and self._sees_first(marks, 0):
                    return marks
        return _ONE_AND_ZERO

    def _sees_first(self, marks: tuple[float, float], padding: int) -> bool:
        """Whether the first token bears on the second call."""
        length, rows, seen = self.fixed_size(1) or 1, self.fixed_size(0) or 1, []
        for token in (0, 1):
            tokens = np.zeros((rows, 2 * length), np.int64)
            tokens[:, 0] = token
            episode = Episode("", tokens, (length, length), (padding,) * rows)
            held = self.start(episode)
            for step in (0, 1):
                outputs = run_as_declared(self.plan, self.call(episode, step, held, marks)).outputs
                held = self.carried(held, outputs, step)
            seen.append(outputs[self.logits])
        return not np.array_equal(*seen)

    def start(
        self, episode: Episode, layout: Layout | None = None, *, blank: bool = False
    ) -> dict[str, Any]:
        """The state before the first call, and the other inputs, which all calls and samples share.

        A `blank` state is for a sketch, and takes no memory.
        """
        (growing, sizes), batch = layout or self._layout, len(episode.tokens)
        given, rng = episode.given or {}, np.random.default_rng(self._wishes.seed)
        values, constant = dict(given), []
        for slot in (x for x in self._slots.values() if x.name not in given):
            if slot is self.inputs["tokens"] and slot.dtype.is_float:
                width = replace(slot, dims=(slot.dims or ())[2:]).shape(sizes)
                values[slot.name] = rng.standard_normal((_ASSUMED_VOCABULARY, *width))
            if slot in self.inputs.values():
                continue
            dims, axis = list(slot.dims or ()), self._batch_axis(slot)
            if axis is not None:
                dims[axis] = batch if slot.name in self.state else 1
            if slot.name in growing:
                dims[growing[slot.name]] = episode.capacity or episode.past
            sized = replace(slot, dims=tuple(dims))
            if slot.name not in self.state:
                constant.append(sized)
            elif episode.past and not blank:
                values[slot.name] = rng.standard_normal(sized.shape(sizes), np.float32).astype(
                    slot.dtype.numpy
                )
            else:
                values[slot.name] = np.broadcast_to(
                    np.zeros((), slot.dtype.numpy), sized.shape(sizes)
                )
        sizes = sizes | pinned_sizes(Wishes(), given, self._slots)
        made = Maker(self._flow, constant, self._wishes, {}).make(Draft(sizes, tame=Tame.NO_ZEROS))
        for name, value in made.items():
            axis = self._batch_axis(self._slots[name])
            values[name] = value if axis is None else np.repeat(value, batch, axis)
        return values

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self.plan)

    def call(
        self,
        episode: Episode,
        step: int,
        held: Mapping[str, Any],
        marks: tuple[float, float] | None = None,
    ) -> dict[str, Any]:
        """`held` is what `start` or `carried` gave."""
        first, count = sum(episode.chunks[:step]), episode.chunks[step]
        before, batch = episode.past + first, len(episode.tokens)
        mask = self.mask(episode)[:, : before + count]
        values = {
            "tokens": episode.tokens[:, first : first + count],
            "mask": mask,
            "positions": self._positions(episode)[:, before : before + count],
            "slots": np.arange(before, before + count),
            "has_past": before > 0,
            "past": before,
            "total": before + count,
            "last": mask.sum(1) - 1,
        }
        inputs = dict(held)
        for purpose, slot in self.inputs.items():
            value, dims = np.asarray(values[purpose]), slot.dims or ()
            if purpose == "tokens" and slot.dtype.is_float:
                value = held[slot.name][value % _ASSUMED_VOCABULARY]
            elif purpose == "mask":
                value = np.where(_spread(value, dims, count), *(marks or self._marks))
            elif purpose in ("positions", "slots"):
                value = self._placed(value.reshape(-1, count), dims, batch)
            elif value.ndim != len(dims):
                value = value.reshape(
                    [-1, *[1] * len(dims)][: len(dims)] if dims or value.size == 1 else [-1]
                )
            if purpose == "mask" and dims[:1] == (1,) and not episode.padding:
                value = value[:1]
            inputs[slot.name] = (value != 0 if slot.dtype is BOOL else value).astype(
                slot.dtype.numpy
            )
        return {name: inputs[name] for name in self.plan.inputs if name in inputs}

    def _positions(self, episode: Episode) -> Data:
        """Of all tokens. Those that the user gave for a prompt are continued."""
        mask, slot = self.mask(episode), self.inputs.get("positions")
        counted = mask if self.moves_positions else np.ones_like(mask)
        positions: Data = np.maximum(counted.cumsum(1) - 1, 0)
        if slot and (given := (episode.given or {}).get(slot.name)) is not None:
            count = given.shape[-1]
            positions += given[:, -1:].astype(np.int64) - positions[:, count - 1 : count]
            positions[:, :count] = given
        return positions

    def _placed(self, rows: Data, dims: tuple[int | Axis, ...], batch: int) -> Data:
        """Positions in the declared shape. Where only one fits, it is the first token's."""
        if not dims or (dims[-1] == 1 and (self.inputs["tokens"].dims or ())[1] != 1):
            rows = rows[:, :1]
        if len(dims) < 2:
            is_by_sample = dims == (self.inputs["tokens"].dims or ())[:1] and dims != (1,)
            return rows[:, 0] if is_by_sample else rows[0].reshape([-1] * len(dims))
        leading = [dim if isinstance(dim, int) else 1 for dim in dims[:-2]]
        shape = *leading, 1 if dims[-2] == 1 else batch, rows.shape[1]
        return np.broadcast_to(rows[: shape[-2]], shape)

    def continues(self, given: Mapping[str, Any]) -> bool:
        """Whether an episode can start from these inputs and leave them as they are."""
        shape = given[self.inputs["tokens"].name].shape
        if not all(shape):
            return False
        episode = Episode("", np.zeros(shape, np.int64), (shape[1],), given=given)
        own = {purpose: x.name for purpose, x in self.inputs.items() if x.name in given}
        if any(given[own[x]].shape != shape for x in ("mask", "positions") if x in own):
            return False
        made = self.call(episode, 0, self.start(episode, blank=True))
        return all(
            np.array_equal(made[x], given[x]) for purpose, x in own.items() if purpose != "tokens"
        )

    def mask(self, episode: Episode) -> Data:
        mask = np.ones((len(episode.tokens), episode.past + sum(episode.chunks)), np.int64)
        given = (
            (episode.given or {}).get(self.inputs["mask"].name) if "mask" in self.inputs else None
        )
        if given is not None:
            mask[:, : given.shape[1]] = given == self._marks[0]
        for row, count in enumerate(episode.padding):
            start = episode.chunks[0] - count if self.counts_tokens else 0
            mask[row, start : start + count] = 0
        return mask

    def carried(
        self, held: Mapping[str, Any], outputs: Mapping[str, Any], step: int
    ) -> dict[str, Any]:
        """An encoder's cache is filled by the first call. Later ones give only a placeholder."""
        fed = (x for x in self.state.items() if not (step and OF_THE_ENCODER.search(x[0])))
        state = dict(held)
        for name, output in fed:
            state[name] = outputs[output]
            if name in self.appended:
                state[name] = np.concatenate([held[name], state[name]], self.growing[name])
        return state


def _spread(mask: Data, dims: tuple[int | Axis, ...], count: int) -> Data:
    """[batch, all tokens] in the declared shape. A row for each new token hides the later ones."""
    total = mask.shape[1]
    if dims and isinstance(dims[-1], int):  # As wide as a fixed buffer.
        mask = np.pad(mask, [(0, 0), (0, max(0, dims[-1] - total))])
    if len(dims) <= 2:
        return mask[0] if len(dims) == 1 else mask
    rows = mask[:, None]
    if dims[-2] != 1:
        rows = rows * np.tri(count, mask.shape[1], total - count, np.int64)
    middle = [dim if isinstance(dim, int) else 1 for dim in dims[1:-2]]
    rows = rows.reshape(len(mask), *[1] * len(middle), *rows.shape[1:])
    return np.broadcast_to(rows, (len(mask), *middle, *rows.shape[-2:]))
