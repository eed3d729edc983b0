"""A command's hold on a sandbox's supervisor. The caller has the change lock."""

import subprocess
import sys
import tempfile
import time

from portside import __version__
from portside.errors import AgentFailure, Failure
from portside.files import private_folder
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, service
from portside.supervisor.site import Site

_PATIENCE = 120


def command(sandbox: Sandbox) -> list[str]:
    return [sys.executable, "-P", "-m", "portside.supervisor", sandbox.id]


def reload(site: Site, sandbox: Sandbox, *, retry: bool = False) -> control.Report | None:
    """Return once this revision is in force. None when no supervisor runs."""
    folder = site.folder(sandbox)
    report = control.status(folder)
    if report is None:
        return None
    if (report.protocol, report.release) != (control.PROTOCOL, __version__):
        # It is from before an upgrade, and may not understand the store any more.
        control.ask(folder, {"op": "exit"}, _PATIENCE)
        _spawn(site, sandbox)
    return control.ask(folder, {"op": "reload", "revision": sandbox.revision, "retry": retry}, _PATIENCE)


def start(site: Site, sandbox: Sandbox) -> None:
    folder = site.folder(sandbox)
    report = control.status(folder)
    if report and report.cache != str(site.cache):
        control.ask(folder, {"op": "exit"}, _PATIENCE)
    if reload(site, sandbox, retry=True) is None:
        _spawn(site, sandbox)
        reload(site, sandbox)


def stop(site: Site, sandbox: Sandbox) -> None:
    """The store already says stopped, so a supervisor that is only now starting ends by itself."""
    folder = site.folder(sandbox)
    if not folder.is_dir():
        return
    control.ask(folder, {"op": "exit"}, _PATIENCE)
    with site.store.serve_lock(sandbox.id, _PATIENCE) as ended:
        if not ended:
            raise Failure(f"The supervisor of {sandbox.name} has not ended.", "See `portside logs`, then try again.")
        site.engine(sandbox).stop(sandbox.instance)


def _spawn(site: Site, sandbox: Sandbox) -> None:
    folder = private_folder(site.folder(sandbox))
    managed = sandbox.record.autostart and service.systemctl("restart", service.unit_name(site, sandbox))
    with tempfile.TemporaryFile() as errors:
        if not managed:
            process = subprocess.Popen(
                command(sandbox),
                cwd="/",
                env=site.service_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        deadline = time.monotonic() + _PATIENCE
        while control.status(folder) is None:
            if time.monotonic() > deadline or (not managed and process.poll() is not None):
                errors.seek(0)
                words = "".join(errors.read().decode(errors="replace").strip().splitlines()[-1:])
                raise AgentFailure(
                    f"The supervisor of {sandbox.name} did not start. {words}".strip(),
                    f"`portside serve {sandbox.name}` runs it in the foreground.",
                )
            time.sleep(0.02)
