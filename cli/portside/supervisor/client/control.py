"""A command's hold on a sandbox's supervisor. The caller has the change lock."""

from contextlib import suppress

from portside.domain.sandbox import Sandbox
from portside.errors import EngineUnreachable, Failure
from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.client.spawn import spawn
from portside.supervisor.engine_log import EngineLog

_TIMEOUT = 120
# A cluster may have to pull an image first.
_RELOAD_TIMEOUT = 900


def reload(services: Services, sandbox: Sandbox, *, retry: bool = False) -> protocol.SupervisorStatus | None:
    """Return once this revision is in force. None when nothing runs."""
    folder = services.folder(sandbox)
    report = protocol.query_status(folder)
    if report is None and not sandbox.outlives_supervisor:
        return None
    if report is None:
        spawn(services, sandbox)
    elif report.is_outdated:
        # It is from before an upgrade, and may not understand the store any more.
        protocol.request_exit(folder, _TIMEOUT)
        spawn(services, sandbox)
    report = protocol.send_request(
        folder, {"op": "reload", "revision": sandbox.revision, "retry": retry}, _RELOAD_TIMEOUT
    )
    if report and report.agent == "unknown":
        raise EngineUnreachable(
            f"The change is saved, but not yet in force. {report.reason}",
            "Its supervisor applies it as soon as the engine answers.",
        )
    if report and report.apply_error:
        raise protocol.NotApplied(report.apply_error, "Once that is put right, its supervisor applies it by itself.")
    return report


def start(services: Services, sandbox: Sandbox) -> None:
    folder = services.folder(sandbox)
    report = protocol.query_status(folder)
    if report and report.cache != str(services.cache):
        protocol.request_exit(folder, _TIMEOUT)
    if reload(services, sandbox, retry=True) is None:
        spawn(services, sandbox)
        reload(services, sandbox)


def restart(services: Services, sandbox: Sandbox) -> None:
    """Return once the old agent is gone and the new one is started. It needs a supervisor, as `start` leaves one."""
    protocol.send_request(services.folder(sandbox), {"op": "restart"}, _RELOAD_TIMEOUT)


def stop(services: Services, sandbox: Sandbox) -> None:
    """The store already says stopped, so a supervisor that is only now starting ends by itself."""
    folder = services.folder(sandbox)
    if not folder.is_dir():
        return
    protocol.request_exit(folder, _TIMEOUT)
    with services.store.serve_lock(sandbox.id, _TIMEOUT) as ended:
        if not ended:
            raise Failure(
                f"The supervisor of {sandbox.name} has not ended.",
                f"See `portside logs {sandbox.name}`, then try again.",
            )
        engine = services.engine(sandbox)
        # Until its image is built, nothing of it can be running.
        if sandbox.has_image or not engine.uses_images:
            with suppress(OSError):
                EngineLog(folder, engine, sandbox.instance).collect()
            engine.shut_down(sandbox.instance)
            protocol.get_managed_marker(folder).unlink(missing_ok=True)
