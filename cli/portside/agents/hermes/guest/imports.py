"""Changes a module of Hermes as it is imported. Importing it earlier would be slow, and would upset Hermes's order."""

import sys
import traceback
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

Mend = Callable[[Any], None]


def _apply(mend: Mend, module: Any) -> None:
    try:
        mend(module)
    except (ImportError, AttributeError):
        # Another version may be built otherwise, and is still of use.
        traceback.print_exc(limit=-1)


class _Finder:
    def __init__(self, mends: Mapping[str, Mend]) -> None:
        self._mends = mends

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._mends or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_mend(module: Any) -> None:
            execute(module)
            _apply(self._mends[name], module)

        loader.exec_module = execute_and_mend
        return spec


def after_import(mends: Mapping[str, Mend]) -> None:
    sys.meta_path.insert(0, _Finder(mends))
    for name in mends.keys() & sys.modules.keys():
        _apply(mends[name], sys.modules[name])
