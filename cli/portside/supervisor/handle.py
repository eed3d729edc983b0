"""A command's hold on a sandbox's supervisor. The caller has the change lock."""

from contextlib import suppress

from portside.engines.base import ResidentEngine
from portside.errors import EngineUnreachable, Failure
from portside.plan.sandbox import Sandbox
from portside.supervisor import control
from portside.supervisor.engine_log import EngineLog
from portside.supervisor.observe import outlives_supervisor
from portside.supervisor.site import Site
from portside.supervisor.spawning import spawn

_PATIENCE = 120
# A cluster may have to pull an image first.
_RELOAD_PATIENCE = 900


def reload(site: Site, sandbox: Sandbox, *, retry: bool = False) -> control.Report | None:
    """Return once this revision is in force. None when nothing runs."""
    folder = site.folder(sandbox)
    report = control.status(folder)
    if report is None and not outlives_supervisor(sandbox):
        return None
    if report is None:
        spawn(site, sandbox)
    elif report.is_outdated:
        # It is from before an upgrade, and may not understand the store any more.
        control.end(folder, _PATIENCE)
        spawn(site, sandbox)
    report = control.ask(folder, {"op": "reload", "revision": sandbox.revision, "retry": retry}, _RELOAD_PATIENCE)
    if report and report.agent == "unknown":
        raise EngineUnreachable(
            f"The change is saved, but not yet in force. {report.reason}",
            "Its supervisor applies it as soon as the engine answers.",
        )
    if report and report.stalled:
        raise control.NotInForce(report.stalled, "Once that is put right, its supervisor applies it by itself.")
    return report


def start(site: Site, sandbox: Sandbox) -> None:
    folder = site.folder(sandbox)
    report = control.status(folder)
    if report and report.cache != str(site.cache):
        control.end(folder, _PATIENCE)
    if reload(site, sandbox, retry=True) is None:
        spawn(site, sandbox)
        reload(site, sandbox)


def restart(site: Site, sandbox: Sandbox) -> None:
    """Return once the old agent is gone and the new one is started. It needs a supervisor, as `start` leaves one."""
    control.ask(site.folder(sandbox), {"op": "restart"}, _RELOAD_PATIENCE)


def stop(site: Site, sandbox: Sandbox) -> None:
    """The store already says stopped, so a supervisor that is only now starting ends by itself."""
    folder = site.folder(sandbox)
    if not folder.is_dir():
        return
    control.end(folder, _PATIENCE)
    with site.store.serve_lock(sandbox.id, _PATIENCE) as ended:
        if not ended:
            raise Failure(
                f"The supervisor of {sandbox.name} has not ended.",
                f"See `portside logs {sandbox.name}`, then try again.",
            )
        engine = site.engine(sandbox)
        if not isinstance(engine, ResidentEngine):
            engine.stop(sandbox.instance)
        elif sandbox.record.placement.image:
            with suppress(OSError):
                EngineLog(folder, engine, sandbox.instance).collect()
            engine.shut_down(sandbox.instance)
            control.resident_mark(folder).unlink(missing_ok=True)
