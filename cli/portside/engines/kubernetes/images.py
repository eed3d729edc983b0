"""Builds an image on this machine, and puts it where the cluster pulls from."""

import contextlib
import os
import shutil
from collections.abc import Mapping

from portside.engines.base import Recipe, Workshop
from portside.engines.image import DEFAULT_BASE, Builder, own_architecture
from portside.engines.image.client import Client
from portside.engines.image.surroundings import Loopback
from portside.engines.kubernetes.settings import ARCHITECTURE, BASE_IMAGE, BUILDER, REGISTRY
from portside.errors import EngineUnreachable, Failure

_PROGRAMS = ("podman", "docker")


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
    own = own_architecture()
    wanted = settings.get(ARCHITECTURE) or own
    base = settings.get(BASE_IMAGE) or DEFAULT_BASE
    program = settings.get(BUILDER) or _program(base)
    return Builder(
        [program], os.environ, base, "" if wanted == own else f"linux/{wanted}", lambda: _find_loopback(program)
    )


def _find_loopback(program: str) -> Loopback:
    from portside.engines.container import client, dialects, settings

    dialect = dialects.PODMAN if "podman" in program else dialects.DOCKER
    return settings.Nature.found(client.Client(dialect, settings.variables_in(os.environ, dialect))).loopback(dialect)


def _program(base: str) -> str:
    """The one that has the base image, or else the first that works."""
    installed = list(filter(shutil.which, _PROGRAMS))
    if not installed:
        raise Failure(
            "The image for the cluster is built on this machine, which has neither podman nor docker.",
            "Install one of them, and sign in to your registry with it.",
        )
    working = []
    for name in installed:
        with contextlib.suppress(EngineUnreachable):
            if Client((name,), os.environ).has_image(base):
                return name
            working.append(name)
    # With none working, the builder says what is wrong.
    return (working or installed)[0]
