"""`onboard`: which sandbox it is, and whether it begins or resumes."""

from dataclasses import replace

from portside import agents, channels, engines
from portside.agents.base import Agent
from portside.errors import BadInput, Failure, MissingInput
from portside.flows import enrol, host, placing
from portside.flows.change import change_lock
from portside.flows.context import Context
from portside.flows.onboarding import Onboarding, Options
from portside.flows.recording import recording
from portside.plan.resolve import STAGING_VARIABLE
from portside.plan.sandbox import Berth, Sandbox, normalise_name

_DEFAULT_NAME = "assistant"
_ANOTHER = "\0another"


def onboard(context: Context, options: Options) -> Sandbox:
    store = context.site.store
    name = normalise_name(options.name) if options.name is not None else None
    if options.resume:
        name = store.get(name).name if name else _only_unfinished(context)
    elif name is None and context.prompter.interactive and (name := _offer_unfinished(context, options)):
        options = replace(options, resume=not options.fresh)
    host.http_for(context, None)
    if options.engine is not None:
        placing.known(options.engine)
    choice = None
    if not (name and store.find(name)):
        choice = _choose_agent(context, options)
        name = name or _ask_name(context)
    with change_lock(context, name), recording(context, "onboard", name) as run:
        context = run.context
        found = store.find(name)
        if found and found.record.phase != "unfinished":
            if options.resume:
                context.prompter.say(f"{name} is already onboarded, so there is nothing to resume.")
                if context.value(STAGING_VARIABLE):
                    context.prompter.warn(
                        f"The plan in {STAGING_VARIABLE} was not used.", f"`portside rebuild {name}` applies it."
                    )
                return found
            raise Failure(
                f"There is already a sandbox named {name}.",
                f"Choose another name, or change this one with `portside channels add {name} CHANNEL`.",
            )
        if found and _resumes(context, found, options):
            onboarding = Onboarding.resumed(context, options, found)
            run.note([("step", "Resumed")])
        else:
            agent, berth = choice or _choose_agent(context, options)
            onboarding = Onboarding.begun(context, options, name, agent, berth, found)
        run.begin([store.get(name)], resume=True)
        sandbox = onboarding.run()
        run.succeed(f"{name} is onboarded, and {'running' if sandbox.record.running else 'not started'}.")
        return sandbox


def _unfinished(context: Context) -> list[str]:
    return [sandbox.name for sandbox in context.site.store.readable() if sandbox.record.phase == "unfinished"]


def _offer_unfinished(context: Context, options: Options) -> str | None:
    labels = {name: f"{'Start over with' if options.fresh else 'Resume'} {name}" for name in _unfinished(context)}
    if not labels:
        return None
    chosen = context.prompter.choose("An onboarding is unfinished.", labels | {_ANOTHER: "Make another sandbox"})
    return None if chosen == _ANOTHER else chosen


def _only_unfinished(context: Context) -> str:
    names = _unfinished(context)
    if not names:
        raise BadInput("No onboarding is unfinished.", "`portside onboard` starts one.")
    if len(names) > 1 and not context.prompter.interactive:
        raise MissingInput([f"NAME (one of {', '.join(names)})"])
    return names[0] if len(names) == 1 else context.prompter.choose("Resume which?", {name: name for name in names})


def _resumes(context: Context, found: Sandbox, options: Options) -> bool:
    if options.resume or options.fresh:
        return options.resume
    if not context.prompter.interactive:
        raise BadInput(
            f"The onboarding of {found.name} is unfinished.",
            f"Continue it with `portside onboard {found.name} --resume`, or start over with --fresh.",
        )
    labels = {"resume": "Resume it", "fresh": "Start over, forgetting its answers"}
    return context.prompter.choose(f"The onboarding of {found.name} is unfinished.", labels) == "resume"


def _choose_agent(context: Context, options: Options) -> tuple[Agent, Berth | None]:
    """The host is checked before the first question, and again for the agent that is chosen."""
    berth = None
    for channel_id in options.channels:
        channels.manifest(channel_id)
    agent_id = options.agent or agents.DEFAULT
    if not options.agent and context.prompter.interactive:
        able = [each for each in map(agents.get, agents.ids()) if set(options.channels) <= set(each.channels)]
        if len(able) > 1:
            berth = placing.chosen(context, options.engine) if options.start else None
            agent_id = context.prompter.choose("Agent", {each.id: each.name for each in able})
    agent = agents.get(agent_id)
    for channel_id in options.channels:
        enrol.offered(agent, channel_id)
    if options.start:
        berth = berth or placing.chosen(context, options.engine)
        engine = engines.get(berth.engine, context.site.store.home, berth.placement)
        host.require_resources(context, agent, engine, agent.pinned_version)
    elif options.engine:
        berth = Berth(options.engine)
    return agent, berth


def _ask_name(context: Context) -> str:
    store, prompter = context.site.store, context.prompter
    if not prompter.interactive:
        return _DEFAULT_NAME

    def usable(name: str) -> bool:
        return store.find(name) is None

    default = next(filter(usable, (_DEFAULT_NAME + (f"-{n}" if n > 1 else "") for n in range(1, 10_000))), "")
    while True:
        try:
            if usable(name := normalise_name(prompter.text("Name of the sandbox", default))):
                return name
            prompter.warn(f"There is already a sandbox named {name}.")
        except BadInput as refusal:
            prompter.warn(refusal.message, refusal.remedy)
