"""What each input of a decoder is for, and the inputs of one call of an episode."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnx_assay.core.dtypes import BOOL, Data
from onnx_assay.core.primitives.indexing import IndexViolation
from onnx_assay.inputs.making import Draft, Maker
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.recipes import Tame
from onnx_assay.inputs.roles import Flow, Role
from onnx_assay.inputs.sizing import SizeSearch
from onnx_assay.inputs.wishes import Axis, Sizes, Slot, Wishes, pinned_sizes, slot_of
from onnx_assay.operators import NodeError, Plan

_PURPOSES = {
    "tokens": r"(decoder_)?(input_ids|inputs_embeds)|(input_)?(tokens?|ids|idx|token_ids)",
    "mask": r"(decoder_)?(attention_|attn_)?mask",
    "positions": r"(decoder_)?(position_ids|positions?)",
    "slots": r"cache_positions?|input_pos",
    "has_past": r"use_cache_branch",
    "past": r"past_(sequence_length|seq_len|length)|start_pos",
    "total": r"total_(sequence_length|seq_len|length)",
    "last": r"seqlens_k",
}
_OF_THE_ENCODER = re.compile("encoder|cross")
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
        others = [name for name in plan.outputs if name not in state.values()]
        self.logits = next((x for x in others if "logits" in x.lower()), next(iter(others), ""))

    @property
    def is_known(self) -> bool:
        tokens = self.inputs.get("tokens")
        has_ranks = all(slot.dims is not None for slot in self._slots.values())
        rank = 2 if tokens and tokens.dtype.is_integer else 3
        return bool(tokens and len(tokens.dims or ()) == rank and self.logits and has_ranks)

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
        for name in (name for name in self.state if not _OF_THE_ENCODER.search(name)):
            dims = self._slots[name].dims or ()
            free = [i for i, dim in enumerate(dims) if not isinstance(dim, int)]
            free = free[self._batch_axis(self._slots[name]) is not None :]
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
        if isinstance((self.inputs["tokens"].dims or ())[0], int):
            return None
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
        batch, length = self.fixed_size(0) or 1, self.fixed_size(1) or 1
        episode = Episode("", np.full((batch, length), token), (length,))
        return probe(self.plan, self.call(episode, 0, self.start(episode, layout)), sketch=True)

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

    def call(self, episode: Episode, step: int, held: Mapping[str, Any]) -> dict[str, Any]:
        """`held` is what `start` or `carried` gave."""
        first, count = sum(episode.chunks[:step]), episode.chunks[step]
        before, batch = episode.past + first, len(episode.tokens)
        mask = self.mask(episode)[:, : before + count]
        values = {
            "tokens": episode.tokens[:, first : first + count],
            "mask": mask,
            "positions": np.maximum(mask.cumsum(1) - 1, 0)[:, before:],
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
            elif purpose == "mask" and isinstance(dims[-1], int):  # As wide as a fixed buffer.
                value = np.pad(value, [(0, 0), (0, max(0, dims[-1] - before - count))])
            if value.ndim != len(dims):
                value = value.reshape([1] * len(dims) if value.size == 1 else [batch, -1])
            inputs[slot.name] = (value != 0 if slot.dtype is BOOL else value).astype(
                slot.dtype.numpy
            )
        return {name: inputs[name] for name in self.plan.inputs if name in inputs}

    def mask(self, episode: Episode) -> Data:
        mask = np.ones((len(episode.tokens), episode.past + sum(episode.chunks)), np.int64)
        given = (
            (episode.given or {}).get(self.inputs["mask"].name) if "mask" in self.inputs else None
        )
        if given is not None:
            mask[:, : episode.chunks[0]] = given
        for row, count in enumerate(episode.padding):
            start = episode.chunks[0] - count if self.counts_tokens else 0
            mask[row, start : start + count] = 0
        return mask

    def carried(
        self, held: Mapping[str, Any], outputs: Mapping[str, Any], step: int
    ) -> dict[str, Any]:
        """An encoder's cache is filled by the first call. Later ones give only a placeholder."""
        fed = (x for x in self.state.items() if not (step and _OF_THE_ENCODER.search(x[0])))
        return {**held, **{name: outputs[output] for name, output in fed}}
