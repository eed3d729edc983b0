"""Starts the gateway."""

import os
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).parent

runpy.run_path(str(HERE / "home.py"))["prepare"]()
# /tmp is new at each start, so this tells health.py that the report in the home is of this run.
Path("/tmp/.gateway-pid").write_text(str(os.getpid()))
# Hermes knows its own gateway by its command line.
sys.argv[1:] = ["gateway", "run"]
runpy.run_path(str(HERE / "command.py"))
