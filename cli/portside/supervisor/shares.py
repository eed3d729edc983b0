from portside.plan.sandbox import Sandbox
from portside.spec import SharedFolder
from portside.supervisor.site import Site


def mounted(site: Site, sandbox: Sandbox) -> dict[str, SharedFolder]:
    return {}
