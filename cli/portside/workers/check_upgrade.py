"""Fails unless the installed Portside can supervise a sandbox. It runs before any supervisor is replaced."""

from portside import agents
from portside.agents.cache import AgentCache
from portside.errors import Failure
from portside.launch import channel_values
from portside.launch.build import build_launch
from portside.services import Services
from portside.supervisor.daemon.loop import Supervisor


def main(name: str, imports_only: bool = False) -> None:
    services = Services.from_env()
    sandbox = services.store.get(name)
    # This imports the engine and its runner, and starts nothing.
    Supervisor(services, sandbox, print)
    if imports_only:
        return
    build_launch(services, sandbox)
    agent, channel_ids = agents.get(sandbox.agent), [each.id for each in channel_values.list_supported(sandbox)]
    if not (
        sandbox.has_image or agent.is_installed(AgentCache(services.cache), sandbox.record.agent_version, channel_ids)
    ):
        raise Failure(f"It needs a new install of {agent.name}.", f"Run `portside restart {name}`.")
