"""`hermes`."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent

runpy.run_path(str(HERE / "imports.py"))["patch_with"]("saving.py", "tool_mends.py", "output_limit.py")
main = import_module("hermes_cli.main").main
sys.argv[0] = "/opt/hermes/bin/hermes"
sys.exit(main())
