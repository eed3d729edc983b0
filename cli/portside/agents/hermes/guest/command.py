"""`hermes`."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent

runpy.run_path(str(HERE / "patch_loader.py"))["patch_with"](
    "patch_config_writes.py", "patch_tools.py", "patch_output_limit.py"
)
main = import_module("hermes_cli.main").main
sys.argv[0] = "/opt/hermes/bin/hermes"
sys.exit(main())
