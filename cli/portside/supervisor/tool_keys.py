from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site
from portside.supervisor.wiring import Wiring


def wire(site: Site, sandbox: Sandbox) -> tuple[dict[str, str], Wiring]:
    """The placeholders by variable, and the proxy's part."""
    return {}, Wiring((), ())
