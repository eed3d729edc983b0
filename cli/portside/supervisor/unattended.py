"""The report of a sandbox whose engine runs it while no supervisor does, as after a reboot."""

from contextlib import closing, suppress
from dataclasses import asdict

from portside.egress.line import Line
from portside.engines.base import ResidentEngine
from portside.errors import Failure
from portside.plan.sandbox import Sandbox
from portside.supervisor.control import Report
from portside.supervisor.keeper import exit_reason, reason_of
from portside.supervisor.site import Site


def report_from_engine(site: Site, sandbox: Sandbox) -> Report | None:
    try:
        engine = site.engine(sandbox)
        assert isinstance(engine, ResidentEngine)
        seen = engine.observe(sandbox.instance)
        connection = engine.proxy_line(sandbox.instance) if seen.proxy_up else None
    except Failure as failure:
        return Report(agent="unknown", reason=reason_of(failure))
    sightings = []
    if connection:
        with suppress(OSError), closing(Line(connection)) as line:
            sightings = [asdict(sighting) for sighting in line.sightings()]
    if seen.agent == "absent":
        return None
    if seen.agent == "stuck":
        return Report(agent="failed", reason=seen.reason, sightings=sightings)
    if seen.agent == "restarting":
        reason = exit_reason(seen.exit_code)
        return Report(agent="restarting", crashes=seen.restarts, reason=reason, sightings=sightings)
    return Report(agent="running", sightings=sightings)
