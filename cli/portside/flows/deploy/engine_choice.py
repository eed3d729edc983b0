"""Which engine a sandbox gets, and whether that engine can hold it."""

from dataclasses import replace
from urllib.parse import urlsplit

from portside import engines
from portside.domain.sandbox import EngineTarget, Sandbox
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.launch import channel_setup
from portside.net.proxy_settings import is_loopback

UNENFORCED_FLAG = "accept-unenforced-network"


def select_engine(context: Context, engine_id: str | None) -> EngineTarget:
    """That engine, or else the first on this host that works. It has been checked."""
    if engine_id is not None:
        return check_engine(context, EngineTarget(engine_id))
    reasons = []
    for candidate in engines.LOCAL:
        try:
            target = check_engine(context, EngineTarget(candidate))
        except Failure as failure:
            reasons.append((candidate, failure))
        else:
            context.prompter.say(f"Using the {candidate} engine{', the first that works here' if reasons else ''}.")
            return target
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
    settings = engines.get(target.engine, home, target.engine_config).resolve_settings(context.env)
    target = EngineTarget(target.engine, replace(target.engine_config, settings=settings))
    engines.get(target.engine, home, target.engine_config).check_host()
    return target


def assign_engine(context: Context, sandbox: Sandbox) -> Sandbox:
    """On an engine that works. Once that may hold its files, no variable moves it. Nothing is committed."""
    if sandbox.is_provisioned:
        context.services.engine(sandbox).check_host()
        return sandbox
    target = check_engine(context, sandbox.engine_target) if sandbox.has_engine else select_engine(context, None)
    return sandbox.choose_engine(target)


def refuse_loopback(context: Context, sandbox: Sandbox) -> None:
    """A proxy that runs elsewhere has a loopback of its own."""
    engine = context.services.engine(sandbox)
    if not sandbox.record.engine_config.settings:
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
    engine, prompter = context.services.engine(sandbox), context.prompter
    if not engine.uses_images:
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
        given = context.accept_unenforced or before or (at_onboarding and not sandbox.is_built)
        remedy = f"Have the engine enforce them, or add --{UNENFORCED_FLAG} to run it all the same."
        if not (given or prompter.interactive):
            raise UsageError(danger, remedy)
        prompter.warn(danger, "You have accepted that." if given else "")
        if not (given or prompter.confirm("Run it all the same?", False)):
            raise Failure(f"{sandbox.name} is not put on {sandbox.engine}.", remedy)
    return sandbox.with_record(engine_config=replace(sandbox.record.engine_config, accepted_isolation_gap=gap))
