"""Declaring a rule, and finding the one for a node."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypedDict, TypeVar, Unpack

import onnx

from onnx_assay.core.tensor import Tensor, Value
from onnx_assay.operators.forms import FormTest
from onnx_assay.operators.meanings import PLAIN, Meaning, bare, meaning_of

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """What a rule with a keyword `call` is told of its node."""

    version: int
    """The opset in which this version of the operator came."""
    outputs: tuple[str, ...]
    """Empty for one that was left out."""


class Body(Protocol):
    """A graph attribute, as a rule gets it."""

    graph: onnx.GraphProto

    def __call__(self, *inputs: Value) -> list[Value]: ...


@dataclass(frozen=True)
class Rule:
    """Inputs are positional, with `None` for one left out. Attributes are keywords.

    The signature is the declaration: a node with an attribute that is not in it has no rule.
    Defaults come from the operator's schema, or else from the signature. The result is a value, or
    a list or tuple of values that covers at least the outputs that the node names.
    """

    function: Callable[..., Value | Sequence[Value | None]]
    since: int
    attributes: frozenset[str]
    takes_call: bool
    from_function_body: bool = False
    """It is the standard's function body, so it cannot vouch for that body. No built-in rule is."""
    is_users: bool = False
    """No schema has held the model to its types, and the rule may be what is wrong."""
    defaults: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Those in its signature, but for None and the empty list, which stand for no value."""
    random: bool = False
    """Two nodes with the same operands need not give the same values."""
    defines_specials: bool = False
    """The standard, or IEEE 754 through it, says what it does with NaN and infinity."""
    quantised: bool = False
    """It makes or reads integer codes that stand for real numbers."""
    underspecified: FormTest | None = None
    """Tells the forms that it accepts although the text does not promise them."""

    @cached_property
    def _operands(self) -> list[inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return [x for x in parameters if x.kind not in (x.KEYWORD_ONLY, x.VAR_KEYWORD)]

    @cached_property
    def _meanings(self) -> list[Meaning]:
        return [meaning_of(item.annotation) for item in self._operands]

    def meaning(self, position: int) -> Meaning:
        if position < len(self._operands):
            return self._meanings[position]
        variadic = any(item.kind is item.VAR_POSITIONAL for item in self._operands)
        return self._meanings[-1] if variadic else PLAIN

    @cached_property
    def tensors_only(self) -> bool:
        """Whether none of its inputs may be a sequence, an optional or a map."""
        return all(bare(item.annotation) in (Tensor, Tensor | None) for item in self._operands)

    def misfit(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> str | None:
        """Why it cannot take inputs of these names and these attributes, if it cannot."""
        signature = inspect.signature(self.function)
        try:
            given = signature.bind(*inputs, **attributes).arguments
        except TypeError as error:
            return str(error)
        for name, parameter in signature.parameters.items():
            needed = parameter.default is parameter.empty and bare(parameter.annotation) is Tensor
            names = given.get(name)
            if needed and "" in (names if isinstance(names, tuple) else [names]):
                return f"its input {name!r} is left out"
        return None


class Traits(TypedDict, total=False):
    """The fields of `Rule` that its decorator sets."""

    random: bool
    defines_specials: bool
    quantised: bool
    underspecified: FormTest | None


RULES: dict[tuple[str, str], dict[int, Rule]] = defaultdict(dict)
"""By domain and operator, then by the opset from which the rule holds."""


def operator(
    *names: str,
    since: int = 1,
    domain: str = "",
    also: Callable[..., Any] | None = None,
    **traits: Unpack[Traits],
) -> Callable[[_Function], _Function]:
    """Declare the rule of an operator from an opset on, until a later rule takes over.

    A rule that hands its `**attributes` on names the function that takes them as `also`.
    """

    def declare(function: _Function) -> _Function:
        signature = inspect.signature(function)
        parameters = [*signature.parameters.values()]
        parameters += inspect.signature(also).parameters.values() if also else ()
        keywords = frozenset(item.name for item in parameters if item.kind is item.KEYWORD_ONLY)
        defaults = {
            item.name: item.default
            for item in reversed(parameters)
            if item.kind is item.KEYWORD_ONLY and item.default not in (item.empty, None, ())
        }
        for name in names:
            rule = Rule(
                function,
                since,
                keywords - {"call"},
                "call" in keywords,
                defaults=defaults,
                **traits,
            )
            RULES[domain, name][since] = rule
        return function

    return declare


def find_rule(domain: str, name: str, opset: int) -> Rule | None:
    versions = RULES.get((domain, name), {})
    for since in sorted(versions, reverse=True):
        if since <= opset:
            return versions[since]
    return None
