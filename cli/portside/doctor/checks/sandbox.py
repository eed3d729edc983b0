"""Whether a sandbox has what it needs to run, and whether it does."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside import agents
from portside.agents.cache import Cache
from portside.doctor.checks import resident
from portside.doctor.checks.patient import Patient
from portside.doctor.crew import NoTimeLeft, TimedOut
from portside.doctor.findings import Finding, Fix
from portside.egress.authority import is_in_date
from portside.errors import BadInput
from portside.flows import lifecycle, runtime
from portside.flows.context import Context
from portside.flows.readiness import await_channels
from portside.plan.types import hash_of
from portside.supervisor import control, wiring
from portside.supervisor.observe import OUTDATED


def check_agent(patient: Patient) -> Iterator[Finding]:
    sandbox, agent = patient.sandbox, agents.find(patient.sandbox.agent)
    if agent is None:
        remedy = f"Install the package that adds it, or run `portside destroy {sandbox.name}`."
        yield Finding("sandbox.unknown-agent", "error", f"Portside cannot run the agent {sandbox.agent}.", remedy)
        return

    def install(context: Context) -> str:
        runtime.install(context, sandbox)
        return f"{label} is installed for {sandbox.name}."

    version = runtime.version_of(sandbox)
    label = f"{agent.name} {version}"
    if patient.resident or patient.record.placement.image:
        yield resident.check_image(patient, label)
        return
    cache = Path(patient.report.cache) if patient.report and patient.report.cache else patient.site.cache
    needed = [channel.id for channel in wiring.supported(sandbox)]
    if agent.installed(Cache(cache), version, needed):
        yield Finding("agent.ok", "ok", f"{label} is installed.")
    elif patient.built:
        remedy = f"`portside doctor {sandbox.name} --fix` installs what is missing."
        fix = None if patient.offline else Fix(install)
        if agent.can_run(Cache(cache), version, needed):
            yield Finding("agent.incomplete", "warning", f"{label} lacks the libraries of some tools.", remedy, fix=fix)
        else:
            message = f"{label}, or a plugin of it, is missing from {cache}."
            yield Finding("agent.not-installed", "error", message, remedy, fix=fix)
    else:
        yield Finding("agent.unchecked", "unchecked", f"{label} will be installed at the first start.")


def check_overrides(patient: Patient) -> Iterator[Finding]:
    if agents.find(patient.sandbox.agent) is None:
        return
    try:
        text = runtime.overrides_text(patient.site, patient.sandbox)
    except BadInput as failure:
        remedy = f"Correct it with `portside config edit {patient.name}`. Until then, `start` and `rebuild` refuse it."
        yield Finding("sandbox.overrides-unreadable", "warning", failure.message, remedy)
        return
    applied = patient.record.overrides if patient.has_secret(patient.record.overrides) else ""
    if patient.built and (hash_of(text) if text else "") != applied:
        yield Finding(
            "sandbox.overrides-not-applied",
            "warning",
            f"{runtime.overrides_path(patient.site, patient.sandbox)} has changed since it was last applied.",
            f"Run `portside rebuild {patient.name}`.",
        )


def check_proxy(patient: Patient) -> Iterator[Finding]:
    name, kept, found = patient.name, patient.record.surroundings, []
    if patient.built and not patient.has_secret(patient.record.authority):
        message = "The key of the sandbox's own CA is gone, so its proxy cannot start."
        found.append(Finding("proxy.key-missing", "error", message, f"`portside rebuild {name}` makes a new one."))
    elif patient.record.running and not _has_valid_ca(patient):
        message = "The sandbox's own CA is not valid at today's date, so the agent trusts no connection."
        remedy = f"Check this machine's clock, then run `portside start {name}`, which renews the CA."
        found.append(Finding("proxy.ca-out-of-date", "error", message, remedy))
    if patient.lost_proxy:
        remedy = f"Set HTTPS_PROXY, then run `portside start {name}`."
        found.append(Finding("proxy.address-missing", "error", "The company proxy's address is gone.", remedy))
    if patient.lost_ca:
        remedy = f"Put it back, or set SSL_CERT_FILE and run `portside start {name}`."
        found.append(Finding("proxy.ca-missing", "error", f"No certificate can be read from {kept.ca_file}", remedy))
    if not found and (down := resident.proxy_down(patient, _revival(patient))):
        found.append(down)
    way = "It goes out through the company proxy that it remembers." if kept.proxy else "It goes out directly."
    if patient.takes_shell:
        way = "It remembers no company proxy, so it takes this shell's."
    yield from found or [Finding("proxy.ok", "ok", way)]


def _has_valid_ca(patient: Patient) -> bool:
    """A CA that cannot be read has a finding of its own."""
    with suppress(OSError, ValueError):
        if authority := patient.site.secret(patient.sandbox, patient.record.authority):
            return is_in_date(authority)
    return True


def check_resident(patient: Patient) -> Iterator[Finding]:
    return resident.check_running(patient, _revival(patient))


def check_state(patient: Patient, *, cannot_run: bool) -> Iterator[Finding]:
    """`cannot_run`: another finding already says why the agent would be down."""
    sandbox, name = patient.sandbox, patient.name
    if patient.record.phase == "unfinished":
        remedy = f"Continue with `portside onboard {name} --resume`."
        yield Finding("sandbox.unfinished", "error", "Its onboarding is unfinished.", remedy)
    elif (sandbox.job or sandbox.held) and patient.store.is_changing(name):
        yield Finding("sandbox.unchecked", "unchecked", "Another command is changing it.", "Let that finish.")
    elif sandbox.job or sandbox.held:
        message = f"A {sandbox.job.kind if sandbox.job else 'change'} was cut off."
        remedy = f"`portside doctor {name} --fix` finishes or undoes it."
        yield Finding("sandbox.cut-off", "error", message, remedy, fix=_revival(patient))
    elif not patient.built:
        remedy = f"`portside start {name}` builds and starts it."
        yield Finding("sandbox.unbuilt", "unchecked", "It is not built yet, so nobody is answered.", remedy)
    else:
        try:
            finding = _running(patient, patient.ask_supervisor())
        except (NoTimeLeft, TimedOut):
            finding = Finding("sandbox.unchecked", "unchecked", "There was no time left to ask it.", "Try again.")
        if cannot_run and finding.severity == "error":
            finding = Finding("sandbox.unchecked", "unchecked", "Its agent is down: see the other findings.")
        yield finding
        if patient.report and patient.report.is_outdated:
            remedy = f"Run `portside restart {name}`."
            yield Finding("sandbox.supervisor-outdated", "warning", OUTDATED, remedy, fix=_revival(patient))


def _running(patient: Patient, report: control.Report | None) -> Finding:
    name, logs = patient.name, f"`portside logs {patient.name}` may say why."
    if report and report.agent == "unknown":
        message = f"{patient.sandbox.engine} cannot be asked, so it is not known whether it runs."
        return Finding("sandbox.unknown", "unchecked", message, "See what is said of its engine.")
    if report is None and not patient.record.running:
        remedy = f"`portside start {name}` starts it."
        return Finding("sandbox.stopped", "unchecked", "It is stopped, so nobody is answered.", remedy)
    if report is None:
        remedy = f"`portside start {name}` starts it, and `portside autostart {name} on` does so after a reboot."
        gone = f"{patient.sandbox.engine} does not run it" if patient.resident else "its supervisor is gone"
        message = f"It was not stopped, but {gone}."
        return Finding("sandbox.supervisor-gone", "error", message, remedy, fix=_revival(patient))
    reason = f"{report.reason[:1].upper()}{report.reason[1:].rstrip('.')}."
    if report.agent == "failed":
        remedy = f"{logs} `portside start {name}` tries again."
        return Finding("sandbox.failed", "error", reason, remedy, fix=_revival(patient))
    if report.agent == "restarting":
        return Finding("sandbox.crashed", "error", f"{reason} It is being restarted.", logs)
    if report.agent != "running":
        return Finding("sandbox.unchecked", "unchecked", "Its agent is only now starting.", "Try again in a moment.")
    try:
        answers = patient.ask_agent() is not None
    except TimedOut:
        answers = False
    if answers:
        return Finding("sandbox.ok", "ok", "It is running, and its agent answers.")
    if report.answers is not None:
        remedy = f"It is restarted if that lasts. `portside restart {name}` does so now."
        return Finding("sandbox.not-answering", "error", "Its agent has stopped answering.", remedy)
    if report.crashes:
        return Finding("sandbox.crashed", "error", f"{reason} It was restarted, and is not up yet.", logs)
    remedy = f"If it has only just started, wait a moment. Otherwise {logs}"
    return Finding("sandbox.not-answering", "error", "Its agent runs, but does not answer.", remedy)


def _revival(patient: Patient) -> Fix | None:
    def revive(context: Context) -> str:
        sandbox = lifecycle.start(context, patient.name, unless_stopped=True)
        if not sandbox.record.running:
            return f"{sandbox.name} is whole again, and stopped as it was."
        # The check that follows names whatever stays silent.
        await_channels(context, sandbox, wiring.live_channels(context.site, sandbox), 0)
        return f"{sandbox.name} is running again."

    # An agent that starts calls its providers.
    return None if patient.offline else Fix(revive, starts_agent=True)
