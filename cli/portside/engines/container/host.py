"""What kind of engine this is and where it runs, or why it cannot be used."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from portside.engines.container.client import Client
from portside.engines.container.dialects import DOCKER, PODMAN
from portside.errors import BadInput, Failure
from portside.net import is_loopback

Where = Literal["native", "vm", "remote"]


@dataclass(frozen=True)
class Facts:
    where: Where = "native"
    rootless: bool = False
    # Its containers' users are shifted, as by Docker's userns-remap.
    remapped: bool = False
    # Whether it is Docker's snap, which AppArmor confines.
    snap: bool = False
    # Of the machine that it runs on, or 0 if it does not say.
    memory_mb: int = 0


def pinned(client: Client, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead to the same engine from any shell, whatever becomes the default later."""
    dialect = client.dialect
    variables = {name: given[name] for name in dialect.variables if given.get(name)}
    if _split(variables.get(dialect.variables[0], "")).password:
        raise BadInput(f"{dialect.variables[0]} holds a password.", "Reach the engine with an SSH key instead.")
    if not variables.keys() & set(dialect.variables[:2]):
        current = Client(dialect, variables)
        if name := _CURRENT[dialect.program](current):
            variables[dialect.variables[1]] = name
    return variables


def examine(client: Client) -> Facts:
    dialect = client.dialect
    if dialect is DOCKER and "podman" in client.attempt("--version").stdout.lower():
        raise _podman_in_disguise()
    info = _document(client, "info", "--format={{json .}}")
    return _READERS[dialect.program](client, info)


def _read_docker(client: Client, info: dict[str, Any]) -> Facts:
    # Some releases exit with 0 when the daemon is down.
    if errors := info.get("ServerErrors"):
        raise client.explain("\n".join(errors))
    if "BuildahVersion" in info:
        raise _podman_in_disguise()
    if info.get("OSType") != "linux":
        raise Failure(
            "Docker is set to run Windows containers.", "Choose “Switch to Linux containers” in Docker Desktop's menu."
        )
    _require_version(client, info.get("ServerVersion", ""))
    options = " ".join(info.get("SecurityOptions") or ())
    address = client.environment.get("DOCKER_HOST") or client.ask(
        "context", "inspect", "--format={{.Endpoints.docker.Host}}"
    )
    desktop = "desktop" in info.get("OperatingSystem", "").lower()
    where = _where(address.strip(), info.get("KernelVersion", ""), desktop=desktop)
    snap = str(info.get("DockerRootDir")).startswith("/var/snap/")
    return Facts(where, "name=rootless" in options, "name=userns" in options, snap, (info.get("MemTotal") or 0) >> 20)


def _read_podman(client: Client, info: dict[str, Any]) -> Facts:
    host = info.get("host") or {}
    _require_version(client, (info.get("version") or {}).get("Version", ""))
    address = client.environment.get("CONTAINER_HOST", "")
    if not address and host.get("serviceIsRemote"):
        address = _connection(client).get("URI", "")
    where = _where(address, host.get("kernel", ""), desktop=False)
    memory = (host.get("memTotal") or 0) + (host.get("swapTotal") or 0)
    return Facts(where, bool((host.get("security") or {}).get("rootless")), memory_mb=memory >> 20)


def require_memory(client: Client, agent_name: str, needed_mb: int) -> None:
    facts = examine(client)
    if 0 < facts.memory_mb < needed_mb:
        machine = "virtual machine" if facts.where == "vm" else "machine"
        remedy = client.product().enlarging if facts.where == "vm" else ""
        raise Failure(
            f"{agent_name} needs about {needed_mb} MB of memory, "
            f"and the {machine} of {client.dialect.title} has {facts.memory_mb} MB.",
            remedy or f"Give that {machine} more memory, or choose a lighter agent: see `portside agents list`.",
        )


def _where(address: str, kernel: str, *, desktop: bool) -> Where:
    parts = _split(address)
    if parts.hostname and not is_loopback(parts.hostname):
        return "remote"
    ours = sys.platform == "linux" and kernel == os.uname().release
    return "native" if ours and not desktop else "vm"


def _docker_context(client: Client) -> str:
    return client.attempt("context", "inspect", "--format={{.Name}}").stdout.strip()


def _podman_connection(client: Client) -> str:
    # On Linux, naming a connection would itself turn a local Podman into a remote one.
    return "" if sys.platform == "linux" else str(_connection(client).get("Name", ""))


def _connection(client: Client) -> dict[str, Any]:
    name = client.environment.get("CONTAINER_CONNECTION")
    known = _document(client, "system", "connection", "list", "--format=json") or []
    return next((each for each in known if (each.get("Name") == name if name else each.get("Default"))), {})


def _document(client: Client, *arguments: str) -> Any:
    text = client.ask(*arguments)
    try:
        return json.loads(text)
    except ValueError:
        raise client.confusion(text) from None


def _split(address: str) -> SplitResult:
    try:
        return urlsplit(address)
    except ValueError:
        raise BadInput("The engine's address is not a URL.", "Correct DOCKER_HOST or CONTAINER_HOST.") from None


def _require_version(client: Client, version: str) -> None:
    dialect = client.dialect
    found = re.match(r"(\d+)\.(\d+)", version)
    if found and (int(found[1]), int(found[2])) < dialect.oldest:
        oldest = ".".join(map(str, dialect.oldest))
        raise Failure(f"{dialect.title} {found[0]} is too old.", f"Upgrade it to {oldest} or later.")


def _podman_in_disguise() -> Failure:
    return Failure("`docker` leads to Podman here.", "Use `--engine podman`.")


_READERS = {DOCKER.program: _read_docker, PODMAN.program: _read_podman}
_CURRENT = {DOCKER.program: _docker_context, PODMAN.program: _podman_connection}
