"""The Podman and Docker engines: each sandbox is two containers, the agent's and the proxy's.

A flavor is what differs between the two programs. A profile is what a sandbox stores about its engine.
"""

from pathlib import Path

from portside.domain.sandbox import EngineConfig
from portside.engines.base import Engine


def open_engine(engine_id: str, home: Path, config: EngineConfig) -> Engine:
    # The image builder imports this package for its client alone.
    from portside.engines.container import engine, flavors

    return engine.ContainerEngine(flavors.BY_ID[engine_id], home, config)
