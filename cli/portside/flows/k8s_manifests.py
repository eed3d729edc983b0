"""`manifests`: builds the Kubernetes objects of a sandbox, without applying them."""

from typing import Any

from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.launch.build import build_launch
from portside.services import Services


def build_manifests(services: Services, sandbox: Sandbox) -> list[dict[str, Any]]:
    engine = services.engine(sandbox)
    if not engine.uses_images:
        raise UsageError("This sandbox's engine has no manifests.", "They are for `--engine kubernetes`.")
    if not sandbox.has_agent:
        remedy = f"Run `portside start {sandbox.name}` first."
        raise UsageError(f"{sandbox.name} is not built, so there is no image for its manifests to name.", remedy)
    return engine.build_manifests(sandbox.instance, build_launch(services, sandbox)[0])
