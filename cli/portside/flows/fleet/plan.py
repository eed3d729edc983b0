"""Checks a whole fleet file, and works out what `apply` would do. It changes nothing, and runs no command."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from portside import agents, channels
from portside.domain.conflicts import UNKNOWN, check_within_sandbox, list_claims
from portside.domain.credentials import list_credentials
from portside.domain.sandbox import Sandbox, normalise_name
from portside.domain.secret import Secret
from portside.errors import Failure, UsageError
from portside.flows.configure.overrides import warn_about_keys
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.fleet import overrides
from portside.flows.fleet.describe import build_spec
from portside.flows.fleet.diff import Change, list_changes
from portside.flows.fleet.document import Document
from portside.flows.fleet.exposure import GuardedFile, check_new_shares, list_exposures
from portside.flows.fleet.hidden import Hider
from portside.flows.fleet.reader import EntryReader, clean_variable
from portside.flows.fleet.slots import Slot, check_command, find_program, list_slots
from portside.flows.fleet.spec import Location, SandboxSpec
from portside.flows.fleet.target import TargetBuilder
from portside.flows.onboarding.steps import draft_sandbox
from portside.parsing.tokens import strip_invisible
from portside.plan.manifest import WEBHOOK_PORT
from portside.plan.types import hash_text, split_account
from portside.prompter import Prompter

# The onboarding flag of a sandbox that `apply` has created, and is to start. A later run finishes a start that failed.
START_FLAG = "apply-start"
# What each command that has run printed, or how it failed, by the variable that it fills.
Outputs = Mapping[str, str | Failure]


@dataclass
class SandboxPlan:
    location: Location
    # As it was read, or a draft if there is no `current`.
    sandbox: Sandbox
    current: SandboxSpec | None
    wanted: SandboxSpec
    starts: bool
    changes: list[Change]
    # The new secrets, by the keys of their slots, and the slots that a command has yet to fill.
    secrets: dict[tuple[str, ...], Secret] = field(default_factory=dict)
    pending: list[Slot] = field(default_factory=list)
    # The slots that keep a stored secret although they have a command, and those with neither.
    kept: list[Slot] = field(default_factory=list)
    lacking: list[Slot] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The sandboxes that have to give up a bot or a port before this one can take it.
    follows: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.wanted.name

    def make_builder(self, change: SandboxTransaction, step: Any, *, is_trial: bool) -> TargetBuilder:
        current = self.current or SandboxSpec(self.name, self.wanted.agent)
        # A secret whose hash is on record needs no stand-in, which the trial would take for another bot's token.
        owners = {key[:2] for key in self.secrets}
        unknown = [slot for slot in self.pending if slot.needed or not slot.kept_hash or slot.key[:2] in owners]
        secrets = {slot.key: Secret(f"the value of {slot.variable}") for slot in unknown} | self.secrets
        return TargetBuilder(
            change, current, self.wanted, secrets, self.starts or self.sandbox.is_built, step, is_trial
        )


@dataclass(frozen=True)
class FleetPlan:
    # Only those that change.
    sandboxes: list[SandboxPlan]
    # The commands that have to run, by the variables that they fill.
    commands: Mapping[str, tuple[str, ...]]
    # The file's folder, where they run.
    folder: Path
    # The sandboxes that the file leaves out.
    left_out: list[str]
    outputs: Outputs
    # What to tell the user besides the changes.
    notes: list[str]


class WarningCollector:
    """A prompter for a trial, which asks nothing, and keeps the warnings to be shown beside the changes."""

    def __init__(self, prompter: Prompter, warnings: list[str]) -> None:
        self.interactive, self.can_show_code = prompter.interactive, prompter.can_show_code
        self.working, self._warnings = prompter.working, warnings

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str, remedy: str = "", *, detail: str = "") -> None:
        if (line := " ".join(filter(None, (text, detail, remedy)))) not in self._warnings:
            self._warnings.append(line)


class _Trial(SandboxTransaction):
    def put_secret(self, secret: Secret | str) -> str:
        return secret.hash if isinstance(secret, Secret) else hash_text(secret)

    def refuse_conflicts(self, sandbox: Sandbox, channel_ids: Collection[str]) -> None:
        """Look only within the sandbox, since the file may also change the one that has the bot now."""
        check_within_sandbox(sandbox, channels.load_manifests(), channel_ids)


def make_plan(
    context: Context,
    source: str,
    path: Path,
    *,
    start: bool,
    env_file: Path | None = None,
    refresh: bool = False,
    outputs: Outputs | None = None,
) -> FleetPlan:
    """Return the plan for the text of a fleet file, or raise UsageError with all its problems.

    With `refresh`, the plan also lists the commands of stored secrets. Their `outputs` then go into a second plan.
    """
    document, folder, outputs = Document(source, str(path)), path.absolute().parent, outputs or {}
    commands = dict(_read_commands(document))
    plans = list(_read_sandboxes(context, document, folder, start=start))
    _find_secrets(context, document, plans, commands, outputs)
    changing = [plan for plan in plans if plan.changes]
    _check_claims(context, document, [(plan, *_try(context, document, plan)) for plan in changing])
    wanted = {slot.variable for plan in plans for slot in plan.pending + plan.kept * refresh} - outputs.keys()
    needed = {variable: argv for variable, argv in commands.items() if argv and variable in wanted}
    secret_files = [GuardedFile("the env file", env_file, is_secret=True)] if env_file else []
    files = [GuardedFile("the fleet file", path), *secret_files]
    for variable, argv in needed.items():
        with document.checking(("secrets", variable)):
            files.append(GuardedFile(f"the program for {variable}", find_program(context, argv, folder)))
    for plan in plans:
        check_new_shares(document, plan.location, plan.current, plan.wanted, files)
    document.raise_problems()
    if needed and (error := next(list_exposures(context.services, files), None)):
        raise error.reword(prefix="No command was run, and nothing was changed. ")
    notes = [each.text for each in list_exposures(context.services, secret_files)] if env_file else []
    notes += _list_notes(plans, start=start, refresh=refresh)
    left_out = set(context.services.store.get_names().values()) - {plan.name for plan in plans}
    return FleetPlan(changing, needed, folder, sorted(left_out), outputs, notes)


def _list_notes(plans: list[SandboxPlan], *, start: bool, refresh: bool) -> Iterator[str]:
    for plan in plans:
        if variables := list(dict.fromkeys(slot.variable for slot in plan.lacking)):
            remedy = "Set each, or give it a command under `secrets`."
            yield f"{plan.name} lacks secrets that have no source: {', '.join(variables)}. {remedy}"
    for plan in plans if start else ():
        if plan.current and not (plan.starts or plan.sandbox.is_built or plan.sandbox.is_onboarding):
            yield f"{plan.name} stays unbuilt. To start it: portside start {plan.name}"
    if not refresh and any(plan.kept for plan in plans):
        yield "The commands of stored secrets are not run. --refresh-secrets runs them."


def _read_commands(document: Document) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, entry in (document.text.get("secrets") or {}).items():
        with document.checking(("secrets", key)):
            argv = (entry or {}).get("command")
            yield clean_variable(key), check_command(argv) if argv else ()


def _read_sandboxes(context: Context, document: Document, folder: Path, *, start: bool) -> Iterator[SandboxPlan]:
    seen = set()
    for key in document.text.get("sandboxes") or {}:
        with document.checking(location := ("sandboxes", key)):
            if (name := normalise_name(key)) in seen:
                raise UsageError("An earlier sandbox has the same name.", "Names ignore case, so rename one of them.")
            seen.add(name)
            if document.text["sandboxes"][key] is None:
                raise UsageError("It has no settings.", "Indent them below it, or take it out.")
            found = context.services.store.find(name)
            current, hashes = (build_spec(context.services, found), found.secret_hashes()) if found else (None, set())
            wanted = EntryReader(document, key, name, current, context.env, folder).read(Hider(name, hashes))
            if found and found.agent != wanted.agent:
                summary = f"{name} runs {found.agent}, and a sandbox keeps its agent."
                document.report((*location, "agent"), f"{summary} Give the other agent a sandbox of another name.")
                wanted = replace(wanted, agent=found.agent)
            starts = start and (found is None or (START_FLAG in found.session.flags and not found.is_built))
            changes = list_changes(current, wanted, hashes)
            changes += [Change(name, "state", found and "unbuilt", "running")] if starts else []
            yield SandboxPlan(
                location, found or draft_sandbox(name, wanted.agent, None), current, wanted, starts, changes
            )


def _find_secrets(
    context: Context, document: Document, plans: list[SandboxPlan], commands: Collection[str], outputs: Outputs
) -> None:
    """Give each slot its value. A variable that is set wins, then the stored secret, and then a command."""
    missing = []
    for plan in plans:
        for slot in list_slots(plan.sandbox, plan.current, plan.wanted):
            stored = context.services.get_credential(plan.sandbox, slot.kept_hash)
            output, origin = outputs.get(slot.variable), f"(from the command for {slot.variable})"
            if exported := context.get_env(slot.variable):
                _take(document, plan, slot, slot.variable, exported, stored)
            elif isinstance(output, str):
                _take(document, plan, slot, slot.variable, output, stored, origin)
            elif slot.variable in commands and stored and output is None:
                plan.kept.append(slot)
            elif slot.variable in commands:
                plan.pending.append(slot)
                _note_secret(plan, slot, origin, stored)
            elif not stored and slot.needed:
                missing.append((plan, slot, _find_usual(context, plan.sandbox, slot)))
            elif not stored and (slot.kept_hash or slot.key[0] != "models"):
                plan.lacking.append(slot)
    audiences = defaultdict(set)
    for _, slot, variable in missing:
        audiences[variable].add(slot.audience)
    for plan, slot, variable in missing:
        if variable and len(audiences[variable]) == 1:
            _take(document, plan, slot, variable, context.env[variable], Secret())
            continue
        shared = f" {variable} is not used, since it cannot be the secret of several." if variable else ""
        remedy = "Set it, or give it a command under `secrets`."
        document.report((*plan.location, *slot.location), f"{slot.variable} is not set.{shared} {remedy}{slot.hint}")
        plan.pending.append(slot)


def _find_usual(context: Context, sandbox: Sandbox, slot: Slot) -> str:
    """Return the first usual variable that is set. One that holds another server's secret does not count."""
    kind = {"models": "model", "channels": "channel"}.get(slot.key[0])
    foreign = {ref.hash for ref in list_credentials(sandbox) if ref.owner.kind == kind} - {slot.kept_hash}
    usual = filter(context.get_env, slot.usual)
    return next((each for each in usual if hash_text(strip_invisible(context.env[each])) not in foreign), "")


def _take(
    document: Document, plan: SandboxPlan, slot: Slot, variable: str, raw: str, stored: Secret, origin: str = ""
) -> None:
    with document.checking((*plan.location, *slot.location)):
        if (secret := slot.clean(variable, raw)).hash != stored.hash:
            plan.secrets[slot.key] = secret
            _note_secret(plan, slot, origin or f"(from {variable})", stored)
        return
    plan.pending.append(slot)


def _note_secret(plan: SandboxPlan, slot: Slot, origin: str, stored: Secret) -> None:
    setting = ".".join(slot.key) + {"models": ".key", "toolKeys": ".value"}.get(slot.key[0], "")
    plan.changes.append(Change(plan.name, setting, "(stored secret)" if stored else None, origin))


def _try(context: Context, document: Document, plan: SandboxPlan) -> tuple[Sandbox, list[str]]:
    """Run the trial. Return the target, and its channels that claim a bot or a port anew."""
    prompter = cast(Prompter, WarningCollector(context.prompter, plan.warnings))
    will_verify, context = context.verify, replace(context, prompter=prompter, verify=False, assume_yes=True)
    # A section that could not be read whole would only fail again here, under another description.
    unread = {key for key in ("models", "network", "toolKeys") if document.has_problem((*plan.location, key))}

    def step(location: Location) -> Any:
        if len(location) == 1 and location[0] in unread:
            return suppress(UsageError)
        return document.checking((*plan.location, *location))

    with document.checking(plan.location):
        if plan.current:
            plan.sandbox.require_finished()
        agent = agents.get(plan.sandbox.agent)
        builder = plan.make_builder(_Trial(context, plan.sandbox), step, is_trial=True)
        builder.will_verify = will_verify
        target = builder.build()
        if plan.wanted.overrides != builder.current.overrides:
            with step(("overrides",)):
                warn_about_keys(context, target, agent, overrides.format_text(context, plan.sandbox, plan.wanted))
        return target, builder.claiming
    return plan.sandbox, []


def _check_claims(context: Context, document: Document, tried: list[tuple[SandboxPlan, Sandbox, list[str]]]) -> None:
    """Refuse a bot or a port that two sandboxes would have, once the whole file is applied."""
    manifests, holders = channels.load_manifests(), defaultdict(set)
    claims = {plan.name: list_claims(target, manifests) for plan, target, _ in tried}
    for name, found in claims.items():
        for claim in found:
            holders[split_account(claim.channel)[0], claim.key, claim.value].add(name)
    for plan, target, claiming in tried:
        for claim in claims[plan.name]:
            if claim.channel not in claiming or claim.value == UNKNOWN:
                continue
            location, is_port = (*plan.location, "channels", claim.channel), claim.key == WEBHOOK_PORT
            if others := holders["" if is_port else split_account(claim.channel)[0], claim.key, claim.value] - {
                plan.name
            }:
                what, remedy = ("port", "port") if is_port else ("bot", "bot, with its token in its own variable")
                document.report(location, f"{min(others)} would have the same {what}. Give each its own {remedy}.")
            for conflict in context.services.store.find_conflicts(target.id, [claim]):
                if conflict.kind != "matching-token":
                    continue
                if conflict.other in claims:
                    plan.follows.add(conflict.other)
                else:
                    document.report(location, conflict.to_error().text)
