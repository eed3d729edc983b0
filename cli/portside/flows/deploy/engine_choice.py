"""Which engine a sandbox gets, and whether that engine can hold it."""

from dataclasses import replace
from urllib.parse import urlsplit

from portside import engines
from portside.domain.sandbox import EngineTarget, Sandbox
from portside.engines.base import ManagedEngine
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.launch import channel_setup
from portside.net import is_loopback
from portside.services import Services

UNENFORCED_FLAG = "accept-unenforced-network"


def get_managed(services: Services, sandbox: Sandbox) -> ManagedEngine | None:
    """Its engine, if that runs it from an image and restarts it."""
    engine = services.engine(sandbox)
    return engine if isinstance(engine, ManagedEngine) else None


def validate_id(engine_id: str) -> str:
    """For where the engine itself is not needed yet."""
    if engine_id not in engines.IDS:
        raise UsageError("Portside has no engine of that name.", f"Use one of: {', '.join(engines.IDS)}.")
    return engine_id


def select_engine(context: Context, engine_id: str | None) -> EngineTarget:
    """That engine, or else the first on this host that works. It has been checked."""
    if engine_id is not None:
        return check_engine(context, EngineTarget(engine_id))
    reasons = []
    for candidate in engines.LOCAL:
        try:
            berth = check_engine(context, EngineTarget(candidate))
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


def check_engine(context: Context, target: EngineTarget) -> EngineTarget:
    """With the settings that the user's variables add."""
    home = context.services.store.home
    engine = engines.get(target.engine, home, target.engine_config)
    if isinstance(engine, ManagedEngine):
        target = EngineTarget(
            target.engine, replace(target.engine_config, settings=engine.resolve_settings(context.env))
        )
        engine = engines.get(target.engine, home, target.engine_config)
    engine.check_host()
    return target


def assign_engine(context: Context, sandbox: Sandbox) -> Sandbox:
    """On an engine that works. Once that may hold its files, no variable moves it. Nothing is committed."""
    if sandbox.is_provisioned:
        context.services.engine(sandbox).check_host()
        return sandbox
    berth = (
        select_engine(context, None)
        if sandbox.record.engine_state == "any"
        else check_engine(context, sandbox.engine_target)
    )
    return sandbox.with_engine(berth).with_record(engine_state="chosen")


def refuse_loopback(context: Context, sandbox: Sandbox) -> None:
    """A proxy that runs elsewhere has a loopback of its own."""
    engine = get_managed(context.services, sandbox)
    if engine is None or not sandbox.record.engine_config.settings:
        return
    local = [
        ("The model's server", "--model-url")
        if rule.owner == channel_setup.MODEL_OWNER
        else (f"The server of {rule.owner}", "the channel's settings")
        for rule in channel_setup.list_required_rules(sandbox)
        if is_loopback(rule.host)
    ]
    proxy = context.services.get_secret(sandbox, sandbox.record.host_env.proxy_hash)
    if proxy and is_loopback(urlsplit(proxy).hostname or ""):
        local.append(("Your proxy", "HTTPS_PROXY"))
    if local and (reason := engine.why_not_loopback()):
        raise UsageError(
            f"{local[0][0]} is on this host's loopback, which a sandbox on {sandbox.engine} cannot reach: "
            f"{reason.rstrip('.')}.",
            f"Have it listen on an address that the engine can reach, and give that in {local[0][1]}.",
        )


def confirm_isolation(context: Context, sandbox: Sandbox) -> Sandbox:
    """Call it once the image exists. --yes does not answer this, since it gives up one of the sandbox's promises."""
    engine, prompter = get_managed(context.services, sandbox), context.prompter
    if engine is None:
        return sandbox
    with prompter.working("Checking that the proxy is the only way out"):
        gap = engine.find_isolation_gap()
    if gap:
        danger = (
            f"The network rules of {sandbox.name} are not enforced: {gap.rstrip('.')}. The agent could reach hosts "
            "that you have not allowed. Your tokens would still stay out of its reach."
        )
        before = sandbox.record.engine_config.accepted_isolation_gap == gap
        at_onboarding = (
            UNENFORCED_FLAG in sandbox.session.flags and not sandbox.record.engine_config.accepted_isolation_gap
        )
        given = context.accept_unenforced or before or (at_onboarding and sandbox.record.phase != "built")
        remedy = f"Have the engine enforce them, or add --{UNENFORCED_FLAG} to run it all the same."
        if not (given or prompter.interactive):
            raise UsageError(danger, remedy)
        prompter.warn(danger, "You have accepted that." if given else "")
        if not (given or prompter.confirm("Run it all the same?", False)):
            raise Failure(f"{sandbox.name} is not put on {sandbox.engine}.", remedy)
    return sandbox.with_record(engine_config=replace(sandbox.record.engine_config, accepted_isolation_gap=gap))
