"""`browser NAME on|off`, and onboarding's choice of it."""

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, UsageError
from portside.files import walk_tree
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import wait_for_channels
from portside.flows.deploy import chromium, prepare
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.launch import browser
from portside.redact import redact
from portside.spec import BROWSER_LAUNCHER
from portside.supervisor.client import control

# What Debian's Chromium, its libraries and its fonts add to an image.
_IMAGE_MB = 700
_TRIAL_TIMEOUT = 120
# Only a browser that runs the script prints the sum.
_TRIAL_PAGE, _TRIAL_TEXT = "data:text/html,<script>document.write('sum', 40 + 2)</script>", "sum42"
_MEMORY = f"about {browser.MEMORY_MB} MB of memory while it is in use"


def set_browser(context: Context, name: str, wanted: bool) -> bool:
    """Turn the browser on or off, and return whether that changed anything."""
    with transaction(context, name) as change:
        target = change.sandbox.with_record(browser=wanted)
        if not wanted:
            return apply_with_rollback(change, target)
        require_tool(target.agent)
        before = browser.find(context.services, target)
        if apply_with_rollback(change, install(context, target)):
            return True
        return _refresh(change) or before != browser.find(context.services, target)


def require_tool(agent_id: str) -> None:
    if not (agent := agents.get(agent_id)).has_browser_tool:
        raise UsageError(f"{agent.name} has no browser tool.", "See `portside agents list` for other agents.")


def _refresh(change: SandboxTransaction) -> bool:
    """Give a running agent a Chromium that came back or was renewed. Return True if that took an extra restart."""
    context = change.context
    # No field has changed, and the supervisor acts only on a new revision.
    change.commit(change.sandbox, force=True)
    if not change.reload():
        return False
    wait_for_channels(context, change.sandbox, (), 0)
    # A folder that was deleted and made again has its old path, and the sandbox still has the deleted one mounted.
    result = browser.run_version(context.services, change.sandbox, _TRIAL_TIMEOUT)
    if is_stale := bool(result and result.exit_code):
        control.restart(context.services, change.sandbox)
        wait_for_channels(context, change.sandbox, (), 0)
    return is_stale


def install(context: Context, sandbox: Sandbox) -> Sandbox:
    """Get a Chromium and try it, and return the sandbox with its image. One that is not built gets it at its start."""
    if not sandbox.is_built:
        return sandbox
    if not sandbox.has_image:
        chromium.ensure(context, sandbox, renew=True)
    sandbox = prepare.install(context, sandbox)
    _try_page(context, sandbox)
    return sandbox


def _try_page(context: Context, sandbox: Sandbox) -> None:
    from portside.launch.build import build_launch

    launch, _ = build_launch(context.services, sandbox)
    command = (BROWSER_LAUNCHER, "--dump-dom", _TRIAL_PAGE)
    with context.prompter.working("Trying Chromium"):
        result = context.services.engine(sandbox).run_isolated(sandbox.instance, launch, command, _TRIAL_TIMEOUT)
    if _TRIAL_TEXT not in result.stdout:
        lines = [line[:200] for line in result.stderr.strip().splitlines()[-3:]] or [f"Exit code {result.exit_code}."]
        cause = "Check the engine's memory" if sandbox.has_image else "Update or reinstall Chromium"
        remedy = f"Nothing was changed. {cause}, then try again."
        raise Failure("Chromium does not run in the sandbox.", remedy, detail=redact("\n".join(lines)))


def describe_cost(context: Context, sandbox: Sandbox) -> str:
    """Return a sentence on which Chromium the sandbox uses, and on its disk and memory."""
    found = browser.find(context.services, sandbox)
    if not (found and sandbox.is_built):
        return f"Its first start finds or installs Chromium, which takes {_MEMORY}."
    if found.source == "host":
        return f"It uses this host's Chromium, which takes no more disk, and {_MEMORY}."
    if found.folder:
        size = sum(status.st_size for _, status in walk_tree(found.folder)) >> 20
        return (
            f"It uses a Chromium in Portside's cache, which takes {size} MB of disk for all sandboxes, and {_MEMORY}."
        )
    return f"It uses the Chromium in its image, which takes about {_IMAGE_MB} MB of disk, and {_MEMORY}."


def enable_if_at_hand(change: SandboxTransaction) -> None:
    """Give a new sandbox with an open network the browser, if that needs no download. Otherwise name the command."""
    sandbox, services, prompter = change.sandbox, change.context.services, change.context.prompter
    if sandbox.record.network != "open" or sandbox.record.browser or not agents.get(sandbox.agent).has_browser_tool:
        return
    if sandbox.has_engine and not services.engine(sandbox).uses_images and browser.find(services, sandbox):
        change.commit(sandbox.with_record(browser=True))
        prompter.say(f"The browser is on, and takes {_MEMORY}. To turn it off: portside browser {sandbox.name} off")
    else:
        prompter.say(f"Pages that need JavaScript need a browser. To add one: portside browser {sandbox.name} on")
