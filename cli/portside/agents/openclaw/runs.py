"""The plugin that answers /runs."""

from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import mappings
from portside.spec import RUNS_VIEW

ID = "portside-runs"
SOURCE = Path(__file__).with_name("runs_plugin")


def entry() -> dict[str, Any]:
    channels = {mapping.key: channel for channel, mapping in mappings().items()}
    return {"enabled": True, "config": {"view": RUNS_VIEW, "channels": channels}}
