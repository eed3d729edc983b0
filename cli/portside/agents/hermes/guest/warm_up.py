"""Starts Hermes's probe of python and pip during its boot. The first reply would otherwise wait a second for it."""

import runpy
from contextlib import suppress
from pathlib import Path

layers = runpy.run_path(str(Path(__file__).with_name("config_layers.py")))
settings = layers["flatten"](layers["load_yaml"](layers["STATE"] / "config.yaml"))

# Hermes has not read its config yet, so it would describe this machine even if its commands run on another.
if settings.get(("terminal", "backend")) == "local":
    # Another version of Hermes may have no such probe.
    with suppress(ImportError):
        from tools.env_probe import warm_environment_probe_async

        warm_environment_probe_async()
