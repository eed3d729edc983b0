"""Sets up one channel: asks for its inputs, verifies them, and finds the person who owns it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from portside import channels
from portside.channels.base import Verification
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret, Values, get_secrets, get_settings
from portside.errors import Failure, MissingInput, ProviderFailure
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, bots, channel_secrets
from portside.flows.credentials.kinds import describe_input
from portside.launch.channel_values import read_values, reveal_values
from portside.parsing.values import ANYONE, split_ids
from portside.plan.accounts import check_own_variables
from portside.plan.compile import compile_channel, with_channel
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.plan.types import CredentialBinding


def read_exported(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, items: Iterable[ChannelInput]
) -> dict[str, str | Secret]:
    specs = (describe_input(sandbox, manifest, item) for item in items)
    return {spec.id: value for spec in specs if (value := acquire.read_exported(context, spec))}


def collect_answers(context: Context, sandbox: Sandbox, manifest: ChannelManifest) -> dict[str, str | Secret]:
    """Merge saved and exported values. A variable replaces a saved setting, but not the same bot's secret."""
    channel, bot = sandbox.plan.channel(manifest.id), sandbox.record.bots.get(manifest.id)
    saved = read_values(context.services, sandbox, channel) if channel else {}
    settings = read_exported(context, sandbox, manifest, manifest.settings)
    # A verified secret is not sent to a new server. An unverified one is, since the old address may be a typo.
    if bot and bot.verified and channel_secrets.find_changed_server(manifest, saved, settings):
        saved = {**get_settings(saved)}
    # A saved secret belongs to the saved bot, so one that is exported with another bot's id takes its place.
    ids = (
        item.id for item in manifest.settings if item.required and not item.server and item is not manifest.allowlist
    )
    if any(key in saved and key in settings and saved[key] != settings[key] for key in ids):
        saved = saved | read_exported(context, sandbox, manifest, manifest.secrets)
    unsaved = [item for item in manifest.secrets if item.id not in saved]
    return saved | settings | read_exported(context, sandbox, manifest, unsaved)


def list_missing_inputs(context: Context, manifest: ChannelManifest, answers: Values) -> list[str]:
    """Return the inputs that only a terminal could still supply."""
    can_scan = context.verify and context.prompter.can_show_code
    needed = [item for item in manifest.inputs if item.required and item.id not in answers]
    if _needs_scan(context, manifest, answers):
        variables = " and ".join(map(manifest.get_variable, needed))
        return [] if can_scan else [f"--qr-file (to scan the {manifest.name} code), or {variables}"]
    lines = [f"{manifest.get_variable(item)} ({manifest.name} {item.label})" for item in needed]
    can_find_owner = {"nonce": can_scan, "provider": context.verify}.get(manifest.owner_from)
    if (allowlist := _find_unset_allowlist(manifest, answers)) and not can_find_owner:
        scan = ", or --qr-file to scan a code" if context.verify and manifest.owner_from == "nonce" else ""
        lines.append(f"{manifest.get_variable(allowlist)} (who may talk to the bot{scan})")
    return lines


def _needs_scan(context: Context, manifest: ChannelManifest, answers: Values) -> bool:
    lacks_secret = any(item.id not in answers for item in manifest.secrets)
    return context.verify and manifest.auth_mode == "host-qr" and lacks_secret


def _find_unset_allowlist(manifest: ChannelManifest, answers: Values) -> ChannelInput | None:
    """Return the allowlist if it is still needed. A pairing admits whoever scanned, but a paste names nobody."""
    allowlist = manifest.allowlist
    return allowlist if allowlist and allowlist.id not in answers and not manifest.admits_by_pairing else None


def prefers_paste(context: Context, manifest: ChannelManifest) -> bool:
    """Ask whether to scan or to paste, if the channel allows both and there is a terminal."""
    if not (manifest.can_paste and context.prompter.interactive):
        return False
    pasted = " and ".join(item.label for item in manifest.inputs if item.required)
    labels = {"scan": "Scan a code with your phone", "paste": f"Paste the {pasted}"}
    return context.prompter.choose(f"How do you want to connect {manifest.name}?", labels, "scan") == "paste"


def scan_qr(context: Context, sandbox: Sandbox, manifest: ChannelManifest, answers: Values) -> dict[str, str | Secret]:
    """Pair on the host, and return the inputs that the scan gives."""
    http = shell_env.make_http(context, sandbox)
    values = channels.get_adapter(manifest.id).pair(http, reveal_values(manifest, answers), context.prompter)
    return {**values, **{item.id: Secret(values[item.id]) for item in manifest.secrets}}


def apply_answers(
    change: SandboxTransaction,
    sandbox: Sandbox,
    manifest: ChannelManifest,
    answers: Values,
    *,
    configured: bool = False,
) -> Sandbox:
    """Store the secrets, and return the sandbox with the channel in its plan."""
    check_own_variables(sandbox.plan, manifest.id)
    secrets, before = get_secrets(answers), sandbox.plan.channel(manifest.id)
    hashes = {item.variable: change.put_secret(secrets[item.id]) for item in manifest.secrets if item.id in secrets}
    channel = replace(
        compile_channel(manifest, get_settings(answers)),
        configured=configured,
        disabled=bool(before and before.disabled),
        bindings=tuple(CredentialBinding(*pair) for pair in hashes.items()),
        groups=before.groups if before else (),
    )
    plan = with_channel(sandbox.plan, channel, sandbox.plan.workflow if sandbox.is_onboarding else "add-channel")
    return sandbox.with_plan(plan, register=False)


def warn_if_open(context: Context, manifest: ChannelManifest, answers: Values) -> None:
    if manifest.allowlist and ANYONE in split_ids(get_settings(answers).get(manifest.allowlist.id, "")):
        context.prompter.warn(f"Anyone who finds the bot on {manifest.name} can use the agent, and your model key.")


def enroll_channel(change: SandboxTransaction, manifest: ChannelManifest) -> Sandbox:
    """Return the sandbox with the channel configured, for the caller to commit. What is pasted or scanned is saved."""
    context, prompter, adapter = change.context, change.context.prompter, channels.get_adapter(manifest.id)
    answers = collect_answers(context, change.sandbox, manifest)
    if not prompter.interactive and (needed := list_missing_inputs(context, manifest, answers)):
        raise MissingInput(needed)
    draft = _Draft(change, manifest, answers)
    if not (manifest.can_paste and _needs_scan(context, manifest, answers)):
        draft.describe_setup()
    result = draft.ask_and_verify()
    prompter.done(f"{manifest.name}: {(result.label or 'reachable') if result else 'saved, not checked'}")
    channel_secrets.resolve_problems(context, change.sandbox, manifest, answers, result)
    if allowlist := _find_unset_allowlist(manifest, answers):
        change.commit(draft.build(result))
        if result and manifest.owner_from in ("nonce", "provider"):
            http, values = shell_env.make_http(context, change.sandbox), reveal_values(manifest, answers)
            answers[allowlist.id] = adapter.discover_owner(http, values, result, prompter)
            prompter.done(f"Owner: {answers[allowlist.id]}. Nobody else is answered.")
        else:
            prompter.say("Only the people whom you name now are answered. The first is the owner.")
            answers[allowlist.id] = acquire.ask(context, describe_input(change.sandbox, manifest, allowlist))
        change.commit(draft.build(result))
    warn_if_open(context, manifest, answers)
    for line in adapter.list_next_steps(reveal_values(manifest, answers), result):
        prompter.say(line)
    return draft.build(result, configured=True)


@dataclass
class _Draft:
    """The answers of a channel's setup that is under way."""

    change: SandboxTransaction
    manifest: ChannelManifest
    answers: dict[str, str | Secret]
    scanned: bool = False
    # Whether the user chose to paste what a scan would give.
    pasting: bool = False

    def describe_setup(self) -> None:
        if any(item.required and item.id not in self.answers for item in self.manifest.inputs):
            for line in channels.get_adapter(self.manifest.id).describe_setup(self.change.sandbox.name):
                self.change.context.prompter.say(line)

    def build(self, result: Verification | None = None, *, configured: bool = False) -> Sandbox:
        change, manifest = self.change, self.manifest
        sandbox = shell_env.capture_env(change, change.sandbox)
        sandbox = apply_answers(change, sandbox, manifest, self.answers, configured=configured)
        before, after = change.sandbox.plan.channel(manifest.id), sandbox.plan.channel(manifest.id)
        same = bool(before and after and before.bindings == after.bindings)
        return bots.record_bot(sandbox, manifest, self.answers, result, same_secrets=same)

    def ask_and_verify(self) -> Verification | None:
        """Complete the answers with secrets that the provider accepts, and that no other sandbox has active."""
        context, manifest = self.change.context, self.manifest
        specs = [describe_input(self.change.sandbox, manifest, item) for item in manifest.inputs]
        while True:
            try:
                return acquire.ask_until_verified(
                    context, specs, self.answers, self._verify, save=self._save, prepare=self._prepare
                )
            except ProviderFailure as failure:
                if not context.prompter.interactive or _needs_scan(context, manifest, self.answers):
                    raise
                # The secrets are not at fault, so the user should not have to paste them again.
                self.change.commit(self.build())
                if not any(item.server == "own" for item in manifest.settings):
                    raise
                context.warn(failure)
                self._prepare(asking_again=True)

    def _prepare(self, asking_again: bool) -> None:
        change, manifest, answers = self.change, self.manifest, self.answers
        # A wrong address looks like an outage or a bad token.
        hint = "If the address was wrong, give the right one. Enter keeps it."
        for item in manifest.settings:
            if asking_again and item.server == "own" and (address := get_settings(answers).get(item.id)):
                spec = replace(describe_input(change.sandbox, manifest, item), default=address, help=hint)
                answers[item.id] = acquire.ask(change.context, spec)
        self.scanned = False
        while not self.pasting and _needs_scan(change.context, manifest, answers):
            self.pasting = prefers_paste(change.context, manifest)
            if self.pasting:
                self.describe_setup()
            else:
                self._scan()

    def _scan(self) -> None:
        """Scan, and save the result at once. A failure only warns if the user can still choose to paste."""
        context = self.change.context
        try:
            scanned = scan_qr(context, self.change.sandbox, self.manifest, self.answers)
            # Another sandbox's bot is not saved, so the next try shows a new code. A token that only a scan gives is.
            if self.manifest.can_paste:
                draft = replace(self, answers=self.answers | scanned)
                self.change.refuse_conflicts(draft.build(configured=True), [self.manifest.id])
            self.answers |= scanned
        except Failure as failure:
            if not (self.manifest.can_paste and context.prompter.interactive):
                raise
            context.warn(failure)
        else:
            self.scanned = True
            self.change.commit(self.build())

    def _verify(self) -> Verification | None:
        context, sandbox = self.change.context, self.change.sandbox
        self.answers |= channel_secrets.derive_settings(context, sandbox, self.manifest, self.answers)
        verify = channel_secrets.verify_scan if self.scanned else channel_secrets.verify
        result = verify(context, sandbox, self.manifest, self.answers)
        self.change.refuse_conflicts(self.build(result, configured=True), [self.manifest.id])
        return result

    def _save(self) -> None:
        """Save the answers if the plan has the channel, as in onboarding. A refused `channels add` saves nothing."""
        if self.change.sandbox.plan.channel(self.manifest.id):
            self.change.commit(apply_answers(self.change, self.change.sandbox, self.manifest, self.answers))
