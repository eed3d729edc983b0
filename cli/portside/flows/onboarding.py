"""The steps of onboarding. Each is marked done after its effect exists, so resuming is the same loop again."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Self

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.errors import BadInput, Conflict, Failure, MissingInput
from portside.flows import credentials, enrol, host, lifecycle, model, moving, pairing, placing, restore, runtime
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.given import staged_plan
from portside.flows.installing import Installation
from portside.flows.job import recover
from portside.flows.model import ModelFlags
from portside.flows.readiness import require_connected
from portside.flows.settings import OPEN_WARNING
from portside.plan.change import remove_channel
from portside.plan.manifest import Manifest
from portside.plan.sandbox import Berth, Record, Sandbox, Session
from portside.plan.types import Plan, hash_of
from portside.supervisor import service, spawning

_DONE = "\0done"
# The step that an import begins with. Its channels were enrolled elsewhere, and may lack their tokens.
IMPORTED = "imported"


@dataclass(frozen=True)
class Options:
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
    network: str | None = None


def _on_named_engine(change: Change, engine_id: str | None) -> Sandbox:
    """A flag on a resume replaces the saved engine, and the settings that were taken for it."""
    if change.sandbox.job:
        recover(change)
    sandbox = change.sandbox
    if engine_id is None or (sandbox.settled and engine_id == sandbox.engine):
        return sandbox
    if sandbox.record.agent_version:
        raise BadInput(
            f"{sandbox.name} is already built on {sandbox.engine}.",
            f"Resume without --engine, then move it: portside rebuild {sandbox.name} --engine {engine_id}",
        )
    if sandbox.settled:
        moving.move_unbuilt(change, moving.destination(change.context, sandbox, engine_id))
    else:
        change.commit(sandbox.at(Berth(engine_id)).with_record(footing="chosen"))
    return change.sandbox


class Onboarding:
    def __init__(self, context: Context, options: Options, sandbox: Sandbox) -> None:
        switches = {
            "no-verify": not context.verify,
            "yes": context.assume_yes,
            "no-start": not options.start,
            "autostart": options.autostart is True,
            "no-autostart": options.autostart is False,
            "channel": bool(options.channels),
            placing.ACCEPT_GAP: context.accept_gap,
        }
        kept = [s for s in sandbox.session.switches if options.autostart is None or not s.endswith("autostart")]
        self._switches = tuple(sorted({*kept, *(switch for switch, given in switches.items() if given)}))
        self._context = replace(context, verify="no-verify" not in self._switches, assume_yes="yes" in self._switches)
        self._prompter = context.prompter
        self._options = options
        self._agent = agents.get(sandbox.agent)
        self._change = Change(self._context, sandbox)
        self._is_new = sandbox.revision == 0
        self._installation: Installation | None = None

    @classmethod
    def begun(
        cls,
        context: Context,
        options: Options,
        name: str,
        agent: Agent,
        berth: Berth | None,
        unfinished: Sandbox | None,
    ) -> Self:
        """With no berth, the first build chooses one."""
        session = Session(Plan(name, agent.id))
        record = Record(footing="chosen" if berth else "any", began_empty=True)
        sandbox = Sandbox(secrets.token_hex(6), name, agent.id, engines.DEFAULT, session, record=record)
        sandbox = sandbox.at(berth) if berth else sandbox
        if options.start and not placing.resident(context.site, sandbox):
            spawning.warm_up(context.site, sandbox)
        onboarding = cls(context, options, sandbox)
        try:
            draft = onboarding._with_given(sandbox)
            if unfinished:
                lifecycle.erase(Change(context, unfinished))
            onboarding._change.commit(draft)
        except BaseException:
            if context.site.store.by_id(sandbox.id) is None:
                context.site.store.secrets.sweep(sandbox.id, set())
            raise
        return onboarding

    @classmethod
    def resumed(cls, context: Context, options: Options, sandbox: Sandbox) -> Self:
        staged_now = staged_plan(context)
        sandbox = _on_named_engine(Change(context, sandbox), options.engine)
        resolution = restore.resolved(context, sandbox, staged_now)
        draft = sandbox
        if options.agent and agents.get(options.agent).id != sandbox.agent:
            if sandbox.record.agent_version:
                raise BadInput(f"{sandbox.name} is already built on {sandbox.agent}.", "Start over with --fresh.")
            agent = agents.get(options.agent)
            for channel in resolution.plan.channels:
                enrol.offered(agent, channel.id)
            resolution = replace(resolution, plan=replace(resolution.plan, agent=agent.id))
            draft = replace(sandbox, agent=agent.id).with_plan(replace(sandbox.plan, agent=agent.id), register=False)
            draft = draft.with_record(first_version="")
        onboarding = cls(context, options, draft)
        change = onboarding._change
        change.sandbox = sandbox
        if "no-start" not in onboarding._switches:
            draft = placing.placed(context, draft)
            host.require_resources(context, onboarding._agent, context.site.engine(draft), runtime.version_of(draft))
        draft = onboarding._with_given(restore.adopted(change, draft, resolution))
        staged = resolution.source == "environment"
        change.commit(draft, exclusive=[channel.id for channel in draft.plan.active if staged])
        change.reload()
        return onboarding

    def _with_given(self, sandbox: Sandbox) -> Sandbox:
        """Take in every flag and variable before the first step, so that a resume needs none of them."""
        context = self._context
        sandbox = host.with_surroundings(self._change, sandbox)
        if named := self._options.agent_version:
            version = runtime.named_version(context, sandbox, self._agent, named)
            if sandbox.record.agent_version not in ("", version):
                raise BadInput(f"{sandbox.name} is already built on another version.", "Resume, then rebuild it.")
            sandbox = sandbox.with_record(first_version=version)
        choice = model.apply_flags(context, sandbox.record.model, self._options.model)
        if choice and (key := model.exported_key(context, choice)):
            if not choice.key:
                choice = replace(choice, key=self._change.keep(key))
            elif hash_of(key) != choice.key and "model" in sandbox.session.steps:
                self._prompter.warn(
                    f"The exported model key is not the one that {sandbox.name} has, so it is not used.",
                    f"To switch to it: portside model set {sandbox.name}",
                )
        steps = [step for step in sandbox.session.steps if step != "model" or choice == sandbox.record.model]
        session = Session(sandbox.session.plan, tuple(steps), self._switches)
        sandbox = replace(sandbox, session=session).with_record(model=choice)
        if self._options.network:
            sandbox = sandbox.with_record(network=self._options.network).with_step("network")
        needed = [] if "model" in steps else model.lacking(context, sandbox, choice)
        needed += credentials.not_exported(context, sandbox) if IMPORTED in steps else []
        pending = self._pending(sandbox)
        for channel in sandbox.plan.channels:
            if not channel.configured and channel.id not in pending and self._options.channels:
                sandbox = sandbox.with_plan(remove_channel(sandbox.plan, channel.id), register=False)
        for manifest in pending.values():
            answers = enrol.known_answers(context, sandbox, manifest)
            needed += enrol.lacking(context, manifest, answers)
            sandbox = enrol.with_answers(self._change, sandbox, manifest, answers, configured=False)
        if self._lacks_channel(sandbox):
            first = next(iter(self._offered().values()))
            needed += [
                f"--channel ({', '.join(self._offered())}), or for {first.name}:",
                *enrol.lacking(context, first, {}),
            ]
        if "no-start" not in self._switches:
            placing.refuse_loopback(context, sandbox)
            needed += pairing.lacking(
                context, sandbox, [each.id for each in sandbox.plan.channels if not each.disabled]
            )
        if needed and not self._prompter.interactive:
            raise MissingInput(needed)
        return sandbox

    def _offered(self) -> dict[str, Manifest]:
        return {key: manifest for key, manifest in channels.manifests().items() if key in self._agent.channels}

    def _flagged(self) -> dict[str, Manifest]:
        return {each.id: each for each in (enrol.offered(self._agent, key) for key in self._options.channels)}

    def _lacks_channel(self, sandbox: Sandbox) -> bool:
        """A plan in the registry is the user's last word, even if they have emptied it."""
        return not sandbox.plan.channels and sandbox.registry_plan is None

    def _pending(self, sandbox: Sandbox) -> dict[str, Manifest]:
        """Only a flag, or the variables of a first run, bring in a channel. A token left exported never does later."""
        wanted = [each.id for each in sandbox.plan.channels if not each.disabled and each.id in self._offered()]
        if self._options.channels:
            wanted = list(self._flagged())
        elif self._lacks_channel(sandbox) and not self._prompter.interactive:
            wanted = self._exported()
        enrolled = {channel.id for channel in sandbox.plan.channels if channel.configured}
        return {key: channels.manifest(key) for key in wanted if key not in enrolled}

    def _exported(self) -> list[str]:
        return [
            key for key, each in self._offered().items() if any(self._context.value(i.variable) for i in each.secrets)
        ]

    def run(self) -> Sandbox:
        change = self._change
        again = f"portside onboard {change.sandbox.name} --resume"
        if self._is_new:
            self._prompter.say(f"Answers are saved as you go. If this is cut off, run: {again}")
        if "no-start" not in self._switches:
            chosen = [channel.id for channel in change.sandbox.plan.channels if channel.id in self._offered()]
            version = runtime.version_of(change.sandbox)
            engine = placing.resident(self._context.site, change.sandbox)
            self._installation = Installation(self._context, change.sandbox, engine, self._agent, version, chosen)
        try:
            if "model" not in change.sandbox.session.steps:
                self._choose_model()
            if IMPORTED in change.sandbox.session.steps:
                change.commit(credentials.prove_channels(change, credentials.supply_missing(change, change.sandbox)))
            self._enrol_channels()
            self._choose_network()
            self._build()
        except KeyboardInterrupt:
            self._prompter.say(f"Your answers are saved. To continue: {again}")
            raise
        except Failure as failure:
            # One that runs may hold a finished scan.
            unused = self._is_new and not change.sandbox.record.running
            if isinstance(failure, Conflict) and unused and not self._prompter.interactive:
                lifecycle.erase(change)
            else:
                failure.remedy = f"{failure.remedy}\nYour answers are saved. To continue: {again}".lstrip()
            raise
        return change.sandbox

    def _choose_model(self) -> None:
        change = self._change
        choice = model.complete(
            change,
            change.sandbox.record.model,
            self._options.model,
            save=lambda partial: change.commit(change.sandbox.with_record(model=partial)),
        )
        placing.refuse_loopback(self._context, change.sandbox.with_record(model=choice))
        change.commit(change.sandbox.with_record(model=choice).with_step("model"))

    def _enrol_channels(self) -> None:
        change = self._change
        asks = self._prompter.interactive and "channel" not in self._switches and change.sandbox.registry_plan is None
        while True:
            # In the order of the flags, which is the order in which the user has the tokens ready.
            for manifest in (self._flagged() | self._offered()).values():
                channel = change.sandbox.plan.channel(manifest.id)
                if channel and not (channel.configured or channel.disabled):
                    self._enrol(manifest)
            chosen = self._choose_channel() if asks else _DONE
            if chosen == _DONE:
                break
            manifest = channels.manifest(chosen)
            change.commit(enrol.with_answers(change, change.sandbox, manifest, {}, configured=False))
        change.commit(change.sandbox.with_plan(change.sandbox.plan).with_step("channels"))

    def _choose_channel(self) -> str:
        plan = self._change.sandbox.plan
        left = {key: f"{each.name}: {each.summary}" for key, each in self._offered().items() if not plan.channel(key)}
        if not plan.channels:
            return self._prompter.choose("Where will you talk to it?", left, next(iter(self._exported()), None))
        return self._prompter.choose("Another channel?", {_DONE: "No, that is all", **left}) if left else _DONE

    def _enrol(self, manifest: Manifest) -> None:
        change = self._change
        while True:
            try:
                change.commit(enrol.enrolled(change, manifest), exclusive=[manifest.id])
                return
            except Failure as failure:
                if not self._prompter.interactive:
                    raise
                self._prompter.warn(failure.message, failure.remedy)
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
            change.commit(change.sandbox.with_record(network=mode).with_step("network"))
        elif self._options.network == "open":
            self._prompter.warn(OPEN_WARNING)

    def _build(self) -> None:
        change = self._change
        if self._installation is None:
            phase = "built" if change.sandbox.record.agent_version else "unbuilt"
            self._autostart(offer=False)
            change.commit(change.sandbox.with_record(phase=phase))
            return
        placing.refuse_loopback(self._context, change.sandbox)
        self._installation.finish()
        target = runtime.equipped(change, credentials.supply_missing(change, change.sandbox))
        require_connected(self._context, lifecycle.bring_up(change, target))
        change.commit(change.sandbox.with_step("start"))
        self._prompter.done(f"{self._agent.name} is running in its sandbox.")
        restarts_itself = placing.resident(self._context.site, change.sandbox) is not None
        self._autostart(offer=self._prompter.interactive and not restarts_itself)
        change.commit(change.sandbox.with_record(phase="built"))

    def _autostart(self, *, offer: bool) -> None:
        wanted = "autostart" in self._switches
        if offer and not wanted and "no-autostart" not in self._switches and service.available():
            wanted = self._prompter.confirm("Start it again after a reboot?", True)
        if wanted:
            try:
                lifecycle.set_autostart(self._change, True)
            except Failure as failure:
                self._prompter.warn(f"Autostart is off. {failure.message}", failure.remedy)
