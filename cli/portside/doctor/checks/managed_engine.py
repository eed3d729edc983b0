"""Checks that apply only to a sandbox that its engine runs from an image."""

from collections.abc import Iterator

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix
from portside.flows.core.context import Context


def check_image(target: CheckContext, label: str) -> Finding:
    image, status = target.record.engine_config.image, target.instance_status
    if not target.is_built:
        return Finding("agent.unchecked", "unchecked", f"The first start builds an image of {label}, if need be.")
    # Its image may be an earlier release's, which serves until the next start.
    if status and status.agent == "running":
        return Finding("agent.ok", "ok", f"{label} runs from the image {image}")
    found = target.get_image()
    # A cluster that gives no answer may be running it from an image that this host never had.
    if found is None or not (found or status):
        return Finding("agent.unchecked", "unchecked", f"Cannot tell whether the image of {label} exists.")
    if found:
        return Finding("agent.ok", "ok", f"{label} is in the image {found}")
    if not target.record.running:
        return Finding("agent.unchecked", "unchecked", f"The next start builds a new image of {label}.")

    def build(context: Context) -> str:
        from portside.flows.deploy import lifecycle

        return f"{lifecycle.start(context, target.name).name} is running from a new image."

    message = f"{target.sandbox.engine} has no image of {label} for this release of Portside."
    fix = None if target.offline else Fix(build, starts_agent=True)
    return Finding("agent.image-missing", "error", message, f"`portside start {target.name}` builds it.", fix=fix)


def check_running(target: CheckContext, start_fix: Fix | None) -> Iterator[Finding]:
    name, status, sandbox = target.name, target.instance_status, target.sandbox
    if gap := target.record.engine_config.accepted_isolation_gap:
        message = "The agent can reach hosts that you have not allowed. You accepted this risk."
        remedy = f"Have the engine enforce the rules, then run `portside rebuild {name}`, which tests them again."
        yield Finding("sandbox.network-unenforced", "warning", message, remedy, detail=f"Cause: {gap.rstrip('.')}.")
    if status and status.agent == "running" and target.record.running and not (sandbox.job or target.is_supervised()):
        message = f"{sandbox.engine} runs the sandbox, but it has no supervisor on this host. "
        message += "Webhooks, invites, alerts and updates to /runs do not work without one."
        remedy = f"`portside start {name}` starts one, and `portside autostart {name} on` does so after a reboot."
        yield Finding("sandbox.unsupervised", "warning", message, remedy, fix=start_fix)


def check_proxy_up(target: CheckContext, start_fix: Fix | None) -> Finding | None:
    status = target.instance_status
    if status is None or status.proxy_up or status.agent in ("absent", "starting") or not target.record.running:
        return None
    remedy = f"`portside logs {target.name}` may say why. `portside start {target.name}` starts it again."
    return Finding("proxy.down", "error", "The proxy is down, so the agent has no network.", remedy, fix=start_fix)
