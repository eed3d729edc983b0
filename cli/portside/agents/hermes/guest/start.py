"""Starts the gateway. Its arguments are `hermes gateway run`, by which Hermes knows its own process."""

import contextlib
import gc
import os
import runpy
import sys
import threading
from pathlib import Path

HERE = Path(__file__).parent

# Its imports make a great many objects that last, and at the usual pace the collector goes over them again and again.
gc.set_threshold(20_000)

home = runpy.run_path(str(HERE / "home.py"))
admission = runpy.run_path(str(HERE / "admission.py"))
admission["pin_variables"]()
runpy.run_path(str(HERE / "imports.py"))["after_import"](admission["MENDS"])
home["prepare"]()
# /tmp is new at each start, so this tells health.py that the report in the home is of this run.
Path("/tmp/.gateway-pid").write_text(str(os.getpid()))
threading.Thread(target=runpy.run_path(str(HERE / "wake.py"))["watch"], daemon=True).start()
with contextlib.suppress(ImportError):
    from agent import models_dev

    # No setting keeps it from fetching this catalogue.
    models_dev.fetch_models_dev = lambda *_, **__: {}
# Another version may be built otherwise, and is still of use without /runs.
with contextlib.suppress(ImportError, AttributeError):
    runpy.run_path(str(HERE / "runs_plugin.py"))["install"](**home["ORDER"]["runs"])
del sys.argv[0]
runpy.run_path(str(HERE / "command.py"))
