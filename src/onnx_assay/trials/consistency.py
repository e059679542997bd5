"""A decoder must agree with itself: on its tokens at once, one by one, and beside padding."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import LimitError
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs import Episode, Episodes, Trial, probe
from onnx_assay.operators import NodeError, Plan
from onnx_assay.oracle import COARSEST, Fault, Oracle, Tolerance
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import describe

_TOKENS, _PADDING = 5, 2
_ROUNDS_ACTIVATIONS = re.compile(r"Quantize(?!d)|^Round$")


def self_consistency(episodes: Episodes, tolerance: Tolerance) -> Outcome:
    """All of it runs on the oracle. `inconclusive` says why it does not apply."""
    decoder = episodes.decoder
    if reason := _inexact(decoder.plan):
        return _left_out(reason)
    if not decoder.growing or decoder.fixed_size(1) is not None:
        return _left_out("it takes a fixed number of tokens, or its cache does not grow")
    try:
        resolutions = []
        for episode in _scripts(episodes):
            found = _Comparison(episodes, episode, tolerance).outcome()
            if found.verdict != "same":
                return found
            resolutions.append(found.resolution or 0)
    except (NodeError, LimitError) as error:
        return _left_out(f"it refuses one of the calls: {error}")
    if min(resolutions) > COARSEST:
        return _left_out("its rounding would hide any difference")
    return Outcome("same", resolution=min(resolutions))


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
    yield episodes.drawn("tokens one by one", (2, *[1] * (_TOKENS - 2)))
    # With no positions to give, padding on the left would rightly move each token.
    can_pad = decoder.takes_padding and ("positions" in decoder.inputs or decoder.counts_tokens)
    if can_pad and decoder.fixed_size(0) is None:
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
        shape = probe(self._plan, whole, sketch=True).shapes.get(name, ())
        steps = np.repeat(np.arange(len(calls)), episode.chunks)[self._real]
        if len(shape) == 3 and shape[1] == len(steps):
            seen = np.concatenate(parts, 1)[-1:, self._real]
        else:  # It gives the logits of the last token only.
            seen, steps = parts[-1][-1:], steps[-1:]
        found = Oracle(self._plan, whole, self._tolerance).assess({name: _rows(seen, shape)})
        if found.first is None:
            doubt = found.undecided
            return (
                _left_out(doubt)
                if doubt
                else Outcome("same", resolution=found.resolutions.get(name))
            )
        if not self._is_causal(whole):
            return _left_out("a token's logits depend on the tokens after it")
        step = _first_step(found.first, steps)
        return Outcome(
            "differs",
            found.first.mismatch.symptom,
            f"the model is at fault, and no runtime: {episode.label} give other logits than the "
            f"same tokens at once, from step {step} on. {describe(found.first)}",
            tried=len(calls) + 1,
            trial=calls[step],
        )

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

    def _is_causal(self, whole: dict[str, Any]) -> bool:
        """Whether the earlier logits stay as they are when the last token is left out."""
        name, count = self._decoder.logits, int(self._real.sum())
        logits = run_as_declared(self._plan, whole).outputs[name]
        if logits.ndim != 3 or logits.shape[1] != count:
            return not self._has_prefix_effect(count)
        shorter = Oracle(self._plan, self._at_once(count - 1), self._tolerance)
        return shorter.assess({name: logits[:, :-1]}).first is None

    def _has_prefix_effect(self, count: int) -> bool:
        """Where only the last logits show, the cache tells whether later tokens reach back."""
        decoder = self._decoder
        name, axis = list(decoder.growing.items())[-1]
        plan = decoder.plan.cone([output := decoder.state[name]])
        cache = run_as_declared(plan, self._at_once(count)).outputs[output]
        shorter = Oracle(plan, self._at_once(count - 1), self._tolerance)
        return shorter.assess({output: cache.take(range(count - 1), axis)}).first is not None


def _rows(seen: Data, shape: tuple[int, ...]) -> Data:
    return seen.repeat(shape[0], 0) if shape else seen


def _first_step(fault: Fault, steps: Data) -> int:
    wrong = fault.mismatch.wrong_elements
    if wrong is None or wrong.ndim != 3:
        return int(steps[-1])
    return int(steps[wrong.any((0, 2)).argmax()])
