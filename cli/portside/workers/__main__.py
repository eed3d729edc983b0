"""Runs the worker that the argument names, with the payload on stdin."""

import json
import sys
from importlib import import_module

from portside import debug
from portside.errors import Failure

if __name__ == "__main__":
    try:
        with debug.recording():
            import_module(f"portside.workers.{sys.argv[1]}").main(**json.load(sys.stdin))
    except Failure as failure:
        sys.exit(" ".join(failure.text.split()))
