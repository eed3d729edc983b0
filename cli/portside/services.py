"""Gives access to this host's store, cache and engines."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from portside import engines, paths
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.store import Store

if TYPE_CHECKING:
    from portside.engines.base import Engine


@dataclass(frozen=True)
class Services:
    store: Store

    @classmethod
    def from_env(cls) -> Self:
        return cls(Store(paths.state_home()))

    @property
    def cache(self) -> Path:
        return paths.cache_home()

    def engine(self, sandbox: Sandbox) -> "Engine":
        return engines.get(sandbox.engine, self.store.home, sandbox.record.engine_config)

    def folder(self, sandbox: Sandbox) -> Path:
        return self.store.folder(sandbox.id)

    def get_private_text(self, sandbox: Sandbox, digest: str | None) -> str | None:
        """Return a private file that is not a credential: the CA, the upstream proxy's URL or the overrides."""
        return self.store.secrets.get(sandbox.id, digest)

    def get_credential(self, sandbox: Sandbox, digest: str | None) -> Secret:
        """Return a channel's, model's or tool's secret. It is empty if the store lacks it."""
        return Secret(self.store.secrets.get(sandbox.id, digest) or "")

    def build_daemon_env(self) -> dict[str, str]:
        """Return a supervisor's whole environment. It is a short list, since the user's shell may hold tokens."""
        passed = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONPATH", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")
        pinned = {"PORTSIDE_HOME": str(self.store.home), "PORTSIDE_CACHE": str(self.cache)}
        return {name: os.environ[name] for name in passed if name in os.environ} | pinned
