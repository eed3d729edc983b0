"""`hermes`."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent

runpy.run_path(str(HERE / "imports.py"))["after_import"](runpy.run_path(str(HERE / "tool_mends.py"))["MENDS"])
main = import_module("hermes_cli.main").main
sys.argv[0] = "/opt/hermes/bin/hermes"
sys.exit(main())
