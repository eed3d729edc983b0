"""`model set` and `network mode|allow|deny`. Each returns whether it changed anything."""

import time
from dataclasses import replace

from portside import models
from portside.errors import BadInput, MissingInput
from portside.flows import host, model
from portside.flows.context import Context
from portside.flows.job import changing
from portside.flows.live import go_live
from portside.flows.model import ModelFlags
from portside.plan.hosts import address_in, covers
from portside.plan.model import ModelChoice
from portside.plan.sandbox import Sandbox
from portside.plan.values import clean_host
from portside.supervisor import control, observe, tool_keys, wiring

OPEN_WARNING = (
    "An open agent can send out whatever it can read, to any site: your conversations, its files and the folders "
    "that you share. A page that it reads may talk it into that."
)


def set_model(context: Context, name: str, flags: ModelFlags) -> bool:
    with changing(context, name) as change:
        saved = change.sandbox.record.model
        choice = model.apply_flags(context, saved, flags)
        key = model.exported_key(context, choice) if choice else ""
        if not flags and choice and context.prompter.interactive:
            choice, key = _ask_again(context, choice)
        elif not (flags or key) and choice:
            raise MissingInput(
                [f"--provider, --model, --model-url or --context-window, or a new key in {models.KEY_VARIABLE}"]
            )
        if choice and key:
            choice = replace(choice, key=change.keep(key))
        choice = model.complete(change, choice, flags)
        changed = not (saved and replace(choice, checked=saved.checked, set_at=saved.set_at) == saved and saved.checked)
        changed = changed or change.regained_secret
        if not (changed or (context.verify and _is_failing(context, change.sandbox))):
            return False
        if choice != saved or context.verify:
            choice = replace(choice, set_at=time.time())
        target = host.with_surroundings(change, change.sandbox).with_record(model=choice)
        return go_live(change, target.with_step("model")) and changed


def _is_failing(context: Context, sandbox: Sandbox) -> bool:
    sightings = control.sightings(context.site.folder(sandbox), observe.state_of(context.site, sandbox)[1])
    return observe.model_problem(sandbox, sightings) is not None


def _ask_again(context: Context, saved: ModelChoice) -> tuple[ModelChoice, str]:
    chosen = model.choose_provider(context, saved.provider)
    choice = model.with_model(saved, "") if chosen.provider == saved.provider else chosen
    if choice.url or not models.provider(choice.provider).needs_key:
        choice = model.ask_address(context, choice)
    return choice, model.ask_key(context, choice, optional=True) if choice.key else ""


def set_network(context: Context, name: str, mode: str) -> bool:
    with changing(context, name) as change:
        target = change.sandbox.with_record(network=mode)
        # An unfinished onboarding takes this as its answer.
        changed = change.commit(target.with_step("network") if target.record.phase == "unfinished" else target)
        if change.reload() and changed:
            # The mode also decides whether the agent offers hosted web search, so wait for it to read its settings.
            observe.health_of(context.site, change.sandbox, patience=10)
        if mode == "open":
            context.prompter.warn(OPEN_WARNING, f"To close it again: portside network mode {target.name} strict")
        return changed


def allow_host(context: Context, name: str, raw: str) -> bool:
    entry = clean_host(raw)
    bare = entry.partition(":")[0]
    with changing(context, name) as change:
        record = change.sandbox.record
        denied = tuple(each for each in record.denied_hosts if each != bare)
        if wider := next((each for each in denied if covers(each, bare)), None):
            raise BadInput(f"{bare} is under {wider}, which is denied.", f"Allow '{wider}' first, or leave it closed.")
        allowed = tuple(sorted({*record.allowed_hosts, entry}))
        changed = change.commit(change.sandbox.with_record(allowed_hosts=allowed, denied_hosts=denied))
        change.reload()
        return changed


def deny_host(context: Context, name: str, raw: str) -> bool:
    entry = clean_host(raw)
    with changing(context, name) as change:
        record = change.sandbox.record
        allowed = tuple(each for each in record.allowed_hosts if entry not in (each, each.partition(":")[0]))
        # With a port, it only takes back the rule for that port.
        denied = record.denied_hosts if ":" in entry else tuple(sorted({*record.denied_hosts, entry}))
        _refuse_needed(change.sandbox, entry)
        changed = change.commit(change.sandbox.with_record(allowed_hosts=allowed, denied_hosts=denied))
        change.reload()
        if record.network == "open" and ":" in entry:
            context.prompter.say("That is one port. To close ports 80 and 443 as well, deny the host without one.")
        elif record.network == "open" and not (address_in(entry) or "*" in entry or f"*.{entry}" in denied):
            command = f"portside network deny {change.sandbox.name} '*.{entry}'"
            context.prompter.say(f"Names below it, such as www, stay open. To close them: {command}")
        return changed


def _refuse_needed(sandbox: Sandbox, entry: str) -> None:
    host, _, port = entry.partition(":")
    for rule in tool_keys.rules(sandbox):
        if covers(host, rule.host) and (not port or int(port) in rule.ports):
            raise BadInput(
                f"{sandbox.name} needs {rule.host} for its key {rule.owner}.",
                f"Remove the key first: portside secrets remove {sandbox.name} {rule.owner}",
            )
    for rule in wiring.needed_rules(sandbox):
        if covers(entry, rule.host):
            instead = "model set" if rule.owner == wiring.MODEL else "channels stop"
            raise BadInput(
                f"{sandbox.name} needs {rule.host} for its {rule.owner}.", f"Use `portside {instead}` to close that."
            )
