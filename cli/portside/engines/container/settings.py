"""The settings that a sandbox stores about its engine, so that every shell and the supervisor treat it alike."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, cast

from portside.engines import image_layout
from portside.engines.container import host
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import CliFlavor
from portside.engines.container.host import EngineLocation

BASE_VARIABLE = "PORTSIDE_BASE_IMAGE"
OWNER = "home"


@dataclass(frozen=True)
class EngineProfile:
    """How the engine runs containers. It is detected once, since it decides who owns the files in the volumes."""

    location: EngineLocation
    # `kept`: the engine maps the user to the sandbox's uid. `shifted`: that uid is nobody's on the host.
    id_mapping: str
    rootless: bool
    user: str
    snap: bool = False

    @classmethod
    def detect(cls, client: EngineCli) -> Self:
        info = host.read_info(client)
        ids = "kept" if info.rootless and client.flavor.keep_id else "plain"
        if ids == "plain" and (info.rootless or info.remapped):
            ids = "shifted"
        # Without a mapping, only the user's own uid can use the user's folders. Root's uid is never used.
        use_own_uid = info.location == "native" and ids == "plain" and os.getuid() not in (0, image_layout.UID)
        user = f"{os.getuid()}:{os.getgid() or image_layout.GID}" if use_own_uid else image_layout.USER
        return cls(info.location, ids, info.rootless, user, info.snap)

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> Self | None:
        if not settings.keys() >= {"where", "ids", "rootless", "user"}:
            return None
        location, rootless = cast(EngineLocation, settings["where"]), settings["rootless"] == "yes"
        return cls(location, settings["ids"], rootless, settings["user"], "snap" in settings)

    def to_settings(self) -> dict[str, str]:
        settings = {"where": self.location, "ids": self.id_mapping, "rootless": "yes" if self.rootless else "no"}
        return settings | {"user": self.user} | ({"snap": "yes"} if self.snap else {})

    def has_host_network(self, flavor: CliFlavor) -> bool:
        """Return True if a container can use this host's own network. Docker refuses that under userns-remap."""
        is_mapped = self.rootless or self.id_mapping == "shifted"
        return self.location == "native" and (flavor.rootless_sees_host or not is_mapped)

    def loopback_mode(self, flavor: CliFlavor) -> Literal["shared", "named", "closed"]:
        """Return how a container reaches this host's loopback."""
        return "shared" if self.has_host_network(flavor) else "named" if self.location == "vm" else "closed"


def select_env(source: Mapping[str, str], flavor: CliFlavor) -> dict[str, str]:
    return {name: source[name] for name in flavor.variables if source.get(name)}
