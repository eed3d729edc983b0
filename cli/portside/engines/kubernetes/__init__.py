"""Runs sandboxes as pods in the user's cluster. This package needs the `kubernetes` extra.

The seed is the JSON that holds a new agent pod's files. The pass is the secret that the agent shows to its proxy.
"""

from importlib.util import find_spec
from pathlib import Path

from portside.domain.sandbox import EngineConfig
from portside.engines.base import Engine
from portside.errors import EngineUnreachable


def open_engine(_engine_id: str, home: Path, config: EngineConfig) -> Engine:
    if not all(map(find_spec, ("lightkube", "httpx2", "wsproto"))):
        summary = "The kubernetes engine needs lightkube, which is not installed."
        # A chat would mangle the brackets, so the command is for the shell.
        command = "In Portside's folder, run: pipx install --force '.[kubernetes]'"
        raise EngineUnreachable(summary, "Install Portside with its kubernetes extra.", detail=command)
    from portside.engines.kubernetes.engine import KubernetesEngine

    return KubernetesEngine(home, config)
