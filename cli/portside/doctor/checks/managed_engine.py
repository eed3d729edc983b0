"""What can only be wrong with a sandbox that its engine runs from an image."""

from collections.abc import Iterator

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix
from portside.flows.core.context import Context
from portside.flows.deploy import lifecycle


def check_image(target: CheckContext, label: str) -> Finding:
    image, seen = target.record.engine_config.image, target.instance_status
    if not target.is_built:
        return Finding("agent.unchecked", "unchecked", f"The first start builds an image of {label}, if need be.")
    # Its image may be an earlier release's, which serves until the next start.
    if seen and seen.agent == "running":
        return Finding("agent.ok", "ok", f"{label} runs from the image {image}")
    found = target.get_image()
    # A cluster that gives no answer may be running it from an image that this host never had.
    if found is None or not (found or seen):
        return Finding("agent.unchecked", "unchecked", f"It is not known whether the image of {label} is there.")
    if found:
        return Finding("agent.ok", "ok", f"{label} is in the image {found}")
    if not target.record.running:
        return Finding("agent.unchecked", "unchecked", f"The next start builds a new image of {label}.")

    def build(context: Context) -> str:
        return f"{lifecycle.start(context, target.name).name} is running from a new image."

    return Finding(
        "agent.image-missing",
        "error",
        f"{target.sandbox.engine} has no image of {label} for this release of Portside.",
        f"`portside start {target.name}` builds it.",
        fix=None if target.offline else Fix(build, starts_agent=True),
    )


def check_running(target: CheckContext, start_fix: Fix | None) -> Iterator[Finding]:
    name, seen, sandbox = target.name, target.instance_status, target.sandbox
    if gap := target.record.engine_config.accepted_isolation_gap:
        yield Finding(
            "sandbox.network-unenforced",
            "warning",
            f"Its agent can reach hosts that you have not allowed, as you accepted: {gap.rstrip('.')}.",
            f"Have the engine enforce the rules, then run `portside rebuild {name}`, which tries them again.",
        )
    if seen and seen.agent == "running" and target.record.running and not (sandbox.job or target.is_supervised()):
        yield Finding(
            "sandbox.unsupervised",
            "warning",
            f"{sandbox.engine} runs it, but it has no supervisor on this host. "
            "So webhooks, invites, alerts and updates to /runs do not work.",
            f"`portside start {name}` starts one, and `portside autostart {name} on` does so after a reboot.",
            fix=start_fix,
        )


def check_proxy_up(target: CheckContext, start_fix: Fix | None) -> Finding | None:
    seen = target.instance_status
    if seen is None or seen.proxy_up or seen.agent in ("absent", "starting") or not target.record.running:
        return None
    remedy = f"`portside logs {target.name}` may say why. `portside start {target.name}` starts it again."
    return Finding("proxy.down", "error", "Its proxy is not running, so nothing gets out.", remedy, fix=start_fix)
