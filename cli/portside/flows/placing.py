"""Which engine a sandbox gets, and whether that engine can hold it."""

from dataclasses import replace
from urllib.parse import urlsplit

from portside import engines
from portside.engines.base import ResidentEngine
from portside.errors import BadInput, Failure
from portside.flows.context import Context
from portside.net import is_loopback
from portside.plan.sandbox import Berth, Sandbox
from portside.supervisor import wiring
from portside.supervisor.site import Site

ACCEPT_GAP = "accept-unenforced-network"


def resident(site: Site, sandbox: Sandbox) -> ResidentEngine | None:
    """Its engine, if that runs it from an image and restarts it."""
    engine = site.engine(sandbox)
    return engine if isinstance(engine, ResidentEngine) else None


def known(engine_id: str) -> str:
    """For where the engine itself is not needed yet."""
    if engine_id not in engines.IDS:
        raise BadInput("Portside has no engine of that name.", f"Use one of: {', '.join(engines.IDS)}.")
    return engine_id


def chosen(context: Context, engine_id: str | None) -> Berth:
    """That engine, or else the first on this host that works. It has been checked."""
    if engine_id is not None:
        return checked(context, Berth(engine_id))
    reasons = []
    for candidate in engines.LOCAL:
        try:
            berth = checked(context, Berth(candidate))
        except Failure as failure:
            reasons.append((candidate, failure))
        else:
            context.prompter.say(f"Using the {candidate} engine{', the first that works here' if reasons else ''}.")
            return berth
    raise Failure(
        "\n  ".join(["No engine works here.", *(f"{each}: {failure.message}" for each, failure in reasons)]),
        "\n  ".join(
            [
                "Get one of them to work, or name another with --engine.",
                *(f"{each}: {failure.remedy}".replace("\n", "\n  ") for each, failure in reasons),
            ]
        ),
    )


def checked(context: Context, berth: Berth) -> Berth:
    """With the settings that the user's variables add."""
    home = context.site.store.home
    engine = engines.get(berth.engine, home, berth.placement)
    if isinstance(engine, ResidentEngine):
        berth = Berth(berth.engine, replace(berth.placement, settings=engine.place(context.given)))
        engine = engines.get(berth.engine, home, berth.placement)
    engine.check_host()
    return berth


def placed(context: Context, sandbox: Sandbox) -> Sandbox:
    """On an engine that works. Once that may hold its files, no variable moves it. Nothing is committed."""
    if sandbox.settled:
        context.site.engine(sandbox).check_host()
        return sandbox
    berth = chosen(context, None) if sandbox.record.footing == "any" else checked(context, sandbox.berth)
    return sandbox.at(berth).with_record(footing="chosen")


def refuse_loopback(context: Context, sandbox: Sandbox) -> None:
    """A proxy that runs elsewhere has a loopback of its own."""
    engine = resident(context.site, sandbox)
    if engine is None or not sandbox.record.placement.settings:
        return
    local = [
        ("The model's server", "--model-url")
        if rule.owner == wiring.MODEL
        else (f"The server of {rule.owner}", "the channel's settings")
        for rule in wiring.needed_rules(sandbox)
        if is_loopback(rule.host)
    ]
    proxy = context.site.secret(sandbox, sandbox.record.surroundings.proxy)
    if proxy and is_loopback(urlsplit(proxy).hostname or ""):
        local.append(("Your proxy", "HTTPS_PROXY"))
    if local and (reason := engine.why_not_loopback()):
        raise BadInput(
            f"{local[0][0]} is on this host's loopback, which a sandbox on {sandbox.engine} cannot reach: "
            f"{reason.rstrip('.')}.",
            f"Have it listen on an address that the engine can reach, and give that in {local[0][1]}.",
        )


def with_gap_accepted(context: Context, sandbox: Sandbox) -> Sandbox:
    """Call it once the image exists. --yes does not answer this, since it gives up one of the sandbox's promises."""
    engine, prompter = resident(context.site, sandbox), context.prompter
    if engine is None:
        return sandbox
    with prompter.working("Checking that the proxy is the only way out"):
        gap = engine.isolation_gap()
    if gap:
        danger = (
            f"The network rules of {sandbox.name} are not enforced: {gap.rstrip('.')}. The agent could reach hosts "
            "that you have not allowed. Your tokens would still stay out of its reach."
        )
        before = sandbox.record.placement.accepted_gap == gap
        at_onboarding = ACCEPT_GAP in sandbox.session.switches and not sandbox.record.placement.accepted_gap
        given = context.accept_gap or before or (at_onboarding and sandbox.record.phase != "built")
        remedy = f"Have the engine enforce them, or add --{ACCEPT_GAP} to run it all the same."
        if not (given or prompter.interactive):
            raise BadInput(danger, remedy)
        prompter.warn(danger, "You have accepted that." if given else "")
        if not (given or prompter.confirm("Run it all the same?", False)):
            raise Failure(f"{sandbox.name} is not put on {sandbox.engine}.", remedy)
    return sandbox.with_placement(accepted_gap=gap)
