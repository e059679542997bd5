"""Comparing two decoders whose inputs and state are laid out differently, by their logits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import NoRuleError
from onnx_assay.inputs import Episode, Episodes, Trial, Wishes
from onnx_assay.inputs.decoders import Decoder
from onnx_assay.inputs.lockstep import Logits, by_token, counterpart, in_lockstep
from onnx_assay.models import Model
from onnx_assay.operators import NodeError, plan_of
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.trials.narrowing import is_newly_quantised, narrower_type
from onnx_assay.trials.outcome import Outcome
from onnx_assay.trials.verdicts import Seen, weigh


def compare_decoders(episodes: Episodes, after: Model, tolerance: Tolerance) -> Outcome | None:
    """None unless `after` is a decoder with other names. With the same names, types must agree."""
    first, plan = episodes.decoder, plan_of(after)
    other = counterpart(episodes, plan)
    names = ({*each.inputs, *each.outputs} for each in (first.plan, plan))
    if other is None or next(names) == next(names) or {*first.constants} != {*other.constants}:
        return None
    paired = (
        f"their inputs and outputs differ, so only {first.logits!r} and {other.logits!r} were "
        "compared, with each model on its own state"
    )
    if is_newly_quantised(first.plan, plan):
        message = "it is quantised and the original is not, so it loses accuracy on purpose"
        return Outcome("inconclusive", None, message, (paired,), result=after)
    if narrower := narrower_type(first.plan, plan):
        tolerance = replace(tolerance, precision=narrower, keeps_range=True)
    try:
        outcome = _Run(episodes, other, tolerance).outcome()
    except NoRuleError as gap:
        outcome = Outcome("inconclusive", None, str(gap))
    return replace(outcome, warnings=(paired, *outcome.warnings), result=after, nodes=())


class _Run:
    def __init__(self, episodes: Episodes, other: Decoder, tolerance: Tolerance) -> None:
        self._episodes, self._other, self._tolerance = episodes, other, tolerance
        self._plan = episodes.decoder.plan.cone([episodes.decoder.logits])
        self._theirs = Episodes(other, Wishes())
        self._last: Logits | None = None
        self._warnings: list[str] = []
        self._unreached: list[int] = []

    def outcome(self) -> Outcome:
        outcome = weigh(self._plan, self._trials(), self._attempt)
        outcome = replace(outcome, warnings=(*outcome.warnings, *self._warnings[:1]))
        if outcome.verdict != "same" or not self._unreached:
            return outcome
        message = f"a window cuts in at {self._unreached[0]} tokens, and no episode was that long"
        return replace(outcome, verdict="inconclusive", message=f"{message}. Give such a --prompt")

    def _trials(self) -> Iterator[Trial]:
        episodes, theirs = self._episodes, self._theirs
        others = () if episodes.is_given else theirs.lengths
        for episode in filter(self._suits_both, episodes.scripts(others)):
            try:
                for logits in in_lockstep(episodes, self._other, episode):
                    self._last = logits
                    yield logits.trial
            except NodeError as error:
                self._warnings.append(f"the second model refuses {episode.label}: {error}")
        for each in () if episodes.is_given else (episodes, theirs):
            self._unreached += [
                n for n in each.lengths if each.is_window(n) and not episodes.affords(n + 3)
            ]

    def _suits_both(self, episode: Episode) -> bool:
        """A random state and a shared buffer mean something in one layout only."""
        first, other = self._episodes.decoder, self._other
        pads_alike = other.takes_padding and first.counts_tokens == other.counts_tokens
        pads_alike &= first.moves_positions == other.moves_positions
        return not (episode.past or episode.capacity or (episode.padding and not pads_alike))

    def _attempt(self, trial: Trial) -> Seen:
        assert self._last is not None
        outputs = {self._plan.outputs[0]: _in_place_of_first(self._last)}
        found = Oracle(self._plan, trial.inputs, self._tolerance).assess(outputs)
        return Seen(found, outputs=outputs)


def _in_place_of_first(logits: Logits) -> Data:
    """The second model's logits, with the first's for padding and for tokens that it leaves out."""
    first, second = by_token(logits.first), by_token(logits.second).astype(logits.first.dtype)
    if first.shape[::2] != second.shape[::2]:
        return logits.second
    count, seen = min(first.shape[1], second.shape[1]), first.copy()
    seen[:, -count:] = np.where(
        logits.real[:, -count:, None], second[:, -count:], first[:, -count:]
    )
    return seen.reshape(logits.first.shape)
