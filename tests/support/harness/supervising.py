"""Runs a supervisor in the test's own process, where its waits can be shortened."""

import threading
from contextlib import contextmanager

from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.daemon import loop


@contextmanager
def supervise_ada():
    """Yield a function that returns the supervisor's report."""
    services = Services.from_env()
    sandbox = services.store.get("ada")
    if not sandbox.record.running:
        sandbox = services.store.save(sandbox.with_record(running=True), [])
    supervisor = loop.Supervisor(services, sandbox, print)
    thread = threading.Thread(target=supervisor.run)
    thread.start()
    try:
        yield lambda: protocol.query_status(services.folder(sandbox)) or protocol.SupervisorStatus()
    finally:
        supervisor.exiting = True
        thread.join()
