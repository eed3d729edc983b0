"""Has Hermes load its settings as the gateway would. Prints each objection, and fails if there is one."""

import runpy
import sys
from pathlib import Path

home = runpy.run_path(str(Path(__file__).with_name("home.py")))
home["prepare"]()
from gateway.config import load_gateway_config

load_gateway_config()
