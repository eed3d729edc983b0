import shutil
from pathlib import Path

from portside.agents.openclaw import runtime


def apply(folder: Path) -> None:
    """Behind a proxy, Socket Mode is handed a dispatcher from OpenClaw's undici, which its own cannot use."""
    undici = folder / "node_modules" / "undici"
    if undici.is_dir():
        shutil.rmtree(undici)
    undici.symlink_to(f"{runtime.FOLDER}/node_modules/undici")
