"""Fits a restored sandbox to this machine, and says what is left for its user."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from portside import agents, channels, engines, models
from portside.agents.cache import Cache
from portside.errors import Failure
from portside.flows import model, pairing, placing
from portside.flows.backup.manifest import Manifest, credential_hashes
from portside.flows.context import Context
from portside.plan.change import stop_channel
from portside.plan.conflicts import claims_of
from portside.plan.sandbox import Berth, Sandbox, Surroundings
from portside.plan.tokens import visible
from portside.plan.types import hash_of
from portside.supervisor import surroundings


def on_this_host(context: Context, sandbox: Sandbox, engine_id: str | None) -> Sandbox:
    site, agent, version = context.site, agents.get(sandbox.agent), sandbox.record.first_version
    berth = placing.chosen(context, engine_id) if engine_id else _as_before(context, sandbox.engine)
    if engine_id is None and berth.engine != sandbox.engine:
        context.prompter.warn(
            f"It ran on the engine {sandbox.engine}, and here it gets {berth.engine}.",
            f"To move it: portside rebuild {sandbox.name} --engine ENGINE",
        )
    sandbox = sandbox.at(berth)
    # No registry has a local version, which is what a build from a path gets.
    if "+" in version and not agent.installed(Cache(site.cache), version, ()):
        context.prompter.warn(
            f"It ran a build of your own, {agent.name} {version}, which is not here. It gets {agent.pinned_version}.",
            f"To keep yours, start it with: portside rebuild {sandbox.name} --agent-version PATH",
        )
        sandbox = sandbox.with_record(first_version="")
    # A zone that is this host's too goes on following the host.
    following = sandbox.with_record(surroundings=Surroundings())
    return following if surroundings.timezone_of(following) == sandbox.record.surroundings.timezone else sandbox


def _as_before(context: Context, engine_id: str) -> Berth:
    """The engine that it ran on, if that works here. A cluster is only ever used by name."""
    if engine_id in engines.LOCAL:
        with suppress(Failure):
            return placing.chosen(context, engine_id)
    return placing.chosen(context, None)


def _variables(sandbox: Sandbox) -> list[tuple[str, str]]:
    """Each credential that it needs in order to start, as a variable and a hash."""
    record = sandbox.record
    found = [(each.variable, each.hash or "") for channel in sandbox.plan.active for each in channel.bindings]
    if record.model and record.model.key:
        found.append((models.KEY_VARIABLE, record.model.key))
    return found + [(key.variable, key.hash) for key in record.tool_keys]


def with_credentials(context: Context, sandbox: Sandbox, held: Mapping[str, str]) -> tuple[Sandbox, dict[str, str]]:
    """And its secrets by hash: the archive's, and any exported value that has the right hash."""
    exported = {hash_of(value): value for value in map(visible, context.given.values()) if value.isprintable()}
    known = {
        digest: secret for digest in credential_hashes(sandbox) if (secret := held.get(digest) or exported.get(digest))
    }
    planned = tuple(
        replace(channel, bindings=tuple(replace(each, available=each.hash in known) for each in channel.bindings))
        for channel in sandbox.plan.channels
    )
    return sandbox.with_plan(replace(sandbox.plan, channels=planned)), known


def without_conflicts(context: Context, sandbox: Sandbox) -> Sandbox:
    for clash in context.site.store.clashes(sandbox.id, claims_of(sandbox, channels.manifests())):
        if clash.kind == "matching-token":
            sandbox = sandbox.with_plan(stop_channel(sandbox.plan, clash.channel))
            context.prompter.warn(
                f"{clash.message} So {clash.channel} is stopped in {sandbox.name}.",
                f"To move it: `portside channels stop {clash.other} {clash.channel}`, "
                f"then `portside channels start {sandbox.name} {clash.channel}`.",
            )
    return sandbox


def report(context: Context, sandbox: Sandbox, described: Manifest) -> None:
    prompter, name, record = context.prompter, sandbox.name, sandbox.record
    prompter.say(f"The backup was taken at {described['taken'].replace('T', ' ').replace('Z', ' UTC')}.")
    # The archive decides where keys go, so that is shown before any is given.
    if record.model:
        prompter.say(f"Model: {model.describe(record.model)}")
    for key in record.tool_keys:
        prompter.say(f"Tool key: {key.variable}, for {key.preset or key.host}")
    if record.network == "open":
        prompter.say("Its network is open, so the agent can reach any public host.")
    missing = [variable for variable, digest in _variables(sandbox) if not context.site.secret(sandbox, digest)]
    for variable in filter(context.value, missing):
        prompter.warn(f"{variable} is not the value that {name} had, so it is not stored yet.")
    if missing:
        prompter.say(f"The first start asks for these, unless they are exported: {', '.join(missing)}.")
    for channel in sandbox.plan.channels:
        if pairing.has_lost_keys(sandbox, channel.id):
            command = f"channels start {name} {channel.id}" if channel.disabled else f"start {name}"
            prompter.warn(
                f"{channels.manifest(channel.id).name} needs a new scan, since the backup holds no pairing keys. "
                f"It was paired with {record.bots[channel.id].label}.",
                f"Run `portside {command}` in a terminal, or with --qr-file. The other channels work without it.",
            )
    if described["hadShares"]:
        prompter.say(f"Folders to share again, with `portside share`: {', '.join(described['hadShares'])}.")
    if described["hadAutostart"]:
        prompter.say(f"Autostart is off. To turn it on again: portside autostart {name} on")
    if sandbox.plan.active:
        prompter.warn("If the original still runs elsewhere, stop it first. Two would take each other's messages.")
