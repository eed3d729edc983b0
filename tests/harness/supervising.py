"""Runs a supervisor in the test's own process, where its waits can be shortened."""

import threading
from contextlib import contextmanager

from portside.supervisor import control, serve
from portside.supervisor.site import Site


@contextmanager
def supervise_ada():
    """Yield a function that returns the supervisor's report."""
    site = Site.here()
    sandbox = site.store.get("ada")
    if not sandbox.record.running:
        sandbox = site.store.save(sandbox.with_record(running=True), [])
    supervisor = serve.Supervisor(site, sandbox, print)
    thread = threading.Thread(target=supervisor.run)
    thread.start()
    try:
        yield lambda: control.status(site.folder(sandbox)) or control.Report()
    finally:
        supervisor.ending = True
        thread.join()
