"""What a sandbox remembers of its engine, so that every shell and the supervisor treat it alike."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, cast

from portside.engines import layout
from portside.engines.container import host
from portside.engines.container.client import Client
from portside.engines.container.dialects import Dialect
from portside.engines.container.host import Where

BASE_VARIABLE = "PORTSIDE_BASE_IMAGE"
OWNER = "home"


@dataclass(frozen=True)
class Nature:
    """It is settled once, since the files in a sandbox's volumes belong to the user that follows from it."""

    where: Where
    # `kept`: the engine maps the user to the sandbox's uid. `shifted`: that uid is nobody's on the host.
    ids: str
    rootless: bool
    user: str
    snap: bool = False

    @classmethod
    def found(cls, client: Client) -> Self:
        facts = host.examine(client)
        ids = "kept" if facts.rootless and client.dialect.keep_id else "plain"
        if ids == "plain" and (facts.rootless or facts.remapped):
            ids = "shifted"
        # With no mapping to be had, only the user's own uid can use the user's folders. It is never root's.
        own = facts.where == "native" and ids == "plain" and os.getuid() not in (0, layout.UID)
        user = f"{os.getuid()}:{os.getgid() or layout.GID}" if own else layout.USER
        return cls(facts.where, ids, facts.rootless, user, facts.snap)

    @classmethod
    def recalled(cls, settings: Mapping[str, str]) -> Self | None:
        if not settings.keys() >= {"where", "ids", "rootless", "user"}:
            return None
        where, rootless = cast(Where, settings["where"]), settings["rootless"] == "yes"
        return cls(where, settings["ids"], rootless, settings["user"], "snap" in settings)

    def remembered(self) -> dict[str, str]:
        kept = {"where": self.where, "ids": self.ids, "rootless": "yes" if self.rootless else "no", "user": self.user}
        return kept | ({"snap": "yes"} if self.snap else {})

    def sees_host(self, dialect: Dialect) -> bool:
        """Whether a container can be put on this host's own network. Docker refuses that under userns-remap."""
        return self.where == "native" and (dialect.rootless_sees_host or not (self.rootless or self.ids == "shifted"))

    def loopback(self, dialect: Dialect) -> Literal["shared", "named", "closed"]:
        """Return how a container reaches this host's loopback."""
        return "shared" if self.sees_host(dialect) else "named" if self.where == "vm" else "closed"


def variables_in(source: Mapping[str, str], dialect: Dialect) -> dict[str, str]:
    return {name: source[name] for name in dialect.variables if source.get(name)}
