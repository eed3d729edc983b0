"""Gets the agent ready to run: installed, with its CA and the user's overrides, and accepted by its own validator."""

import shlex
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from portside import agents, engines
from portside.agents.base import Agent
from portside.domain.sandbox import Sandbox
from portside.errors import SettingsRefused, UsageError
from portside.flows.core import cache_users, host, shell_env
from portside.flows.core.channel_support import require_supported
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import chromium, engine_choice, package_set, renewal
from portside.flows.deploy.agent_settings import get_overrides_path, get_version, list_image_channels, read_overrides
from portside.flows.deploy.install import InstallTask, protect_install
from portside.launch import browser, channel_values, shares

_VALIDATION_TIMEOUT = 180


def resolve_version(
    context: Context, sandbox: Sandbox | None, agent: Agent, requested: str, *, persist: bool = True
) -> str:
    """Parse --agent-version, a version or the path of a build. With `persist`, a build is copied into the cache."""
    if "/" not in requested and not requested.endswith(".whl") and not requested.startswith((".", "~")):
        return agent.parse_version(requested)
    try:
        path = Path(requested).expanduser().resolve(strict=True)
    except (OSError, RuntimeError):
        raise UsageError("That is not a version, nor a path that exists.", "Correct --agent-version.") from None
    if persist:
        cache_users.join(context)
    with tempfile.TemporaryDirectory() as scratch, context.prompter.working(f"Reading {path.name}"):
        cache = shell_env.make_cache(context, sandbox)
        return agent.import_build(cache if persist else replace(cache, root=Path(scratch)), path)


def install(context: Context, sandbox: Sandbox) -> Sandbox:
    """Install the agent, and return the sandbox with its image, if any. The caller commits that with its change."""
    engine, agent = context.services.engine(sandbox), agents.get(sandbox.agent)
    if sandbox.record.browser and not engine.uses_host_memory():
        engine.require_memory(f"{agent.name} with its browser", agent.memory_mb + browser.MEMORY_MB)
    supported = [channel.id for channel in channel_values.list_supported(sandbox)]
    channel_ids = list_image_channels(sandbox) if engine.uses_images else supported
    image = InstallTask(context, sandbox, engine, agent, get_version(sandbox), channel_ids).wait()
    if not engine.uses_images:
        protect_install(context.services, agent, get_version(sandbox), channel_ids)
        sandbox = package_set.reinstall(context, sandbox)
        chromium.reinstall(context, sandbox)
    return sandbox.with_image(image)


def install_for_change(context: Context, before: Sandbox, target: Sandbox) -> Sandbox:
    """Install what a change needs. A running image is kept unless it may lack something, to avoid a restart."""
    if before.outlives_supervisor and not renewal.changes_contents(before, target):
        if not renewal.outgrows_image(before, target):
            return target
        context.prompter.say(f"The image of {before.name} is from another Portside. Renewing it restarts the agent.")
    return install(context, target)


def preinstall(
    context: Context, agent_id: str, version: str | None, channel_ids: Collection[str], engine_id: str | None
) -> str:
    """Install an agent that no sandbox uses yet. Return the image's name, if the engine runs images."""
    agent = agents.get(agent_id)
    wanted = [require_supported(agent, channel_id).id for channel_id in channel_ids]
    version = resolve_version(context, None, agent, version) if version else agent.pinned_version
    home, engine_id = context.services.store.home, engines.DEFAULT if engine_id is None else engine_id
    if (engine := engines.get(engine_id, home)).uses_images:
        engine = engines.get(engine_id, home, engine_choice.select_engine(context, engine_id).engine_config)
    else:
        # The engine is not checked, so that the cache can be filled while a machine's image is made.
        host.require_install_space(context, agent, version)
        protect_install(context.services, agent, version, wanted)
    return InstallTask(context, None, engine, agent, version, wanted).wait()


def prepare_runtime(change: SandboxTransaction, sandbox: Sandbox, overrides: str | None = None) -> Sandbox:
    """Return the sandbox, uncommitted, with a version, a current CA, and `overrides` or else those in its file."""
    # Imported late, like `build_launch` below, since `channels stop` loads this module and has to be quick.
    from portside.egress.authority import create_ca, is_ca_current

    services = change.context.services
    ca_pem = services.get_private_text(sandbox, sandbox.record.ca_hash)
    if not (ca_pem and is_ca_current(ca_pem)):
        ca_pem = create_ca(sandbox.name)
    if overrides is None:
        overrides = read_overrides(services, sandbox)
    for share in sandbox.record.shares:
        if reason := shares.find_mount_error(services, sandbox, share):
            change.context.prompter.warn(
                "The agent will not see one of its shared folders.",
                f"Put it back and restart, or run: portside share {sandbox.name} {shlex.quote(share.path)} --remove",
                detail=f"{share.path}: {reason}.",
            )
    return sandbox.with_record(
        agent_version=get_version(sandbox),
        ca_hash=change.put_secret(ca_pem),
        overrides_hash=change.put_secret(overrides) if overrides else "",
    )


def validate(context: Context, sandbox: Sandbox, remedy: str | None = None) -> None:
    """Raise if the agent's own validator rejects the sandbox's config."""
    from portside.launch.build import build_launch

    services, agent, engine = context.services, agents.get(sandbox.agent), context.services.engine(sandbox)
    launch, _ = build_launch(services, sandbox)
    with context.prompter.working(f"Having {agent.name} check its settings"):
        result = engine.run_isolated(sandbox.instance, launch, agent.validate_command, _VALIDATION_TIMEOUT)
    if lines := [*agent.parse_config_errors(result)[:8]]:
        if remedy is None:
            lines.append(f"The overrides are in {get_overrides_path(services, sandbox)}.")
            remedy = f"Correct the overrides with `portside config edit {sandbox.name}`, or use another version."
        summary = f"{agent.name} {sandbox.record.agent_version} refuses its settings."
        raise SettingsRefused(summary, remedy, detail="\n".join(lines))
