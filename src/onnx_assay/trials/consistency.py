"""A decoder must agree with itself: on its tokens at once, one by one, and beside padding."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import LimitError
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import Episode, Episodes, Trial
from onnx_assay.inputs.state import paired_state
from onnx_assay.operators import NodeError, Plan
from onnx_assay.oracle import Fault, Oracle, Tolerance
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import COARSE, describe

_TOKENS, _PADDING = 5, 2
_AFFORDABLE = 64  # A model that cannot afford a prompt of so many tokens gets fewer calls.
# Both sides run on the oracle, whose nodes round once. So small a gap needs no lanes.
_CLOSE = 1e-5
_ROUNDS_ACTIVATIONS = re.compile(r"Quantize(?!d)|^Round$")


def self_consistency(episodes: Episodes, tolerance: Tolerance) -> Outcome:
    """All of it runs on the oracle. `inconclusive` says why it does not apply."""
    decoder = episodes.decoder
    if reason := _inexact(decoder.plan):
        return _left_out(reason)
    if not decoder.growing or decoder.fixed_size(1) is not None:
        return _left_out("it takes a fixed number of tokens, or its cache does not grow")
    try:
        for episode in _scripts(episodes):
            found = _Comparison(episodes, episode, tolerance).outcome()
            if found.is_defect and (doubt := _doubt(episodes)):
                return _left_out(doubt)
            if found.verdict != "same":
                return found
    except (NodeError, LimitError) as error:
        return _left_out(f"it refuses one of the calls: {error}")
    if decoder.appended:
        output = decoder.state[decoder.appended[0]]
        return Outcome(
            "inconclusive",
            None,
            f"{output!r} holds only the new tokens, so the decoder agrees with itself only "
            "if its caller appends them to the past",
        )
    return Outcome("same")


def _doubt(episodes: Episodes) -> str | None:
    """Why a disagreement may be the fault of our calls."""
    decoder = episodes.decoder
    for name in decoder.strangers:
        return f"its steps disagree while {name!r} stays the same, and it may be meant to change"
    for name, output in paired_state(decoder.plan, {}).items():
        if decoder.state.get(name) != output:
            return f"its steps disagree under --state, and by their names {output!r} feeds {name!r}"
    return None


def _left_out(reason: str) -> Outcome:
    return Outcome("inconclusive", None, f"it was not checked against itself, because {reason}")


def _inexact(plan: Plan) -> str | None:
    for step in plan.all_steps():
        if step.gap or step.is_random:
            return f"{step.label} {'has no rule' if step.gap else 'is random'}"
        if (
            _ROUNDS_ACTIVATIONS.search(step.node.op_type)
            and step.inputs[0] not in plan.initializers
        ):
            return f"{step.label} quantises its activations"
    return None


def _scripts(episodes: Episodes) -> Iterator[Episode]:
    decoder = episodes.decoder
    is_large = not episodes.affords(_AFFORDABLE)
    yield episodes.drawn("tokens one by one", (2, *[1] * (1 if is_large else _TOKENS - 2)))
    # With no positions to give, padding on the left would rightly move each token.
    can_pad = decoder.takes_padding and (decoder.moves_positions or decoder.counts_tokens)
    if can_pad and decoder.fixed_size(0) is None and not (is_large and episodes.is_given):
        padded = episodes.drawn("tokens beside padding", (_TOKENS, 1), rows=2)
        yield replace(padded, padding=(0, _PADDING))
    if not episodes.is_given:
        for length in (x for x in episodes.lengths if episodes.is_window(x)):
            if episodes.affords(length + 2):
                yield episodes.drawn(f"steps across {length} tokens", (length - 2, 1, 1, 1, 1))


class _Comparison:
    """The last sample of an episode, against one call with its real tokens alone."""

    def __init__(self, episodes: Episodes, episode: Episode, tolerance: Tolerance) -> None:
        self._decoder, self._episode, self._tolerance = episodes.decoder, episode, tolerance
        self._real = self._decoder.mask(episode)[-1] > 0
        self._plan = self._decoder.plan.cone([self._decoder.logits])

    def outcome(self) -> Outcome:
        episode, name = self._episode, self._decoder.logits
        calls, parts = zip(*self._stepwise(), strict=True)
        whole = self._at_once(int(self._real.sum()))
        right = run_as_declared(self._plan, whole).outputs[name]
        shape = right.shape
        steps = np.repeat(np.arange(len(calls)), episode.chunks)[self._real]
        rests = [part.shape[1:] for part in parts]
        are_scores = (
            right.dtype.kind in "fV"
            and right.ndim > 1
            and {len(x) for x in parts} == {len(episode.tokens)}
        )
        if are_scores and len(shape) == 3 and rests == [(n, shape[2]) for n in episode.chunks]:
            seen = np.concatenate(parts, 1)[-1:, self._real]
        elif are_scores and set(rests) == {shape[1:]}:  # It gives the last token's logits only.
            seen, steps = parts[-1][-1:], steps[-1:]
        else:
            return _left_out(f"{name!r} does not hold logits as [batch, tokens, vocabulary]")
        seen = _rows(seen, shape)
        if _gap(right, seen) <= _CLOSE:
            return Outcome("same")
        found = Oracle(self._plan, whole, self._tolerance).assess({name: seen})
        # The allowance may be for kernels that quantise activations, which the oracle does not.
        is_hidden = found.resolutions.get(name, 0) > COARSE and self._is_float32(right)
        if found.first is None and not (is_hidden and _gap(right, seen) > COARSE):
            return _left_out(found.undecided) if found.undecided else Outcome("same")
        if not self._is_causal(right):
            return _left_out("a token's logits depend on the tokens after it")
        step = _first_step(right, seen, found.first, steps)
        detail = describe(found.first) if found.first else f"They are {_gap(right, seen):.0%} off"
        return Outcome(
            "differs",
            found.first.mismatch.symptom if found.first else "value",
            f"the model is at fault, and no runtime: {episode.label} give other logits than the "
            f"same tokens at once, from step {step} on. {detail}",
            tried=len(calls) + 1,
            trial=calls[step],
        )

    def _is_float32(self, logits: Data) -> bool:
        return logits.dtype == np.float32 and not self._tolerance.precision

    def _stepwise(self) -> Iterator[tuple[Trial, Data]]:
        decoder, episode = self._decoder, self._episode
        held = decoder.start(episode)
        for step in range(len(episode.chunks)):
            inputs = decoder.call(episode, step, held)
            outputs = run_as_declared(decoder.plan, inputs).outputs
            yield (
                Trial(inputs, f"step {step} of {episode.label}", step=step),
                outputs[decoder.logits],
            )
            held = decoder.carried(held, outputs, step)

    def _at_once(self, count: int) -> dict[str, Any]:
        tokens = self._episode.tokens[-1:, self._real][:, :count]
        episode = Episode("", tokens.repeat(self._decoder.fixed_size(0) or 1, 0), (count,))
        return self._decoder.call(episode, 0, self._decoder.start(episode))

    def _is_causal(self, logits: Data) -> bool:
        """Whether the earlier logits stay as they are when the last token is left out."""
        name, count = self._decoder.logits, int(self._real.sum())
        if logits.ndim != 3 or logits.shape[1] != count:
            return not self._has_prefix_effect(count)
        shorter = run_as_declared(self._plan, self._at_once(count - 1)).outputs[name]
        return _gap(logits[:, :-1], shorter) <= _CLOSE

    def _has_prefix_effect(self, count: int) -> bool:
        """Where only the last logits show, the cache tells whether later tokens reach back."""
        decoder = self._decoder
        name, axis = list(decoder.growing.items())[-1]
        plan = decoder.plan.cone([output := decoder.state[name]])
        cache = run_as_declared(plan, self._at_once(count)).outputs[output]
        shorter = run_as_declared(plan, self._at_once(count - 1)).outputs[output]
        return not _gap(cache.take(range(count - 1), axis), shorter) <= _CLOSE


def _gap(right: Data, seen: Data) -> float:
    """The largest difference, as a share of the largest finite value."""
    if right.shape != seen.shape:
        return np.inf
    a, b = right.astype(np.float64), seen.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where(a == b, 0, np.abs(a - b))
        return float(gaps.max(initial=0) / np.abs(a[np.isfinite(a)]).max(initial=1e-300))


def _rows(seen: Data, shape: tuple[int, ...]) -> Data:
    return seen.repeat(shape[0], 0) if shape else seen


def _first_step(right: Data, seen: Data, fault: Fault | None, steps: Data) -> int:
    wrong = (
        fault.mismatch.wrong_elements
        if fault
        else np.abs(right - seen) > _CLOSE * np.abs(right).max()
    )
    if wrong is None or wrong.ndim != 3:
        return int(steps[-1])
    return int(steps[wrong.any((0, 2)).argmax()])
