"""`channels add|remove|start|stop|rotate|set`. Each returns whether it changed anything."""

from collections.abc import Sequence

from portside import agents, channels
from portside.channels.base import Proof
from portside.errors import BadInput, Failure, MissingInput, Rejected
from portside.flows import credentials, enrol, host, notices_choice, pairing, rescan
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.given import clean_input, given_inputs
from portside.flows.job import changing
from portside.flows.live import go_live, is_up
from portside.flows.readiness import await_channels, require_connected
from portside.plan.change import bind_secrets, remove_channel, require_channel, set_values, start_channel, stop_channel
from portside.plan.invites import without_invites
from portside.plan.manifest import Manifest
from portside.plan.sandbox import Sandbox
from portside.supervisor import wiring
from portside.supervisor.observe import is_unpaired


def _channel_id(sandbox: Sandbox, raw: str) -> str:
    """An imported channel that has no manifest can still be stopped or removed."""
    return raw if sandbox.plan.channel(raw) else channels.manifest(raw).id


def add(context: Context, name: str, channel_id: str) -> bool:
    with changing(context, name) as change:
        manifest = enrol.offered(agents.get(change.sandbox.agent), channel_id)
        present = change.sandbox.plan.channel(manifest.id)
        if is_up(change) and not (present and present.disabled):
            if needed := pairing.lacking(context, change.sandbox, [manifest.id]):
                raise MissingInput(needed)
            if present and present.configured and is_unpaired(change.sandbox, manifest.id):
                silent = await_channels(context, change.sandbox, (), 0)
                require_connected(context, list(pairing.complete(change, [manifest.id], silent).values()))
                return not is_unpaired(change.sandbox, manifest.id)
        if present and present.configured:
            credentials.report_unused_exports(context, change.sandbox)
            if present.disabled:
                context.prompter.warn(f"It is stopped: `portside channels start {change.sandbox.name} {manifest.id}`.")
            return False
        target = without_invites(enrol.enrolled(change, manifest), manifest.id)
        if manifest.pairs_inside and not is_up(change):
            context.prompter.say(f"`portside start {target.name}` shows the code to scan.")
        return go_live(change, target.with_plan(target.plan), [manifest.id], exclusive=[manifest.id])


def stop(context: Context, name: str, channel_id: str) -> bool:
    with changing(context, name) as change:
        channel_id = _channel_id(change.sandbox, channel_id)
        stopped = change.sandbox.with_plan(stop_channel(change.sandbox.plan, channel_id))
        return _withdraw(change, without_invites(stopped, channel_id))


def remove(context: Context, name: str, channel_id: str) -> bool:
    with changing(context, name) as change:
        sandbox = change.sandbox
        channel_id = _channel_id(sandbox, channel_id)
        if sandbox.plan.channel(channel_id) is None:
            return _withdraw(change, sandbox)
        context.confirm(f"Remove {channel_id} from {sandbox.name}, with its token and pairing?", default=False)
        removed = without_invites(sandbox.with_plan(remove_channel(sandbox.plan, channel_id)), channel_id)
        return _withdraw(change, credentials.without_files(removed, channel_id))


def _withdraw(change: Change, target: Sandbox) -> bool:
    """Taking a channel away is never undone. A repeat reloads too, in case the first was killed before it could."""
    changed = change.commit(target)
    change.reload()
    if changed:
        notices_choice.warn_if_silenced(change.context, change.sandbox)
    return changed


def start(context: Context, name: str, channel_id: str) -> bool:
    with changing(context, name) as change:
        sandbox = change.sandbox
        channel_id = _channel_id(sandbox, channel_id)
        if not require_channel(sandbox.plan, channel_id).disabled:
            return False
        credentials.report_unused_exports(context, sandbox)
        target = host.with_surroundings(change, sandbox.with_plan(start_channel(sandbox.plan, channel_id)))
        if sandbox.record.phase == "built":
            target = credentials.supply_missing(change, target, only=channel_id)
        target = credentials.prove_channels(change, target, only=channel_id)
        return go_live(change, target, [channel_id], exclusive=[channel_id])


def rotate(context: Context, name: str, channel_id: str) -> bool:
    with changing(context, name) as change:
        sandbox, manifest = change.sandbox, channels.manifest(channel_id)
        channel = require_channel(sandbox.plan, manifest.id)
        if manifest.pairs_inside:
            _pair_again(change, manifest)
            return True
        stored = wiring.stored_values(context.site, sandbox, channel)
        if rescan.wanted(context, manifest, stored):
            return rescan.rotate(change, manifest, stored)
        values, proof = _new_secrets(change, manifest, stored)
        if values == stored:
            return False
        for item in manifest.secrets:
            change.keep(values[item.id])
        plan = set_values(sandbox.plan, manifest, values)
        target = sandbox.with_plan(bind_secrets(plan, manifest, values, "add-channel"))
        target = credentials.with_bot(
            host.with_surroundings(change, target), manifest, values, proof, same_secrets=False
        )
        change.refuse_conflicts(target, [manifest.id])
        old, new = sandbox.record.bots.get(manifest.id), target.record.bots[manifest.id]
        if old and credentials.is_another_bot(sandbox, manifest, new.identity):
            context.consent(
                f"This token is for another bot: {new.label or new.identity}, not {old.label or old.identity}. "
                "The old bot will stop answering, and people will have to write to the new one.",
                "Switch to the new bot?",
            )
        if old is None or old.seed != new.seed:
            target = without_invites(target, manifest.id)
        if channel.active:
            credentials.settle_problems(context, sandbox, manifest, values, proof)
        return go_live(change, target, [manifest.id], exclusive=[manifest.id])


def _pair_again(change: Change, manifest: Manifest) -> None:
    context, sandbox = change.context, change.sandbox
    if require_channel(sandbox.plan, manifest.id) not in wiring.supported(sandbox):
        raise Failure(
            f"{manifest.name} is paired by the running agent, which does not have it active.",
            f"Run `portside channels start {sandbox.name} {manifest.id}` first.",
        )
    if not is_up(change):
        raise Failure(
            f"{manifest.name} is paired inside the sandbox, and {sandbox.name} is not running.",
            f"Run `portside start {sandbox.name}` first.",
        )
    if not context.prompter.can_show_code:
        raise MissingInput([f"--qr-file (to scan the {manifest.name} code)"])
    await_channels(context, sandbox, (), 0)
    pairing.pair(change, manifest, anew=True)


def _new_secrets(change: Change, manifest: Manifest, stored: dict[str, str]) -> tuple[dict[str, str], Proof | None]:
    context = change.context
    fresh = given_inputs(context, manifest, [item for item in manifest.inputs if item.required])
    # A new token may be for another server, and one from a scan elsewhere comes with that scan's owner.
    beside = [item for item in manifest.settings if item.server or manifest.auth_mode == "host-qr"]
    if given := given_inputs(context, manifest, beside):
        stored = stored | given
        stored |= credentials.completed(context, change.sandbox, manifest, stored)
        fresh = {key: value for key, value in fresh.items() if key not in given}
    if not any(item.id in fresh for item in manifest.secrets):
        fresh = {}
    if context.prompter.interactive and fresh.items() <= stored.items():
        fresh = {}
    if not context.prompter.interactive:
        needed = [item for item in manifest.secrets if item.id not in (stored | fresh if fresh else {})]
        if needed:
            raise MissingInput(f"{item.variable} (the new {manifest.name} {item.label})" for item in needed)
    asked = [item for item in manifest.secrets if not fresh or item.id not in stored | fresh]
    while True:
        fresh |= {item.id: credentials.ask_input(context, manifest, item) for item in asked}
        try:
            return stored | fresh, credentials.prove(context, change.sandbox, manifest, stored | fresh)
        except Rejected as refusal:
            if not context.prompter.interactive:
                raise
            context.prompter.warn(refusal.message, refusal.remedy)
            asked = [item for item in manifest.secrets if refusal.input_id in ("", item.id)] or manifest.secrets


def set_settings(context: Context, name: str, channel_id: str, assignments: Sequence[str]) -> bool:
    manifest = channels.manifest(channel_id)
    values = dict(_assignment(name, manifest, assignment) for assignment in assignments)
    with changing(context, name) as change:
        sandbox = change.sandbox
        target = sandbox.with_plan(set_values(sandbox.plan, manifest, values))
        credentials.refuse_move(sandbox, manifest, values)
        enrol.warn_if_open(context, manifest, values)
        if manifest.owner_from == "pairing":
            # Whoever scanned may be admitted without a list, so the channel says who is answered.
            settings = manifest.with_defaults(require_channel(target.plan, manifest.id).values)
            for line in channels.behaviour(manifest.id).next_steps(settings, None):
                context.prompter.say(line)
        elif manifest.allowlist and values.get(manifest.allowlist.id) == "":
            context.prompter.warn(f"With nobody allowed, the bot answers nobody on {manifest.name}.")
        claimed = any((item.exclusive or item.kind == "port") and item.id in values for item in manifest.settings)
        return go_live(change, target, exclusive=[manifest.id] if claimed else [])


def _assignment(name: str, manifest: Manifest, assignment: str) -> tuple[str, str]:
    key, equals, raw = assignment.partition("=")
    item = next((i for i in manifest.inputs if key.strip().lower() in (i.id.lower(), i.variable.lower())), None)
    if item and item.secret:
        raise BadInput(
            "A secret is not taken from the command line, where others can see it.",
            f"Use `portside channels rotate {name} {manifest.id}`.",
        )
    if item is None or not equals:
        keys = ", ".join(item.variable for item in manifest.settings)
        raise BadInput(f"That is not KEY=VALUE with a setting of {manifest.name}.", f"The keys are: {keys}.")
    value = clean_input(manifest, item, raw)
    if item.required and not value:
        raise BadInput(f"{item.variable} cannot be empty.", item.help)
    return item.id, value
