"""Gets the agent ready to run: installed, with its CA and the user's overrides, and accepted by its own validator."""

import shlex
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.engines.base import ResidentEngine
from portside.errors import BadInput, Failure
from portside.files import read_text
from portside.flows import enrol, host, placing
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.installing import Installation
from portside.plan.sandbox import Sandbox
from portside.supervisor import shares, wiring
from portside.supervisor.site import Site

_VALIDATION_SECONDS = 180


def version_of(sandbox: Sandbox) -> str:
    return sandbox.record.agent_version or sandbox.record.first_version or agents.get(sandbox.agent).pinned_version


def named_version(context: Context, sandbox: Sandbox | None, agent: Agent, named: str, *, keep: bool = True) -> str:
    """`--agent-version` is a version, or the path of a build. The cache takes that in, unless it is a dry run."""
    if "/" not in named and not named.endswith(".whl") and not named.startswith((".", "~")):
        return agent.clean_version(named)
    try:
        path = Path(named).expanduser().resolve(strict=True)
    except (OSError, RuntimeError):
        raise BadInput("That is not a version, nor a path that exists.", "Correct --agent-version.") from None
    with tempfile.TemporaryDirectory() as scratch, context.prompter.working(f"Reading {path.name}"):
        cache = host.cache_for(context, sandbox)
        return agent.adopt(cache if keep else replace(cache, root=Path(scratch)), path)


def planned_channels(sandbox: Sandbox) -> list[str]:
    """What its image holds. Stopped ones are there too, so that a stop or a start never needs another."""
    known = agents.get(sandbox.agent).channels
    return [each.id for each in sandbox.plan.channels if each.id in known and each.id in channels.manifests()]


def install(context: Context, sandbox: Sandbox) -> Sandbox:
    """Return it with its image, if it needs one. That is to be committed along with what called for it."""
    engine = placing.resident(context.site, sandbox)
    channel_ids = planned_channels(sandbox) if engine else [channel.id for channel in wiring.supported(sandbox)]
    image = Installation(context, sandbox, engine, agents.get(sandbox.agent), version_of(sandbox), channel_ids).finish()
    return sandbox.with_placement(image=image)


def install_for_change(context: Context, before: Sandbox, target: Sandbox) -> Sandbox:
    """Another image would restart the agent, so one that runs is kept unless it lacks a channel."""
    in_use = before.record.running and before.record.placement.image
    if in_use and set(planned_channels(target)) <= set(planned_channels(before)):
        return target
    return install(context, target)


def install_ahead(
    context: Context, agent_id: str, version: str | None, channel_ids: Collection[str], engine_id: str | None
) -> str:
    """Return the image's name, if that engine runs images."""
    agent = agents.get(agent_id)
    wanted = [enrol.offered(agent, channel_id).id for channel_id in channel_ids]
    version = named_version(context, None, agent, version) if version else agent.pinned_version
    # The cache can be filled where no engine works, as while a machine's image is made.
    home = context.site.store.home
    if engine_id is None or not isinstance(engines.get(engine_id, home), ResidentEngine):
        host.require_room_to_install(context, agent, version)
        return Installation(context, None, None, agent, version, wanted).finish()
    engine = engines.get(engine_id, home, placing.chosen(context, engine_id).placement)
    assert isinstance(engine, ResidentEngine)
    return Installation(context, None, engine, agent, version, wanted).finish()


def overrides_path(site: Site, sandbox: Sandbox) -> Path:
    return site.folder(sandbox) / agents.get(sandbox.agent).overrides_file


def overrides_text(site: Site, sandbox: Sandbox) -> str:
    path = overrides_path(site, sandbox)
    text = read_text(path).strip() if path.exists() else ""
    try:
        if text:
            agents.get(sandbox.agent).read_overrides(text)
    except ValueError as error:
        remedy = f"Correct it with `portside config edit {sandbox.name}`, then try again."
        raise BadInput(f"{path} cannot be read: {error}.", remedy) from None
    return text


def equipped(change: Change, sandbox: Sandbox, overrides: str | None = None) -> Sandbox:
    """With a version, a CA, and these overrides or today's. Nothing is committed."""
    # Imported late, like `assemble` below, since `channels stop` loads this module and has to be quick.
    from portside.egress.authority import is_in_date, new_authority

    site = change.context.site
    authority = site.secret(sandbox, sandbox.record.authority)
    if not (authority and is_in_date(authority)):
        authority = new_authority(sandbox.name)
    if overrides is None:
        overrides = overrides_text(site, sandbox)
    for share in sandbox.record.shares:
        if reason := shares.obstacle(site, sandbox, share):
            change.context.prompter.warn(
                f"The agent will not see {share.path}: {reason}.",
                f"Put it back and restart, or run: portside share {sandbox.name} {shlex.quote(share.path)} --remove",
            )
    return sandbox.with_record(
        agent_version=version_of(sandbox),
        authority=change.keep(authority),
        overrides=change.keep(overrides) if overrides else "",
    )


def validate(context: Context, sandbox: Sandbox, remedy: str | None = None) -> None:
    from portside.supervisor.assemble import assemble

    site, agent = context.site, agents.get(sandbox.agent)
    launch, _ = assemble(site, sandbox)
    with context.prompter.working(f"Having {agent.name} check its settings"):
        outcome = site.engine(sandbox).rehearse(sandbox.instance, launch, agent.validate_command, _VALIDATION_SECONDS)
    if objections := agent.objections(outcome):
        raise Failure(
            "\n  ".join([f"{agent.name} {sandbox.record.agent_version} refuses its settings:", *objections[:8]]),
            f"Correct {overrides_path(site, sandbox)}, or use another version." if remedy is None else remedy,
        )
