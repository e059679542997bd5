"""The subjects that have names: our adapters, and those that other packages register."""

import pkgutil
from functools import cache
from importlib import import_module, metadata, util
from types import ModuleType

from onnx_assay.subjects import adapters
from onnx_assay.subjects.adapters import About

ENTRY_POINT_GROUP = "onnx_assay.subjects"


@cache
def built_in() -> dict[str, ModuleType]:
    """Each adapter under its subject's name. Importing one does not import its tool."""
    files = (found.name for found in pkgutil.iter_modules(adapters.__path__))
    modules = (import_module(f"{adapters.__name__}.{file}") for file in files)
    return {module.ABOUT.name: module for module in modules}


def registered() -> dict[str, str]:
    """The `module:name` of each subject that another package registers."""
    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {point.name: f"{point.module}:{point.attr or ''}" for point in points}


def is_installed(about: About) -> bool:
    return util.find_spec(about.module.partition(".")[0]) is not None


def installed_version(about: About) -> str:
    return _version(about.distribution) if about.distribution else ""


@cache
def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


def install_command(about: About) -> str:
    """What to run in a copy of this project."""
    return f'pip install ".[{about.extra}]"' if about.extra else "pip install ."
