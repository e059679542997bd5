"""The pytest plugin. It loads in every project, so it imports onnx only for a test that asks."""

import re
import zlib
from collections.abc import Generator
from pathlib import Path

import pytest

from onnx_assay.testing.context import Context, running

# Each fixture's option and marker, and its subjects where neither gives any.
_FIXTURES = {"assay_runtime": ("assay_on", ["ort"]), "assay_transform": ("assay_with", [])}
# A subject that this machine lacks, as against one that is spelled wrongly.
_MISSING = r"is not installed|there is no (program|provider)|needs a GPU|did not start"
_SEED = "onnx-assay seed"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("onnx-assay").addoption
    for fixture, (option, _) in _FIXTURES.items():
        add(
            f"--{option.replace('_', '-')}",
            action="append",
            metavar="SUBJECT",
            help=f"A subject for the tests that take {fixture}. May be repeated.",
        )
    add("--assay-seed", type=int, default=0, metavar="N", help="The seed of generated inputs.")
    add("--assay-no-diagnose", action="store_true", help="Fail without seeking node and pass.")
    add("--assay-repro", metavar="DIR", help="Write a reproducer for each failure under DIR.")


def pytest_configure(config: pytest.Config) -> None:
    for fixture, (marker, _) in _FIXTURES.items():
        config.addinivalue_line(
            "markers", f"{marker}(*subjects): {fixture}'s, unless the command line gives others."
        )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for fixture, (name, default) in _FIXTURES.items():
        if fixture in metafunc.fixturenames:
            marker = metafunc.definition.get_closest_marker(name)
            subjects = metafunc.config.getoption(name) or (marker.args if marker else default)
            unchosen = pytest.mark.skip(reason=f"no subject: give --{name.replace('_', '-')}")
            nothing = [pytest.param(None, id="none", marks=unchosen)]
            metafunc.parametrize(fixture, list(subjects) or nothing, indirect=True)


@pytest.fixture
def assay_runtime(request: pytest.FixtureRequest) -> object:
    """Each runtime of --assay-on, or else of the test's assay_on marker, or else ort."""
    return _present(request.param)


@pytest.fixture
def assay_transform(request: pytest.FixtureRequest) -> object:
    """Each transform of --assay-with, or else of the test's assay_with marker."""
    return _present(request.param)


def _present(subject: object) -> object:
    from onnx_assay.core.errors import OptionError
    from onnx_assay.subjects import resolve

    try:
        resolve(subject)
    except OptionError as error:
        if re.search(_MISSING, str(error)):
            pytest.skip(str(error))
        pytest.fail(str(error), pytrace=False)
    return subject


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    chosen = not _FIXTURES.keys().isdisjoint(getattr(item, "fixturenames", ()))
    option = item.config.getoption
    context = Context(option("assay_seed"), _folder(item), not option("assay_no_diagnose"), chosen)
    token = running.set(context)
    try:
        return (yield)
    finally:
        running.reset(token)
        # A report's properties reach the process that prints the summary under pytest-xdist.
        item.user_properties += [(_SEED, seed) for seed in sorted(context.seeds)]


def _folder(item: pytest.Item) -> Path | None:
    """One folder a test, so that parallel tests do not race for a name."""
    if (given := item.config.getoption("assay_repro")) is None:
        return None
    name = re.sub(r"\W+", "-", item.name, flags=re.ASCII).strip("-")[:80]
    unique = f"{name}-{zlib.crc32(item.nodeid.encode()):08x}"
    return item.config.invocation_params.dir / str(given) / unique


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    properties = (pair for report in reports for pair in getattr(report, "user_properties", ()))
    if seeds := sorted({seed for name, seed in properties if name == _SEED}):
        terminalreporter.write_line(f"{_SEED}: {', '.join(map(str, seeds))}")
