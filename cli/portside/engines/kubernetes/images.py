"""Builds an image on this machine, and puts it where the cluster pulls from."""

import os
import platform
import shutil
from collections.abc import Mapping

from portside.engines.base import Recipe, Workshop
from portside.engines.image import Builder
from portside.engines.image.client import Client
from portside.engines.kubernetes.settings import ARCHITECTURE, BASE_IMAGE, REGISTRY
from portside.errors import Failure

_PROGRAMS = ("podman", "docker")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def find(settings: Mapping[str, str], recipe: Recipe) -> str:
    builder = _builder(settings)
    name = builder.name(recipe)
    return builder.reference(name, settings[REGISTRY]) if builder.pushed(name, settings[REGISTRY]) else ""


def build(settings: Mapping[str, str], recipe: Recipe, workshop: Workshop) -> str:
    builder = _builder(settings)
    name = builder.build(recipe, workshop)
    workshop.report(f"pushing to {settings[REGISTRY]}")
    return builder.push(name, settings[REGISTRY])


def _builder(settings: Mapping[str, str]) -> Builder:
    own = _ARCHITECTURES.get(platform.machine(), platform.machine())
    wanted = settings.get(ARCHITECTURE) or own
    return Builder([_program()], os.environ, settings.get(BASE_IMAGE, ""), "" if wanted == own else f"linux/{wanted}")


def _program() -> str:
    """With one installed, the builder says what is wrong with it."""
    installed = list(filter(shutil.which, _PROGRAMS))
    if not installed:
        raise Failure(
            "The image for the cluster is built on this machine, which has neither podman nor docker.",
            "Install one of them, and sign in to your registry with it.",
        )
    working = (name for name in installed if Client((name,), os.environ).run(["info"], 20).exit_code == 0)
    return installed[0] if len(installed) == 1 else next(working, installed[0])
