"""The bubblewrap engine: each sandbox is a set of Linux namespaces, and a child of its supervisor."""

from pathlib import Path

from portside.domain.sandbox import EngineConfig
from portside.engines.bubblewrap.engine import BubblewrapEngine


def open_engine(_engine_id: str, home: Path, _config: EngineConfig) -> BubblewrapEngine:
    return BubblewrapEngine(home)
