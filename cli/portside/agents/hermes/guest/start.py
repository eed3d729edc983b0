"""Starts the gateway. Its arguments are `hermes gateway run`, by which Hermes knows its own process."""

import gc
import os
import runpy
import sys
import threading
from pathlib import Path

HERE = Path(__file__).parent

# Its imports make a great many objects that last, and at the usual pace the collector goes over them again and again.
gc.set_threshold(20_000)

home = runpy.run_path(str(HERE / "prepare_home.py"))
home["require_patches"]()
runpy.run_path(str(HERE / "patch_access.py"))["pin_variables"]()
# These come before any import of Hermes, since its modules bind the names that they replace. command.py adds the rest.
runpy.run_path(str(HERE / "patch_loader.py"))["patch_with"](
    "patch_access.py", "patch_shutdown.py", "patch_config_writes.py"
)
home["prepare"]()
# /tmp is new at each start, so this tells health.py that the report in the home is of this run.
Path("/tmp/.gateway-pid").write_text(str(os.getpid()))
threading.Thread(target=runpy.run_path(str(HERE / "reconnect.py"))["watch"], daemon=True).start()
threading.Thread(target=runpy.run_path(str(HERE / "health.py"))["answer_probes"], daemon=True).start()
catalogue = runpy.run_path(str(HERE / "catalogue.py"))
catalogue["write_caches"]()
threading.Thread(target=catalogue["keep_fresh"], daemon=True).start()
runpy.run_path(str(HERE / "runs_plugin.py"))["install"](**home["ORDER"]["runs"])
del sys.argv[0]
runpy.run_path(str(HERE / "command.py"))
