"""`manifests`: what a sandbox's engine applies for it. Nothing here writes."""

from typing import Any

from portside.errors import BadInput
from portside.flows import placing
from portside.plan.sandbox import Sandbox
from portside.supervisor.assemble import assemble
from portside.supervisor.site import Site


def manifests(site: Site, sandbox: Sandbox) -> list[dict[str, Any]]:
    engine = placing.resident(site, sandbox)
    if engine is None:
        raise BadInput("This sandbox's engine has no manifests.", "They are for `--engine kubernetes`.")
    if not sandbox.record.agent_version:
        raise BadInput(
            f"{sandbox.name} is not built, so there is no image for its manifests to name.",
            f"Run `portside start {sandbox.name}` first.",
        )
    return engine.manifests(sandbox.instance, assemble(site, sandbox)[0])
