"""Changes a module of Hermes as it is imported. Importing it earlier would be slow, and would upset Hermes's order."""

import os
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

Mend = Callable[[Any], None]


def _apply(mend: Mend, module: Any) -> None:
    try:
        mend(module)
    except Exception as error:
        print(f"Portside's patch of {module.__name__} does not apply: {error}", flush=True)
        # Hermes catches the errors of many imports, and would go on without the patch.
        os._exit(os.EX_CONFIG)


class _Finder:
    def __init__(self, mends: Mapping[str, Mend], source: str) -> None:
        self._mends, self.patch_file = mends, source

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


def after_import(mends: Mapping[str, Mend], source: str = "") -> None:
    """Each module can have one patch, since the first finder that knows it loads it."""
    sys.meta_path.insert(0, _Finder(mends, source))
    for name in mends.keys() & sys.modules.keys():
        _apply(mends[name], sys.modules[name])


def patch_with(*files: str) -> None:
    """Install the `MENDS` of each of these files, unless this process has them already."""
    for file in files:
        if not any(getattr(finder, "patch_file", None) == file for finder in sys.meta_path):
            after_import(runpy.run_path(str(Path(__file__).with_name(file)))["MENDS"], file)
