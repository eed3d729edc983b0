"""Patches a module of Hermes when Hermes imports it. An earlier import would be slow, and change the import order."""

import os
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

Patch = Callable[[Any], None]


def _apply(patch: Patch, module: Any) -> None:
    try:
        patch(module)
    except Exception as error:
        print(f"Portside's patch of {module.__name__} does not apply: {error}", flush=True)
        # Hermes catches the errors of many imports, and would go on without the patch.
        os._exit(os.EX_CONFIG)


class _Finder:
    def __init__(self, patches: Mapping[str, Patch], source: str) -> None:
        self._patches, self.patch_file = patches, source

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._patches or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            _apply(self._patches[name], module)

        loader.exec_module = execute_and_patch
        return spec


def patch_on_import(patches: Mapping[str, Patch], source: str = "") -> None:
    """Apply each patch once its module is imported. A module can have only one, since only one finder loads it."""
    sys.meta_path.insert(0, _Finder(patches, source))
    for name in patches.keys() & sys.modules.keys():
        _apply(patches[name], sys.modules[name])


def install_patches(*files: str) -> None:
    """Install the `PATCHES` of each of these files, unless this process has them already."""
    for file in files:
        if not any(getattr(finder, "patch_file", None) == file for finder in sys.meta_path):
            patch_on_import(runpy.run_path(str(Path(__file__).with_name(file)))["PATCHES"], file)
