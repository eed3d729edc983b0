"""Makes the Slack plugin share OpenClaw's undici. Its own copy cannot use the proxy dispatcher that OpenClaw passes."""

import shutil
from pathlib import Path

from portside.agents.openclaw import runtime


def apply(folder: Path) -> None:
    undici = folder / "node_modules" / "undici"
    if undici.is_dir():
        shutil.rmtree(undici)
    undici.symlink_to(f"{runtime.FOLDER}/node_modules/undici")
