"""Gets the agent ready to run: installed, with its CA and the user's overrides, and accepted by its own validator."""

import shlex
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, UsageError
from portside.files import read_text
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import enroll
from portside.flows.deploy import engine_choice
from portside.flows.deploy.install import InstallTask
from portside.launch import channel_setup, shares
from portside.services import Services

_VALIDATION_TIMEOUT = 180


def get_version(sandbox: Sandbox) -> str:
    return sandbox.record.agent_version or sandbox.record.first_version or agents.get(sandbox.agent).pinned_version


def resolve_version(
    context: Context, sandbox: Sandbox | None, agent: Agent, requested: str, *, persist: bool = True
) -> str:
    """`--agent-version` is a version, or the path of a build. The cache takes that in, unless it is a dry run."""
    if "/" not in requested and not requested.endswith(".whl") and not requested.startswith((".", "~")):
        return agent.parse_version(requested)
    try:
        path = Path(requested).expanduser().resolve(strict=True)
    except (OSError, RuntimeError):
        raise UsageError("That is not a version, nor a path that exists.", "Correct --agent-version.") from None
    with tempfile.TemporaryDirectory() as scratch, context.prompter.working(f"Reading {path.name}"):
        cache = host.make_cache(context, sandbox)
        return agent.import_build(cache if persist else replace(cache, root=Path(scratch)), path)


def list_image_channels(sandbox: Sandbox) -> list[str]:
    """What its image holds. Stopped ones are there too, so that a stop or a start never needs another."""
    known = agents.get(sandbox.agent).channels
    return [each.id for each in sandbox.plan.channels if each.id in known and each.id in channels.load_manifests()]


def install(context: Context, sandbox: Sandbox) -> Sandbox:
    """Return it with its image, if it needs one. That is to be committed along with what called for it."""
    engine = context.services.engine(sandbox)
    supported = [channel.id for channel in channel_setup.list_supported(sandbox)]
    channel_ids = list_image_channels(sandbox) if engine.uses_images else supported
    image = InstallTask(context, sandbox, engine, agents.get(sandbox.agent), get_version(sandbox), channel_ids).wait()
    return sandbox.with_image(image)


def install_for_change(context: Context, before: Sandbox, target: Sandbox) -> Sandbox:
    """Another image would restart the agent, so one that runs is kept unless it lacks a channel."""
    if before.outlives_supervisor and set(list_image_channels(target)) <= set(list_image_channels(before)):
        return target
    return install(context, target)


def preinstall(
    context: Context, agent_id: str, version: str | None, channel_ids: Collection[str], engine_id: str | None
) -> str:
    """Return the image's name, if that engine runs images."""
    agent = agents.get(agent_id)
    wanted = [enroll.require_supported(agent, channel_id).id for channel_id in channel_ids]
    version = resolve_version(context, None, agent, version) if version else agent.pinned_version
    home, engine_id = context.services.store.home, engines.DEFAULT if engine_id is None else engine_id
    if (engine := engines.get(engine_id, home)).uses_images:
        engine = engines.get(engine_id, home, engine_choice.select_engine(context, engine_id).engine_config)
    else:
        # The engine is not checked, so that the cache can be filled while a machine's image is made.
        host.require_install_space(context, agent, version)
    return InstallTask(context, None, engine, agent, version, wanted).wait()


def get_overrides_path(services: Services, sandbox: Sandbox) -> Path:
    return services.folder(sandbox) / agents.get(sandbox.agent).overrides_file


def read_overrides(services: Services, sandbox: Sandbox) -> str:
    path = get_overrides_path(services, sandbox)
    text = read_text(path).strip() if path.exists() else ""
    try:
        if text:
            agents.get(sandbox.agent).read_overrides(text)
    except ValueError as error:
        remedy = f"Correct it with `portside config edit {sandbox.name}`, then try again."
        raise UsageError(f"{path} cannot be read: {error}.", remedy) from None
    return text


def prepare_runtime(change: SandboxTransaction, sandbox: Sandbox, overrides: str | None = None) -> Sandbox:
    """With a version, a CA, and these overrides or today's. Nothing is committed."""
    # Imported late, like `assemble` below, since `channels stop` loads this module and has to be quick.
    from portside.egress.authority import create_ca, is_ca_current

    services = change.context.services
    authority = services.get_secret(sandbox, sandbox.record.ca_hash)
    if not (authority and is_ca_current(authority)):
        authority = create_ca(sandbox.name)
    if overrides is None:
        overrides = read_overrides(services, sandbox)
    for share in sandbox.record.shares:
        if reason := shares.find_mount_error(services, sandbox, share):
            change.context.prompter.warn(
                f"The agent will not see {share.path}: {reason}.",
                f"Put it back and restart, or run: portside share {sandbox.name} {shlex.quote(share.path)} --remove",
            )
    return sandbox.with_record(
        agent_version=get_version(sandbox),
        ca_hash=change.put_secret(authority),
        overrides_hash=change.put_secret(overrides) if overrides else "",
    )


def validate(context: Context, sandbox: Sandbox, remedy: str | None = None) -> None:
    from portside.launch.build import build_launch

    services, agent = context.services, agents.get(sandbox.agent)
    launch, _ = build_launch(services, sandbox)
    with context.prompter.working(f"Having {agent.name} check its settings"):
        outcome = services.engine(sandbox).run_isolated(
            sandbox.instance, launch, agent.validate_command, _VALIDATION_TIMEOUT
        )
    if objections := agent.parse_config_errors(outcome):
        raise Failure(
            "\n  ".join([f"{agent.name} {sandbox.record.agent_version} refuses its settings:", *objections[:8]]),
            f"Correct {get_overrides_path(services, sandbox)}, or use another version." if remedy is None else remedy,
        )
