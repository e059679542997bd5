"""A test's model, at each opset that it asks for, with its inputs and settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

from onnx import ModelProto, defs

from onnx_assay import models
from onnx_assay.checks import Result, check, compare
from onnx_assay.checks.settings import Inputs, Settings, refuse_unknown, supply_of, tolerance_of
from onnx_assay.core.errors import OptionError
from onnx_assay.inputs import Supply
from onnx_assay.models import Model, Source
from onnx_assay.models.graphs import normal_domain
from onnx_assay.oracle import Tolerance
from onnx_assay.subjects import Chain, RuntimeHandle, resolve
from onnx_assay.testing.building import Builder, least_ir_version
from onnx_assay.testing.context import current

Written: TypeAlias = Source | Builder
Opsets: TypeAlias = int | Iterable[int] | None


@dataclass(frozen=True)
class Case:
    model: Model
    inputs: Inputs
    settings: Settings
    suffix: str = ""
    """What tells its results from those of the test's other cases."""

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def tolerance(self) -> Tolerance:
        return tolerance_of(self.settings)

    def supply(self) -> Supply:
        return supply_of(self.model, self.inputs, self.settings)

    def check(self, subjects: list[Any]) -> tuple[Result, ...]:
        return check(self.model, subjects, self.inputs, **self._options()).results

    def compare(self, after: Source, *, run: bool = True) -> Result:
        return compare(self.model, after, self.inputs, run=run, **self._options()).results[0]

    def _options(self) -> dict[str, Any]:
        context = current()
        return {"repro": context.repro, "diagnose": context.diagnose, **self.settings}

    def with_model(self, model: Model) -> "Case":
        """The same inputs for a model that was made from this one, and may have dropped some."""
        dropped = {x.name for x in self.model.proto.graph.input}
        dropped -= {x.name for x in model.proto.graph.input}

        def kept(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return list(map(kept, given))
            if isinstance(given, Mapping):
                return {name: value for name, value in given.items() if name not in dropped}
            return given

        named = {k: kept(v) for k, v in self.settings.items() if k != "dims"}
        settings = cast(Settings, {**self.settings, **named})
        return replace(self, model=model, inputs=kept(self.inputs), settings=settings)


def source_of(model: Written) -> Source:
    return model.build() if isinstance(model, Builder) else model


def cases_of(
    model: Written, inputs: Inputs, settings: Settings, opset: Opsets = None
) -> list[Case]:
    refuse_unknown(settings)
    settings = {"seed": current().seed, **settings}
    if isinstance(model, Builder):
        settings["ranges"] = {**model.ranges, **settings.get("ranges", {})}
        if inputs is None and model.data.keys() == {x.name for x in model.build().graph.input}:
            inputs = model.data or None
        else:
            settings["values"] = {**model.data, **settings.get("values", {})}
    read = models.read(source_of(model))
    if opset is None:
        return [Case(models.validate(read), inputs, settings)]
    return [
        Case(models.validate(_read_as(read, version)), inputs, settings, f" at opset {version}")
        for version in opsets_of(opset)
    ]


def opsets_of(opset: int | Iterable[int]) -> list[int]:
    versions = [opset] if isinstance(opset, int) else list(opset)
    newest = defs.onnx_opset_version()
    if not versions or not all(isinstance(x, int) and 1 <= x <= newest for x in versions):
        raise OptionError(f"give one or more opsets from 1 to {newest}, and not {opset!r}.")
    return versions


def _read_as(model: Model, version: int) -> Model:
    """The same nodes under another version of the standard's domain."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for imports in (proto.opset_import, *(x.opset_import for x in proto.functions)):
        for entry in imports:
            if not normal_domain(entry.domain) and entry.version == model.opsets.get(""):
                entry.version = version
    if proto.ir_version >= 4:  # Before that, a weight among the inputs is no default.
        proto.ir_version = max(proto.ir_version, least_ir_version(proto))
    return replace(model.with_proto(proto), label=f"{model.label} at opset {version}")


def runtimes_of(on: Any, timeout: float) -> list[RuntimeHandle | Chain]:
    runtimes: list[Any] = []
    for subject in on if isinstance(on, list | tuple) else [on]:
        found = resolve(subject, timeout=timeout)
        if not isinstance(found.last if isinstance(found, Chain) else found, RuntimeHandle):
            raise OptionError(
                f"{found.spec} is a transform, and would run nothing. Use assert_transform."
            )
        runtimes.append(found)
    return runtimes
