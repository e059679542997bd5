"""The rules, one file for each family of operators. Importing a file declares its rules."""

import pkgutil
from importlib import import_module

for _family in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
