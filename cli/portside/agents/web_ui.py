"""What `portside dashboard` needs to know of an agent's web UI."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


class WebUiDisabled(Exception):
    """Its argument is the override that does it."""


def get_root_path(_overrides: Mapping[str, Any], _local_token: str) -> str:
    return "/"


@dataclass(frozen=True)
class WebUi:
    # On the sandbox's loopback.
    port: int
    # From the overrides and the agent's own token, the path and fragment that open it signed in. May raise SwitchedOff.
    login_path: Callable[[Mapping[str, Any], str], str] = get_root_path
    # Serves it beside the agent, for as long as it is wanted. Empty when the agent itself serves it.
    command: tuple[str, ...] = ()
    # Paths at and below which it would change what the plan decides. They can only be read.
    read_only: tuple[str, ...] = ()
