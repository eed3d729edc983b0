"""The steps of onboarding. Each is marked done after its effect exists, so resuming is the same loop again."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Self

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.domain.lifecycle import State
from portside.domain.sandbox import IMPORTED, EngineTarget, NetworkMode, OnboardingSession, Sandbox, SandboxRecord
from portside.errors import Conflict, Failure, MissingInput, UsageError
from portside.flows.configure import browser
from portside.flows.configure.network import OPEN_WARNING
from portside.flows.core import host, shell_env
from portside.flows.core.channel_support import require_supported
from portside.flows.core.context import Context
from portside.flows.core.inputs import focus_on_account, read_staged_plan
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected
from portside.flows.credentials import acquire, channel_secrets, enroll, login, model, pairing
from portside.flows.credentials.model import ModelFlags
from portside.flows.deploy import agent_settings, engine_choice, engine_move, lifecycle, plan_source, prepare
from portside.flows.deploy.install import InstallTask
from portside.flows.deploy.upgrade import recover
from portside.plan.accounts import are_siblings
from portside.plan.change import remove_channel, require_channel
from portside.plan.manifest import ChannelManifest
from portside.plan.types import Plan
from portside.supervisor.client import spawn, systemd

_DONE = "\0done"
# Either one answers the question of which channels to connect.
_CHANNEL_FLAGS = frozenset({"channel", "no-channel"})


@dataclass(frozen=True)
class OnboardOptions:
    name: str | None = None
    agent: str | None = None
    engine: str | None = None
    channels: tuple[str, ...] = ()
    model: ModelFlags = field(default_factory=ModelFlags)
    start: bool = True
    autostart: bool | None = None
    resume: bool = False
    fresh: bool = False
    agent_version: str | None = None
    network: NetworkMode | None = None
    no_channel: bool = False


def draft_sandbox(name: str, agent_id: str, engine_target: EngineTarget | None) -> Sandbox:
    """Return a new sandbox that is not saved yet. With no `engine_target`, the first build chooses."""
    session = OnboardingSession(Plan(name, agent_id))
    record = SandboxRecord(state=State.ONBOARDING_NO_ENGINE, began_empty=True)
    sandbox = Sandbox(secrets.token_hex(6), name, agent_id, engines.DEFAULT, session, record=record)
    return sandbox.choose_engine(engine_target) if engine_target else sandbox


def _apply_engine_flag(change: SandboxTransaction, engine_id: str | None) -> Sandbox:
    """Apply --engine to a resumed onboarding. It replaces the saved engine and that engine's settings."""
    if change.sandbox.job:
        recover(change)
    sandbox = change.sandbox
    if engine_id is None or (sandbox.is_provisioned and engine_id == sandbox.engine):
        return sandbox
    if sandbox.has_agent:
        remedy = f"Resume without --engine, then move it: portside rebuild {sandbox.name} --engine {engine_id}"
        raise UsageError(f"{sandbox.name} is already built on {sandbox.engine}.", remedy)
    if sandbox.is_provisioned:
        engine_move.move_unbuilt(change, engine_move.plan_move(change.context, sandbox, engine_id))
    else:
        change.commit(sandbox.choose_engine(EngineTarget(engine_id)))
    return change.sandbox


class Onboarding:
    def __init__(self, context: Context, options: OnboardOptions, sandbox: Sandbox) -> None:
        switches = {
            "no-verify": not context.verify,
            "yes": context.assume_yes,
            "no-start": not options.start,
            "autostart": options.autostart is True,
            "no-autostart": options.autostart is False,
            "channel": bool(options.channels),
            "no-channel": options.no_channel,
            engine_choice.UNENFORCED_FLAG: context.accept_unenforced,
        }
        kept = [s for s in sandbox.session.flags if options.autostart is None or not s.endswith("autostart")]
        if options.channels or options.no_channel:
            kept = [switch for switch in kept if switch not in _CHANNEL_FLAGS]
        self._flags = tuple(sorted({*kept, *(switch for switch, given in switches.items() if given)}))
        self._context = replace(context, verify="no-verify" not in self._flags, assume_yes="yes" in self._flags)
        self._prompter = context.prompter
        self._options = options
        self._agent = agents.get(sandbox.agent)
        self._change = SandboxTransaction(self._context, sandbox)
        self._supported = {key: each for key, each in channels.load_manifests().items() if key in self._agent.channels}
        self._is_new = sandbox.revision == 0
        self._install_task: InstallTask | None = None

    @classmethod
    def begin(
        cls,
        context: Context,
        options: OnboardOptions,
        name: str,
        agent: Agent,
        engine_target: EngineTarget | None,
        unfinished: Sandbox | None,
    ) -> Self:
        """Save a new sandbox, in place of any `unfinished` one. With no `engine_target`, the first build chooses."""
        requested = [channels.get_manifest(channel_id) for channel_id in options.channels]
        for manifest in requested:
            if not any(are_siblings(manifest.id, other.id) for other in requested):
                context = focus_on_account(context, manifest)
        sandbox = draft_sandbox(name, agent.id, engine_target)
        if options.start and not context.services.engine(sandbox).keeps_running:
            spawn.prestart(context.services, sandbox)
        onboarding = cls(context, options, sandbox)
        try:
            draft = onboarding._apply_inputs(sandbox)
            if unfinished:
                lifecycle.erase(SandboxTransaction(context, unfinished))
            onboarding._change.commit(draft)
        except BaseException:
            if context.services.store.find_by_id(sandbox.id) is None:
                context.services.store.secrets.sweep(sandbox.id, set())
            raise
        return onboarding

    @classmethod
    def resume(cls, context: Context, options: OnboardOptions, sandbox: Sandbox) -> Self:
        staged_now = read_staged_plan(context)
        sandbox = _apply_engine_flag(SandboxTransaction(context, sandbox), options.engine)
        resolution = plan_source.resolve_plan(context, sandbox, staged_now)
        draft = sandbox
        if options.agent and agents.get(options.agent).id != sandbox.agent:
            if sandbox.has_agent:
                raise UsageError(f"{sandbox.name} is already built on {sandbox.agent}.", "Start over with --fresh.")
            agent = agents.get(options.agent)
            for channel in resolution.plan.channels:
                require_supported(agent, channel.id)
            resolution = replace(resolution, plan=replace(resolution.plan, agent=agent.id))
            draft = replace(sandbox, agent=agent.id).with_plan(replace(sandbox.plan, agent=agent.id), register=False)
            draft = draft.with_record(first_version="")
        onboarding = cls(context, options, draft)
        change = onboarding._change
        change.sandbox = sandbox
        if "no-start" not in onboarding._flags:
            draft = engine_choice.assign_engine(context, draft)
            engine = context.services.engine(draft)
            host.require_resources(context, onboarding._agent, engine, agent_settings.get_version(draft))
        draft = onboarding._apply_inputs(plan_source.apply_plan(change, draft, resolution))
        staged = resolution.source == "environment"
        change.commit(draft, exclusive=[channel.id for channel in draft.plan.active if staged])
        change.reload()
        return onboarding

    def _apply_inputs(self, sandbox: Sandbox) -> Sandbox:
        """Save every flag and variable before the first step, so that a resume needs none of them."""
        context = self._context
        sandbox = shell_env.capture_env(self._change, sandbox)
        if named := self._options.agent_version:
            version = prepare.resolve_version(context, sandbox, self._agent, named)
            if sandbox.record.agent_version not in ("", version):
                raise UsageError(f"{sandbox.name} is already built on another version.", "Resume, then rebuild it.")
            sandbox = sandbox.with_record(first_version=version)
        choice = model.apply_flags(context, sandbox.record.model, self._options.model)
        choice = choice and model.place_primary(sandbox, choice)
        if choice and (key := model.read_env_key(context, choice)) and not choice.key_hash:
            choice = replace(choice, key_hash=self._change.put_secret(key))
        steps = [step for step in sandbox.session.steps if step != "model" or choice == sandbox.record.model]
        session = OnboardingSession(sandbox.session.plan, tuple(steps), self._flags)
        sandbox = replace(model.with_primary(sandbox, choice) if choice else sandbox, session=session)
        login.require_engine(context, sandbox)
        if self._options.network:
            sandbox = sandbox.with_record(network=self._options.network).with_step("network")
        if "model" in steps:
            acquire.warn_unused_exports(context, sandbox, "model")
        needed = [] if "model" in steps else model.list_missing_inputs(context, sandbox, choice)
        needed += acquire.list_missing_inputs(context, sandbox, "channel") if IMPORTED in steps else []
        pending = self._list_pending(sandbox)
        replaces_choice = self._options.channels or self._options.no_channel
        for channel in sandbox.plan.channels:
            if not channel.configured and channel.id not in pending and replaces_choice:
                sandbox = sandbox.with_plan(remove_channel(sandbox.plan, channel.id), register=False)
        for manifest in pending.values():
            answers = enroll.collect_answers(context, sandbox, manifest)
            needed += enroll.list_missing_inputs(context, manifest, answers)
            sandbox = enroll.apply_answers(self._change, sandbox, manifest, answers)
        if self._lacks_channel(sandbox):
            first = next(iter(self._supported.values()))
            needed += [
                f"--channel ({', '.join(self._supported)}), --no-channel, or for {first.name}:",
                *enroll.list_missing_inputs(context, first, {}),
            ]
        if "no-start" not in self._flags:
            engine_choice.refuse_loopback(context, sandbox)
            enabled = [channel.id for channel in sandbox.plan.channels if not channel.disabled]
            needed += pairing.list_missing_inputs(context, sandbox, enabled)
        if needed and not self._prompter.interactive:
            raise MissingInput(needed)
        return sandbox

    def _list_requested(self) -> dict[str, ChannelManifest]:
        manifests = (require_supported(self._agent, key) for key in self._options.channels)
        return {manifest.id: manifest for manifest in manifests}

    def _list_planned(self, sandbox: Sandbox) -> dict[str, ChannelManifest]:
        """Return the plan's accounts that the agent can run, in menu order."""
        known = channels.sort_accounts(channel.id for channel in sandbox.plan.channels)
        return {key: channels.get_manifest(key) for key in known if key in self._agent.channels}

    def _lacks_channel(self, sandbox: Sandbox) -> bool:
        """Return True if no channel was chosen yet. An empty plan in the registry is the user's own choice."""
        return not sandbox.plan.channels and sandbox.registry_plan is None and "no-channel" not in self._flags

    def _list_pending(self, sandbox: Sandbox) -> dict[str, ChannelManifest]:
        """Return the channels to set up. Only a flag, or a variable in the first run, adds a channel."""
        wanted = [key for key in self._list_planned(sandbox) if not require_channel(sandbox.plan, key).disabled]
        if self._options.channels or self._options.no_channel:
            wanted = list(self._list_requested())
        elif self._lacks_channel(sandbox) and not self._prompter.interactive:
            wanted = self._list_env_channels()
        enrolled = {channel.id for channel in sandbox.plan.channels if channel.configured}
        return {key: channels.get_manifest(key) for key in wanted if key not in enrolled}

    def _list_env_channels(self) -> list[str]:
        get_env = self._context.get_env
        return [key for key, each in self._supported.items() if any(get_env(item.variable) for item in each.secrets)]

    def run(self) -> Sandbox:
        change = self._change
        again = f"portside onboard {change.sandbox.name} --resume"
        if self._is_new:
            self._prompter.say(f"Answers are saved as you go. If this is cut off, run: {again}")
        if "no-start" not in self._flags:
            chosen = sorted(self._list_planned(change.sandbox))
            version = agent_settings.get_version(change.sandbox)
            engine = self._context.services.engine(change.sandbox)
            self._install_task = InstallTask(self._context, change.sandbox, engine, self._agent, version, chosen)
        try:
            if "model" not in change.sandbox.session.steps:
                self._choose_model()
            if IMPORTED in change.sandbox.session.steps:
                supplied = acquire.supply_missing(change, change.sandbox, "channel")
                change.commit(channel_secrets.verify_channels(change, supplied))
            self._enroll_channels()
            self._choose_network()
            self._build()
        except KeyboardInterrupt:
            self._prompter.say(f"Your answers are saved. To continue: {again}")
            raise
        except Failure as failure:
            # A running sandbox may hold a finished scan, so it is kept.
            unused = self._is_new and not change.sandbox.record.running
            if isinstance(failure, Conflict) and unused and not self._prompter.interactive:
                lifecycle.erase(change)
                raise
            remedy = f"{failure.remedy}\nYour answers are saved. To continue: {again}".lstrip()
            raise failure.reword(remedy=remedy) from None
        return change.sandbox

    def _choose_model(self) -> None:
        change = self._change
        choice = model.configure(change, change.sandbox.record.model, self._options.model, commit=True)
        target = model.with_primary(change.sandbox, choice)
        engine_choice.refuse_loopback(self._context, target)
        change.commit(target.with_step("model"))

    def _enroll_channels(self) -> None:
        change = self._change
        is_open = _CHANNEL_FLAGS.isdisjoint(self._flags) and change.sandbox.registry_plan is None
        asks = self._prompter.interactive and is_open
        while True:
            # In the order of the flags, which is the order in which the user has the tokens ready.
            for manifest in (self._list_requested() | self._list_planned(change.sandbox)).values():
                channel = change.sandbox.plan.channel(manifest.id)
                if channel and not (channel.configured or channel.disabled):
                    self._enroll(manifest)
            chosen = self._choose_channel() if asks else _DONE
            if chosen == _DONE:
                break
            manifest = channels.get_manifest(chosen)
            change.commit(enroll.apply_answers(change, change.sandbox, manifest, {}))
        change.commit(change.sandbox.with_plan(change.sandbox.plan).with_step("channels"))

    def _choose_channel(self) -> str:
        plan = self._change.sandbox.plan
        left = {key: f"{each.name}: {each.summary}" for key, each in self._supported.items() if not plan.channel(key)}
        if not plan.channels:
            default = next(iter(self._list_env_channels()), None)
            terminal = {_DONE: "Only in this terminal: add a chat app later"} if self._agent.chat_command else {}
            return self._prompter.choose("Where will you talk to it?", left | terminal, default)
        return self._prompter.choose("Another channel?", {_DONE: "No, that is all", **left}) if left else _DONE

    def _enroll(self, manifest: ChannelManifest) -> None:
        change = self._change
        while True:
            try:
                change.commit(enroll.enroll_channel(change, manifest), exclusive=[manifest.id])
                return
            except Failure as failure:
                if not self._prompter.interactive:
                    raise
                self._context.warn(failure)
                labels = {"retry": "Try again", "skip": f"Skip {manifest.name}", "stop": "Stop here, and resume later"}
                answer = self._prompter.choose("What now?", labels)
                if answer == "stop":
                    raise Failure(f"{manifest.name} is not connected.", failure.remedy) from None
                if answer == "skip":
                    plan = replace(remove_channel(change.sandbox.plan, manifest.id), workflow="onboard")
                    change.commit(change.sandbox.with_plan(plan, register=False))
                    return

    def _choose_network(self) -> None:
        change = self._change
        if "network" not in change.sandbox.session.steps and self._prompter.interactive:
            self._prompter.say(f"{OPEN_WARNING} To switch later: portside network mode {change.sandbox.name} MODE")
            labels = {
                "strict": "No (strict): only the model, its chat apps and hosts that I allow",
                "open": "Yes (open): any public site, but not my own network",
            }
            mode = self._prompter.choose("May it browse the web?", labels, change.sandbox.record.network)
            target = change.sandbox.with_record(network="open" if mode == "open" else "strict")
            change.commit(target.with_step("network"))
        elif self._options.network == "open":
            self._prompter.warn(OPEN_WARNING)

    def _build(self) -> None:
        change = self._change
        if self._install_task is None:
            browser.enable_if_at_hand(change)
            self._set_autostart(offer=False)
            change.commit(change.sandbox.finish_onboarding())
            return
        engine_choice.refuse_loopback(self._context, change.sandbox)
        self._install_task.wait()
        browser.enable_if_at_hand(change)
        target = prepare.prepare_runtime(change, acquire.supply_missing(change, change.sandbox))
        require_connected(self._context, lifecycle.bring_up(change, target))
        change.commit(change.sandbox.with_step("start"))
        self._prompter.done(f"{self._agent.name} is running in its sandbox.")
        restarts_itself = self._context.services.engine(change.sandbox).keeps_running
        self._set_autostart(offer=self._prompter.interactive and not restarts_itself)
        change.commit(change.sandbox.finish_onboarding())

    def _set_autostart(self, *, offer: bool) -> None:
        wanted = "autostart" in self._flags
        if offer and not wanted and "no-autostart" not in self._flags and systemd.is_available():
            wanted = self._prompter.confirm("Start it again after a reboot?", True)
        if wanted:
            try:
                lifecycle.set_autostart(self._change, True)
            except Failure as failure:
                self._change.context.warn(failure.reword(prefix="Autostart is off. "))
