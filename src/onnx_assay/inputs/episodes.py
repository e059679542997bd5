"""The episodes of a model with state: a first call on an empty state, and then steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import InputError
from onnx_assay.evaluation import run_as_declared
from onnx_assay.inputs.decoders import Decoder, Episode
from onnx_assay.inputs.lengths import crossing_sizes
from onnx_assay.inputs.probing import Probe, probe
from onnx_assay.inputs.thresholds import Span, Threshold
from onnx_assay.inputs.trial import Trial
from onnx_assay.inputs.wishes import Wishes
from onnx_assay.operators import Plan

OutputsOf: TypeAlias = Callable[[Trial], Mapping[str, Any] | None]
"""What a call gave, from which the next one is fed. None ends the episode."""

STREAM_STEPS, _DECODER_STEPS, _PROMPT = 19, 4, 6
_LADDER = 3, 4, 6, 12  # Lengths from which a window or the end of a table is extrapolated.
_MOST_LENGTHS = 4
_LONG_PROMPT_WORK = 2_500_000_000  # In the units of `Probe.work`.
_LONG_STATE = 2**25  # Elements.
_FARTHEST = 2**20  # Tokens. No episode is this long, so a threshold there is no gap.


def on_the_oracle(plan: Plan) -> OutputsOf:
    def outputs_of(trial: Trial) -> Mapping[str, Any] | None:
        outputs = run_as_declared(plan, trial.inputs).outputs
        return outputs if len(outputs) == len(set(plan.outputs)) else None

    return outputs_of


class Episodes:
    """For a decoder. `prompts` are the user's, each with the other inputs that came with it."""

    def __init__(
        self, decoder: Decoder, wishes: Wishes, prompts: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self.decoder, self.wishes, self._prompts = decoder, wishes, prompts
        self._sketches: dict[int, Probe | None] = {}
        self.reached: set[Plan] = set()
        self.missed: dict[str, None] = {}
        """What no episode could try, in words."""
        self.is_cut_short = False
        """Whether the model refused a step of the plainest episode."""

    def calls(self, outputs_of: OutputsOf) -> Iterator[Trial]:
        for episode in islice(self.scripts(), self.wishes.trials):
            yield from self.play(episode, outputs_of)

    def play(self, episode: Episode, outputs_of: OutputsOf) -> Iterator[Trial]:
        """A greedy episode's tokens are overwritten with those that were chosen."""
        decoder, held = self.decoder, self.decoder.start(episode)
        for step in range(len(episode.chunks)):
            inputs = decoder.call(episode, step, held)
            sketch = probe(decoder.plan, inputs, sketch=True)
            done = episode.past + sum(episode.chunks[: step + 1])
            if why := sketch.error or decoder.misfit(inputs):
                if self._prompts:
                    raise InputError(self._refusal(episode, step, done, str(why)))
                if episode.greedy:
                    self.is_cut_short = True
                    self.missed[
                        f"step {step} of {episode.label}, which the model refuses ({why})"
                    ] = None
                return
            self.reached |= sketch.reached
            tokens = f"{done} token{'s' * (done > 1)}"
            label = f"step {step} of {episode.label}, at {tokens}"
            yield (trial := Trial(inputs, label, sizes=sketch.sizes, step=step))
            if step + 1 == len(episode.chunks) or (outputs := outputs_of(trial)) is None:
                return
            held = decoder.carried(held, outputs, step)
            if episode.greedy:
                self._choose(episode.tokens[:, done - episode.past], outputs[decoder.logits])

    def _choose(self, tokens: Data, logits: Any) -> None:
        """The drawn tokens stay where the output holds no scores to choose by."""
        low, high = self.decoder.vocabulary
        if (
            np.ndim(logits) in (2, 3)
            and logits.dtype.kind in "fV"
            and not len(logits) % len(tokens)
        ):
            scores = (
                logits.reshape(len(tokens), -1, logits.shape[-1])[:, -1:, low:high]
                if logits.size
                else logits
            )
            if scores.size:
                tokens[:] = low + scores[:, 0].argmax(-1)

    def _refusal(self, episode: Episode, step: int, done: int, why: str) -> str:
        longest = next((n for n in self.lengths if n < done and not self._sketch_at(n + 1)), None)
        steps = f" and {len(episode.chunks) - 1} steps" * (len(episode.chunks) > 1)
        if longest is None:
            return f"the model does not accept step {step} of {episode.label}: {why}"
        return (
            f"a prompt of {episode.chunks[0]} tokens{steps} is longer than the {longest} tokens "
            "that the model allows. Shorten the prompt, or lower --steps."
        )

    def scripts(self, others: Sequence[int] = ()) -> Iterator[Episode]:
        """`others` are lengths at which another model's behaviour changes."""
        decoder, steps = self.decoder, self.wishes.steps
        if self._prompts:
            yield from map(self._from_prompt, self._prompts)
            return
        fixed, batch = decoder.fixed_size(1), decoder.fixed_size(0)
        prompt, later = (
            fixed or _PROMPT,
            (fixed or 1,) * (_DECODER_STEPS if steps is None else steps),
        )
        yield self.drawn("a prompt", (prompt, *later), greedy=True)
        later = later[:2]
        if fixed is None:
            yield self.drawn("a prompt of one token", (1, *later[:1]))
            yield self.drawn("a prompt in chunks", (3, 4, *later[:1]))
        if decoder.takes_padding and batch != 1 and prompt > 2:
            side, rows = "right" if decoder.counts_tokens else "left", batch or 3
            padded = self.drawn(f"a batch padded on the {side}", (prompt, *later), rows=rows)
            yield replace(padded, padding=(0, 2, prompt - 1)[:rows])
        elif batch is None:
            yield self.drawn("a batch", (prompt, *later[:1]), rows=2)
        if decoder.counts_tokens and decoder.growing:
            shared = self.drawn("a prompt in a shared buffer", (prompt, *later))
            yield replace(shared, capacity=prompt + len(later) + 3)
        for length in sorted({*self.lengths, *others}) if decoder.state else ():
            yield from self._across(length)

    def drawn(
        self, label: str, chunks: tuple[int, ...], *, rows: int = 1, greedy: bool = False
    ) -> Episode:
        low, high = self.decoder.vocabulary
        rng = np.random.default_rng((self.wishes.seed, rows, *chunks))
        tokens = rng.integers(low, high, (self.decoder.fixed_size(0) or rows, sum(chunks)))
        if tokens.size > 4:
            tokens.flat[[1, 2]] = low, high - 1
        return Episode(label, tokens, chunks, greedy=greedy)

    def _from_prompt(self, given: Mapping[str, Any]) -> Episode:
        name, steps = self.decoder.inputs["tokens"].name, self.wishes.steps
        prompt: Data = given[name]
        if steps is None:
            goes_on = self.wishes.prompt is not None and self.decoder.fixed_size(1) in (None, 1)
            steps = _DECODER_STEPS if goes_on else 0
        tokens, chunks = np.pad(prompt, [(0, 0), (0, steps)]), (prompt.shape[1], *[1] * steps)
        if self.decoder.fixed_size(1) == 1:  # It takes even a prompt one token at a time.
            return Episode("your prompt", tokens, (1,) * sum(chunks), given=given)
        return Episode("your prompt", tokens, chunks, greedy=True, given=given)

    @property
    def is_given(self) -> bool:
        return bool(self._prompts)

    def is_window(self, length: int) -> bool:
        """Whether the model goes on past this length."""
        return self._sketch_at(length + 1) is not None

    def _across(self, length: int) -> Iterator[Episode]:
        """Steps from just under a length to past it and, if it is cheap, a prompt past it."""
        is_end = not self.is_window(length)
        unit = self.decoder.fixed_size(1) or 1
        start, label = max(length - 2 * unit, 1), f"an episode across {length} tokens"
        steps = (unit,) * (2 if is_end else 4)
        if self.affords(length + 3):
            yield self.drawn(label, (start, *steps))
            yield from () if is_end else [self.drawn("a long prompt", (length + 3,))]
            return
        episode = replace(self.drawn(f"{label} from a random state", steps), past=start)
        held = self.decoder.start(episode, blank=True)
        if sum(held[name].size for name in self.decoder.state) <= _LONG_STATE:
            yield episode
        else:
            self.missed[f"a length of {length} tokens (a --prompt that long would try it)"] = None

    def affords(self, length: int) -> bool:
        """Whether a prompt of this length may be given at once, and is cheap enough to judge."""
        if self.decoder.fixed_size(1) is not None:
            return False
        short, longer = self._prompt_work
        per_token = (longer - short) / _PROMPT
        return length * (per_token + length * len(self.decoder.growing) * 20) <= _LONG_PROMPT_WORK

    @cached_property
    def _prompt_work(self) -> list[int]:
        episodes = (self.drawn("", (count,)) for count in (_PROMPT, 2 * _PROMPT))
        return [self._sketch(episode).work for episode in episodes]

    @cached_property
    def lengths(self) -> list[int]:
        """The numbers of tokens at which a window cuts in or a table ends."""

        def spans_at(length: int) -> Mapping[Threshold, Span] | None:
            found = self._sketch_at(length)
            return found.spans if found else None

        roots = set(crossing_sizes(spans_at, _LADDER, spans_at(_LADDER[-1]) or (), min).values())
        far = sorted(n for n in roots if n > _PROMPT + 1 and self._sketch_at(n))
        # One window or table shows as several thresholds that lie side by side.
        distinct = [n for n, after in zip(far, [*far[1:], np.inf], strict=False) if after > n + 1]
        self.missed |= {f"a length of {n} tokens": None for n in distinct[_MOST_LENGTHS:]}
        return distinct[:_MOST_LENGTHS]

    def _sketch_at(self, length: int) -> Probe | None:
        """Of one step that brings the sequence to this length. None if the model refuses it."""
        if length > _FARTHEST:
            return None
        if length not in self._sketches:
            unit = self.decoder.fixed_size(1) or 1
            found = self._sketch(replace(self.drawn("", (unit,)), past=max(length - unit, 0)))
            self._sketches[length] = None if found.error else found
        return self._sketches[length]

    def _sketch(self, episode: Episode) -> Probe:
        inputs = self.decoder.call(episode, 0, self.decoder.start(episode, blank=True))
        return probe(self.decoder.plan, inputs, sketch=True)


def stream(
    plan: Plan,
    state: Mapping[str, str],
    chunks: Iterator[Mapping[str, Any]],
    outputs_of: OutputsOf,
    missed: dict[str, None],
) -> Iterator[Trial]:
    """For any other model with state. It starts from zeros, and each chunk has all the inputs."""
    held: dict[str, Any] = {}
    for step, chunk in enumerate(chunks):
        inputs = {**chunk, **(held or {name: np.zeros_like(chunk[name]) for name in state})}
        if (sketch := probe(plan, inputs, sketch=True)).error is not None:
            missed[f"step {step} of a stream, which the model refuses ({sketch.error})"] = None
            return
        yield (trial := Trial(inputs, f"step {step} of a stream", sizes=sketch.sizes, step=step))
        if (outputs := outputs_of(trial)) is None:
            return
        held = {name: outputs[output] for name, output in state.items()}
