"""A PyTorch module against the model that was exported from it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from onnx_assay import models
from onnx_assay.checks import Report, Result
from onnx_assay.checks.results import result_of
from onnx_assay.checks.settings import tolerance_of
from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import InputError, OptionError
from onnx_assay.core.sizes import shape_text
from onnx_assay.inputs import Trial
from onnx_assay.inputs.wishes import slot_of
from onnx_assay.models import Model
from onnx_assay.models.conforming import required_inputs
from onnx_assay.operators import NodeError, plan_of
from onnx_assay.oracle import Oracle, Tolerance
from onnx_assay.testing.context import current
from onnx_assay.testing.outcomes import Allow, allowed, conclude
from onnx_assay.testing.varying import other_sizes, other_values
from onnx_assay.trials import Outcome
from onnx_assay.trials.verdicts import Seen, identical, weigh

__tracebackhide__ = __unittest = True

_SUBJECT = "the exported model"


def assert_export(
    module: Any,
    example_inputs: Any,
    model: Any,
    *,
    others: Sequence[Any] = (),
    sizes: Mapping[str, Sequence[int]] | None = None,
    seed: int | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    allow: Allow = (),
) -> Report:
    """Assert that the model computes what the module does, also on other values and sizes.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments, and `others`
    holds more of these. `model` may be what `torch.onnx.export` returned. Each of its dynamic axes
    is tried at the `sizes` given under its name, or else at several that the module accepts.
    """
    allow, tolerance = allowed(allow), tolerance_of({"rtol": rtol, "atol": atol})
    seed = current().seed if seed is None else seed
    loaded = models.load(getattr(model, "model_proto", model))
    names = required_inputs(loaded)
    calls = [_Call(module, each, names) for each in (example_inputs, *others)]
    if any(len(call.places) != len(names) for call in calls):
        message = f"it takes the inputs {names}, and the module {len(calls[0].places)} tensors"
        return conclude([Result(_SUBJECT, "differs", "interface", message=message)], allow, seed)
    example, random = calls[0], np.random.default_rng(seed)
    runs = [call.given(f"other inputs {number}") for number, call in enumerate(calls[1:], 1)]
    runs.insert(0, example.given("the example"))
    axes = {x.name: slot_of(x).dims or () for x in loaded.proto.graph.input if x.name in names}
    resized = list(other_sizes(example.inputs, axes, sizes or {}, random))
    accepted = list(example.accepted(resized))
    runs += [*example.accepted(other_values(example.inputs, random)), *accepted]
    result = _judge(loaded, runs, tolerance)
    if result.ok and resized and not accepted and not others:
        message = "the module accepted none of the other sizes. Give some in `sizes` or `others`"
        result = replace(result, verdict="inconclusive", message=message)
    notes = ["only the example's sizes were tried, since the model's are fixed"]
    return conclude([result], allow, seed, notes=notes * (not resized and not others))


class _Call:
    """The module and one set of arguments, whose tensors can be exchanged."""

    def __init__(self, module: Any, arguments: Any, names: Sequence[str]) -> None:
        try:
            import torch
            from torch.utils import _pytree
        except ImportError:
            raise OptionError("assert_export needs PyTorch: pip install torch") from None
        self._torch, self._trees = torch, _pytree
        # In training, a run changes the module's statistics.
        self._module = copy.deepcopy(module) if getattr(module, "training", False) else module
        whole = isinstance(arguments, tuple | list | Mapping)
        if isinstance(arguments, Mapping) and set(names) <= arguments.keys():
            arguments = {**{name: arguments[name] for name in names}, **arguments}
        self._leaves, self._tree = _pytree.tree_flatten(arguments if whole else (arguments,))
        self.places = [at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]
        arrays = (self._to_array(self._leaves[at]) for at in self.places)
        self.inputs = dict(zip(names, arrays, strict=False))

    def given(self, label: str) -> tuple[Trial, list[Data]]:
        try:
            outputs, again = self._run(self.inputs), self._run(self.inputs)
        except Exception as error:
            raise InputError(f"the module does not accept {label}: {error}") from error
        if not identical(outputs, again):
            raise OptionError("the module's outputs change from run to run. Call its eval() first.")
        return Trial(self.inputs, label), outputs

    def accepted(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, list[Data]]]:
        """The module says which inputs are valid. The model may be wrong about that."""
        for trial in trials:
            try:
                outputs = self._run(trial.inputs)
            except Exception:
                continue
            if not any(np.isnan(output).any() for output in outputs):
                yield trial, outputs

    def _run(self, inputs: Mapping[str, Data]) -> list[Data]:
        leaves = list(self._leaves)
        for at, array in zip(self.places, inputs.values(), strict=True):
            plain = array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
            leaves[at] = self._torch.from_numpy(np.array(plain)).to(leaves[at])
        given = self._trees.tree_unflatten(leaves, self._tree)
        with self._torch.no_grad():
            result = self._module(**given) if isinstance(given, Mapping) else self._module(*given)
        return [self._to_array(x) for x in self._trees.tree_leaves(result) if x is not None]

    def _to_array(self, value: Any) -> Data:
        tensor = self._torch.as_tensor(value).detach().cpu()
        if tensor.dtype == self._torch.bfloat16:
            return np.array(tensor.float().numpy(), ml_dtypes.bfloat16)
        return np.array(tensor.numpy())


def _judge(model: Model, runs: list[tuple[Trial, list[Data]]], tolerance: Tolerance) -> Result:
    """The module stands where a runtime would, so no runtime's defect is blamed on the exporter."""
    plan, by_label = plan_of(model), {trial.label: outputs for trial, outputs in runs}

    def attempt(trial: Trial) -> Seen | Outcome:
        if (outputs := by_label.get(trial.label)) is None:
            return Outcome("inconclusive", None, f"the module was not run on {trial.label}")
        if len(outputs) != len(plan.outputs):
            message = f"it has {len(plan.outputs)} outputs, and the module {len(outputs)}"
            return Outcome("differs", "interface", message)
        try:
            inputs = models.conform_inputs(trial.inputs, model)
            named = dict(zip(plan.outputs, outputs, strict=True))
            return Seen(Oracle(plan, inputs, tolerance).assess(named))
        except (InputError, NodeError) as error:
            return Outcome("differs", "shape", f"it refuses what the module accepts: {error}")

    outcome = weigh(plan, [trial for trial, _ in runs], attempt)
    result = result_of(outcome, _SUBJECT, "", ())
    if outcome.trial is not None and result.is_defect:
        shapes = (f"{name} {shape_text(x.shape)}" for name, x in outcome.trial.inputs.items())
        result = replace(result, inputs=f"{outcome.trial.label}: {', '.join(shapes)}")
    if (found := result.output) is not None:
        message = (
            f"{found.name}{found.place} is {found.expected}, and the module gives {found.seen}"
        )
        result = replace(result, message=message)
    return result
