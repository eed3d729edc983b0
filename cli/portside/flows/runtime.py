"""Gets the agent ready to run: installed, with its CA and the user's overrides, and accepted by its own validator."""

import shlex
import tempfile
import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from portside import agents
from portside.agents.base import Agent
from portside.errors import BadInput, Failure
from portside.files import read_text
from portside.flows import enrol, host
from portside.flows.change import Change
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.supervisor import shares, wiring
from portside.supervisor.site import Site

_VALIDATION_SECONDS = 180


class Installation:
    """An install that goes on while the user answers."""

    def __init__(
        self, context: Context, sandbox: Sandbox | None, agent: Agent, version: str, channel_ids: Collection[str]
    ) -> None:
        self._context, self._label = context, f"{agent.name} {version}"
        self._doing, self._whole = "", False
        self._error: BaseException | None = None
        cache = replace(host.cache_for(context, sandbox), report=lambda doing: setattr(self, "_doing", doing))
        self._needed = not agent.installed(cache, version, channel_ids)

        def work() -> None:
            try:
                agent.install(cache, version, channel_ids)
                self._whole = agent.installed(cache, version, channel_ids)
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=work, daemon=True)
        if self._needed:
            self._thread.start()

    def finish(self) -> None:
        if not self._needed:
            return
        with self._context.prompter.working("Installing") as detail:
            while self._thread.is_alive():
                detail(self._doing)
                self._thread.join(0.1)
        if self._error:
            raise self._error
        if self._whole:
            self._context.prompter.done(f"Installed {self._label}")
        else:
            self._context.prompter.warn(f"{self._label} runs without some tools, whose libraries could not be fetched.")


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


def install(context: Context, sandbox: Sandbox) -> None:
    channel_ids = [channel.id for channel in wiring.supported(sandbox)]
    Installation(context, sandbox, agents.get(sandbox.agent), version_of(sandbox), channel_ids).finish()


def install_ahead(context: Context, agent_id: str, version: str | None, channel_ids: Collection[str]) -> None:
    agent = agents.get(agent_id)
    wanted = [enrol.offered(agent, channel_id).id for channel_id in channel_ids]
    version = named_version(context, None, agent, version) if version else agent.pinned_version
    host.require_room_to_install(context, agent, version)
    Installation(context, None, agent, version, wanted).finish()


def overrides_path(site: Site, sandbox: Sandbox) -> Path:
    return site.folder(sandbox) / agents.get(sandbox.agent).overrides_file


def overrides_text(site: Site, sandbox: Sandbox) -> str:
    path = overrides_path(site, sandbox)
    text = read_text(path).strip() if path.exists() else ""
    try:
        if text:
            agents.get(sandbox.agent).read_overrides(text)
    except (ValueError, RecursionError) as error:
        remedy = f"Correct it with `portside config edit {sandbox.name}`, then try again."
        raise BadInput(f"{path} cannot be read: {why_unreadable(error)}", remedy) from None
    return text


def why_unreadable(error: ValueError | RecursionError) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error).replace("<string>:", "line ")


def equipped(change: Change, sandbox: Sandbox, overrides: str | None = None) -> Sandbox:
    """With a version, a CA, and these overrides or today's. Nothing is committed."""
    # Imported late, like `assemble` below, since `channels stop` loads this module and has to be quick.
    from portside.egress.authority import new_authority

    site = change.context.site
    authority = site.secret(sandbox, sandbox.record.authority) or new_authority(sandbox.name)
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
