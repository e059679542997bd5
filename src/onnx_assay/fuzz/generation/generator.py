"""One model from one seed. A negative seed stands for a variation of another seed's model."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial

import numpy as np
import onnx

from onnx_assay.core.dtypes import FLOAT32, Data
from onnx_assay.core.errors import OptionError
from onnx_assay.core.limits import limits
from onnx_assay.fuzz.generation.assembly import assemble
from onnx_assay.fuzz.generation.bodies import add_function_body
from onnx_assay.fuzz.generation.control import CONTROL
from onnx_assay.fuzz.generation.draft import Draft
from onnx_assay.fuzz.generation.growing import apply, grow
from onnx_assay.fuzz.generation.mutations import TURNS, add_consumer, mutate, repeat, vary
from onnx_assay.fuzz.generation.patterns import PATTERNS
from onnx_assay.fuzz.generation.pieces import add_piece, opset_of
from onnx_assay.fuzz.generation.recipes import FOREIGN
from onnx_assay.fuzz.generation.signatures import full_name, operators_of
from onnx_assay.fuzz.generation.vetting import Rejected
from onnx_assay.inputs import Trial
from onnx_assay.models import all_nodes
from onnx_assay.operators.plan import NEWEST_OPSETS

OLDEST_OPSET = 7  # Before it, broadcasting worked otherwise, and few tools read such models.
NEWEST_OPSET = min(NEWEST_OPSETS[""], onnx.defs.onnx_opset_version())
_OPSET_WEIGHTS = {7: 1, 8: 1, 9: 2, 10: 2, 11: 5, 12: 3, 13: 9, 17: 8, 18: 10, 20: 5, 21: 7, 23: 4}
OPERATORS, FUNCTION_BODY, PIECE = "operators", "function_body", "piece"
_PATTERN_WEIGHTS = {name: item.weight for name, item in PATTERNS.items()}
_RESTARTS = 60
OTHER_DOMAINS = "other_domains"
VARIATIONS = 25 * TURNS
"""Of one model."""


def variation(seed: int, turn: int, number: int = 0) -> int:
    """The turn decides the kind of change, and the number tells changes of one kind apart."""
    return -1 - (seed * VARIATIONS + (number * TURNS + turn % TURNS) % VARIATIONS)


def origin(seed: int) -> int:
    return seed if seed >= 0 else (-1 - seed) // VARIATIONS


@dataclass(frozen=True)
class Generated:
    seed: int
    theme: str
    """What it is built around: a pattern's name, a function body, a piece, or free operators."""
    model: onnx.ModelProto
    inputs: Mapping[str, Data]
    operators: frozenset[str]
    needs: frozenset[str]
    """What a tool must support to run it: its opset, and each operator in its types."""
    nodes: int = 1
    """Constants apart."""

    @property
    def trials(self) -> list[Trial]:
        return [Trial(self.inputs, "the generated inputs")]


@dataclass(frozen=True)
class Generator:
    """The same settings and seed give the same model and inputs."""

    operators: tuple[str, ...] = ()
    """Every model holds one of these. Empty for any."""
    opset: int | None = None
    pieces: tuple[bytes, ...] = ()
    nodes: int | None = None
    """The least number of nodes in a model, constants apart. By default it varies."""

    def __post_init__(self) -> None:
        if self.opset is not None and not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise OptionError(
                f"models are made in opsets {OLDEST_OPSET} to {NEWEST_OPSET}, not {self.opset}."
            )
        known = {name for opset in self._all_opsets for name in operators_of(opset)}
        known.update(FOREIGN)
        for name in self.operators:
            if name not in known:
                spelled = {other.rpartition(".")[2].lower(): other for other in sorted(known)[::-1]}
                close = get_close_matches(name.rpartition(".")[2].lower(), spelled, 1)
                where = f"opset {self.opset}" if self.opset else "the standard"
                hint = f" Did you mean {spelled[close[0]]}?" if close else ""
                raise OptionError(f"{where} has no operator {name!r}.{hint}")

    @property
    def _all_opsets(self) -> range:
        return range(self.opset or OLDEST_OPSET, (self.opset or NEWEST_OPSET) + 1)

    @cached_property
    def themes(self) -> dict[str, float]:
        """Each theme, with its weight."""
        patterns = sum(_PATTERN_WEIGHTS.values())
        themes = {**_PATTERN_WEIGHTS, FUNCTION_BODY: patterns / 16, OTHER_DOMAINS: patterns / 10}
        themes[OPERATORS] = patterns / (1 if self.operators else 4)
        return themes | ({PIECE: 2.0 * patterns} if self.pieces else {})

    def theme(self, seed: int) -> str:
        """This costs nothing, so a campaign can pass over the seeds that it does not want."""
        return _weighted(random.Random(f"theme {origin(seed)}"), self.themes)

    def __call__(self, seed: int) -> Generated:
        theme, source = self.theme(seed), random.Random(origin(seed))
        with limits(tensor_bytes=2**21, loop_iterations=16), np.errstate(invalid="ignore"):
            for restart in range(_RESTARTS):
                # A pattern may never hold the wanted operators, or not exist in the wanted opset.
                theme = theme if restart < 4 else OPERATORS
                with suppress(Rejected):
                    draft = self._draft(source, theme)
                    if seed < 0:
                        self._vary(draft, seed)
                    return _finished(seed, theme, draft)
        raise OptionError(
            f"no model with {', '.join(self.operators)} could be made. The generator leaves out "
            "operators that draw random numbers, and a few that need operands of a special form."
        )

    def _draft(self, source: random.Random, theme: str) -> Draft:
        piece = source.choice(self.pieces) if theme == PIECE else None
        wanted = source.choice(self.operators) if self.operators else None
        draft = Draft(source.getrandbits(63), self._opset(source, piece, wanted))
        if theme == OPERATORS:
            self._add_operator(draft, wanted)
            least = self.nodes or draft.between(2, 8)
        else:
            if draft.chance(0.15):
                self._add_operator(draft)
            build = partial(add_piece, piece=piece) if piece else _builder(theme)
            if draft.chance(0.05):
                CONTROL["If"](draft, partial(_add_near_miss, draft, build))
            else:
                _add_near_miss(draft, build)
            if draft.chance(0.5) and not self.operators:
                with suppress(Rejected), draft.attempt():
                    _add_near_miss(draft, _builder(_weighted(draft.random, _PATTERN_WEIGHTS)))
            least = self.nodes or len(draft.nodes) + draft.pick(0, 0, 1, 2)
        for _ in range(4 * least):
            if len(draft.nodes) < least:
                self._add_operator(draft)
        self._require_wanted(draft)
        return draft

    def _require_wanted(self, draft: Draft) -> None:
        used = set(map(full_name, all_nodes(onnx.FunctionProto(node=draft.nodes))))
        lacks = self.operators and used.isdisjoint(self.operators)
        if lacks or len(draft.nodes) < (self.nodes or 1):
            raise Rejected("it is too small, or lacks the wanted operators")

    def _vary(self, draft: Draft, seed: int) -> None:
        draft.reseed(random.Random(f"variation {seed}").getrandbits(63))
        with suppress(Rejected), draft.attempt():
            vary(draft, (-1 - seed) % TURNS)
            self._require_wanted(draft)

    def _opset(self, source: random.Random, piece: bytes | None, wanted: str | None) -> int:
        if piece and self.opset is None and opset_of(piece) in self._all_opsets:
            return opset_of(piece)
        is_in_all = wanted is None or wanted in FOREIGN
        opsets = [n for n in self._all_opsets if is_in_all or wanted in operators_of(n)]
        if len(opsets) > 1 and opsets[-1] == onnx.defs.onnx_opset_version():
            opsets.pop()  # Tools trail the standard, and fail on its newest opset in many words.
        return source.choices(opsets, [_OPSET_WEIGHTS.get(n, 1.5) for n in opsets])[0]

    def _add_operator(self, draft: Draft, operator: str | None = None, depth: int = 0) -> None:
        if operator is None and self.operators and draft.chance(0.4):
            operator = draft.pick(*self.operators)
        elif operator is None:
            operator = draft.pick(*CONTROL if draft.chance(0.03) else operators_of(draft.opset))
        if operator not in CONTROL:
            grow(draft, operator)
        elif depth < 2:

            def fill() -> None:
                for _ in range(draft.between(1, 3)):
                    self._add_operator(draft, depth=depth + 1)

            with suppress(Rejected), draft.attempt():
                CONTROL[operator](draft, fill)


def _finished(seed: int, theme: str, draft: Draft) -> Generated:
    model, inputs = assemble(draft)
    nodes, needs = list(all_nodes(onnx.FunctionProto(node=draft.nodes))), {f"opset {draft.opset}"}
    for node in nodes:
        values = (draft.values.get(name) for name in (*node.input[:1], node.output[0]))
        needs.add(" ".join([node.op_type, *(str(getattr(x, "dtype", "")) for x in values)]))
    operators = frozenset(node.op_type for node in nodes)
    return Generated(seed, theme, model, inputs, operators, frozenset(needs), len(nodes))


def _weighted(source: random.Random, weights: Mapping[str, float]) -> str:
    return source.choices(list(weights), list(weights.values()))[0]


def _builder(theme: str) -> Callable[[Draft], None]:
    if theme == OTHER_DOMAINS:
        return _add_foreign
    return add_function_body if theme == FUNCTION_BODY else PATTERNS[theme].add_to


def _add_foreign(draft: Draft) -> None:
    apply(draft, draft.pick(*FOREIGN))


def _add_near_miss(draft: Draft, build: Callable[[Draft], None]) -> None:
    start = len(draft.nodes)
    for turn in range(4):
        with suppress(Rejected), draft.attempt():
            build(draft)
            break
        if turn == 1:
            draft.dtype = FLOAT32
    else:
        raise Rejected("the pattern does not fit")
    for _ in range(draft.pick(0, 0, 1, 1, 1, 2)):
        mutate(draft, start)
    if draft.chance(0.06):
        repeat(draft, start)
    if draft.chance(0.15):
        add_consumer(draft, start)
