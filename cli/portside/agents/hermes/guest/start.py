"""Starts the gateway. Its arguments are `hermes gateway run`, by which Hermes knows its own process."""

import gc
import os
import runpy
import sys
import threading
from pathlib import Path
from typing import Any


def load(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).with_name(name)))


# Hermes's imports create many long-lived objects, which the collector would scan repeatedly at its default threshold.
gc.set_threshold(20_000)

home = load("prepare_home.py")
home["require_patches"]()
load("patch_access.py")["pin_variables"]()
# These come before any import of Hermes, since its modules bind the names that they replace. command.py adds the rest.
load("patch_loader.py")["install_patches"](
    "patch_access.py", "patch_groups.py", "patch_shutdown.py", "patch_config_writes.py"
)
home["prepare"]()
load("warm_up.py")
# /tmp is new at each start, so this tells health.py that the report in the home is of this run.
Path("/tmp/.gateway-pid").write_text(str(os.getpid()))
catalogue = load("catalogue.py")
catalogue["write_caches"]()
for task in (load("reconnect.py")["watch"], load("health.py")["answer_probes"], catalogue["keep_fresh"]):
    threading.Thread(target=task, daemon=True).start()
load("runs_plugin.py")["install"](**home["GUEST_CONFIG"]["runs"])
del sys.argv[0]
load("command.py")
