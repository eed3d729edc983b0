"""Decides which sandbox `onboard` works on, and whether it begins or resumes."""

from dataclasses import replace

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.domain.resolve import STAGING_VARIABLE
from portside.domain.sandbox import EngineTarget, Sandbox, normalise_name
from portside.errors import Failure, MissingInput, UsageError
from portside.flows.core import host, shell_env
from portside.flows.core.channel_support import require_supported
from portside.flows.core.context import Context
from portside.flows.core.recorder import record_run
from portside.flows.core.transaction import change_lock
from portside.flows.deploy import engine_choice
from portside.flows.onboarding.steps import Onboarding, OnboardOptions

_DEFAULT_NAME = "assistant"
_ANOTHER = "\0another"


def onboard(context: Context, options: OnboardOptions) -> Sandbox:
    store = context.services.store
    name = normalise_name(options.name) if options.name is not None else None
    if options.resume:
        name = store.get(name).name if name else _pick_unfinished(context)
    elif name is None and context.prompter.interactive and (name := _offer_unfinished(context, options)):
        options = replace(options, resume=not options.fresh)
    shell_env.make_http(context, None)
    if options.engine is not None:
        engines.validate_id(options.engine)
    choice = None
    if not (name and store.find(name)):
        choice = _choose_agent(context, options)
        name = name or _ask_name(context)
    with change_lock(context, name), record_run(context, "onboard", name) as run:
        context = run.context
        found = store.find(name)
        if found and not found.is_onboarding:
            if options.resume:
                context.prompter.say(f"{name} is already onboarded, so there is nothing to resume.")
                if context.get_env(STAGING_VARIABLE):
                    remedy = f"`portside rebuild {name}` applies it."
                    context.prompter.warn(f"The plan in {STAGING_VARIABLE} was not used.", remedy)
                return found
            raise Failure(
                f"There is already a sandbox named {name}.",
                f"Choose another name, or change this one with `portside channels add {name} CHANNEL`.",
            )
        if found and _should_resume(context, found, options):
            onboarding = Onboarding.resume(context, options, found)
            run.append([("step", "Resumed")])
        else:
            agent, target = choice or _choose_agent(context, options)
            onboarding = Onboarding.begin(context, options, name, agent, target, found)
        run.begin([store.get(name)], resume=True)
        sandbox = onboarding.run()
        run.succeed(f"{name} is onboarded, and {'running' if sandbox.record.running else 'not started'}.")
        return sandbox


def _list_unfinished(context: Context) -> list[str]:
    return [sandbox.name for sandbox in context.services.store.list_readable() if sandbox.is_onboarding]


def _offer_unfinished(context: Context, options: OnboardOptions) -> str | None:
    labels = {name: f"{'Start over with' if options.fresh else 'Resume'} {name}" for name in _list_unfinished(context)}
    if not labels:
        return None
    chosen = context.prompter.choose("An onboarding is unfinished.", labels | {_ANOTHER: "Make another sandbox"})
    return None if chosen == _ANOTHER else chosen


def _pick_unfinished(context: Context) -> str:
    names = _list_unfinished(context)
    if not names:
        raise UsageError("No onboarding is unfinished.", "`portside onboard` starts one.")
    if len(names) > 1 and not context.prompter.interactive:
        raise MissingInput([f"NAME (one of {', '.join(names)})"])
    return names[0] if len(names) == 1 else context.prompter.choose("Resume which?", {name: name for name in names})


def _should_resume(context: Context, found: Sandbox, options: OnboardOptions) -> bool:
    if options.resume or options.fresh:
        return options.resume
    if not context.prompter.interactive:
        remedy = f"Continue it with `portside onboard {found.name} --resume`, or start over with --fresh."
        raise UsageError(f"The onboarding of {found.name} is unfinished.", remedy)
    labels = {"resume": "Resume it", "fresh": "Start over, forgetting its answers"}
    return context.prompter.choose(f"The onboarding of {found.name} is unfinished.", labels) == "resume"


def _choose_agent(context: Context, options: OnboardOptions) -> tuple[Agent, EngineTarget | None]:
    """Return the agent and engine. The host is checked before the first question, and again for the chosen agent."""
    target = None
    wanted = [channels.get_manifest(channel_id).id for channel_id in options.channels]
    agent_id = options.agent or agents.DEFAULT
    if not options.agent and (wanted or context.prompter.interactive):
        able = [each for each in map(agents.get, agents.list_ids()) if all(key in each.channels for key in wanted)]
        if len(able) == 1 and able[0].id != agent_id:
            agent_id = able[0].id
            context.prompter.done(f"Agent: {able[0].name}, since no other has the channels that you named")
        elif able and not context.prompter.interactive and all(each.id != agent_id for each in able):
            context.prompter.done(
                f"Agent: {able[0].name}, since {agents.get(agent_id).name} lacks a channel that you named"
            )
            agent_id = able[0].id
        elif len(able) > 1 and context.prompter.interactive:
            target = engine_choice.select_engine(context, options.engine) if options.start else None
            agent_id = context.prompter.choose("Agent", {each.id: each.name for each in able})
    agent = agents.get(agent_id)
    for channel_id in options.channels:
        require_supported(agent, channel_id)
    if options.start:
        target = target or engine_choice.select_engine(context, options.engine)
        engine = engines.get(target.engine, context.services.store.home, target.engine_config)
        host.require_resources(context, agent, engine, agent.pinned_version)
    elif options.engine:
        target = EngineTarget(options.engine)
    return agent, target


def _ask_name(context: Context) -> str:
    store, prompter = context.services.store, context.prompter
    if not prompter.interactive:
        return _DEFAULT_NAME

    def ask() -> str:
        if store.find(name := normalise_name(prompter.text("Name of the sandbox", default))):
            raise UsageError(f"There is already a sandbox named {name}.", "")
        return name

    names = (_DEFAULT_NAME + (f"-{number}" if number > 1 else "") for number in range(1, 10_000))
    default = next((name for name in names if not store.find(name)), "")
    return context.ask_until_valid(ask)
