"""Builds an image on this machine, and puts it where the cluster pulls from."""

import contextlib
import os
import shutil
from collections.abc import Mapping

from portside.engines.base import BuildOptions, ImageSpec
from portside.engines.image import DEFAULT_BASE, ImageBuilder, host_architecture, stages
from portside.engines.image.build_env import LoopbackMode
from portside.engines.kubernetes.settings import ARCHITECTURE, BASE_IMAGE, BUILDER, REGISTRY
from portside.errors import EngineUnreachable, Failure

_PROGRAMS = ("podman", "docker")


def find(settings: Mapping[str, str], spec: ImageSpec) -> str:
    builder = _make_builder(settings)
    name = builder.image_name(spec)
    return builder.reference(name, settings[REGISTRY]) if builder.is_pushed(name, settings[REGISTRY]) else ""


def build(settings: Mapping[str, str], spec: ImageSpec, options: BuildOptions) -> str:
    builder = _make_builder(settings)
    name = builder.build(spec, options)
    options.report(f"pushing to {settings[REGISTRY]}")
    return builder.push(name, settings[REGISTRY])


def list_stages(settings: Mapping[str, str], spec: ImageSpec) -> list[str]:
    return [stage.name for stage in stages.plan_stages(spec, *_get_base_and_platform(settings))]


def _get_base_and_platform(settings: Mapping[str, str]) -> tuple[str, str]:
    own = host_architecture()
    wanted = settings.get(ARCHITECTURE) or own
    return settings.get(BASE_IMAGE) or DEFAULT_BASE, "" if wanted == own else f"linux/{wanted}"


def _make_builder(settings: Mapping[str, str]) -> ImageBuilder:
    base, platform = _get_base_and_platform(settings)
    program = settings.get(BUILDER) or _pick_program(base)
    return ImageBuilder([program], os.environ, base, platform, lambda: _find_loopback(program))


def _find_loopback(program: str) -> LoopbackMode:
    from portside.engines.container import cli, flavors, settings

    flavor = flavors.PODMAN if "podman" in program else flavors.DOCKER
    client = cli.EngineCli(flavor, settings.select_env(os.environ, flavor))
    return settings.EngineProfile.detect(client).loopback_mode(flavor)


def _pick_program(base: str) -> str:
    """Return podman or docker: whichever has the base image, or else the first that works."""
    installed = list(filter(shutil.which, _PROGRAMS))
    if not installed:
        summary = "The image for the cluster is built on this machine, which has neither podman nor docker."
        remedy = "Install one of them, and sign in to your registry with it."
        raise Failure(summary, remedy)
    working = []
    for name in installed:
        with contextlib.suppress(EngineUnreachable):
            if ImageBuilder([name], os.environ).exists(base):
                return name
            working.append(name)
    # If neither works, the image builder reports why.
    return (working or installed)[0]
