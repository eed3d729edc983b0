"""What kind of engine this is and where it runs, or why it cannot be used."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import DOCKER, PODMAN
from portside.errors import Failure, UsageError
from portside.net import is_loopback

EngineLocation = Literal["native", "vm", "remote"]


@dataclass(frozen=True)
class EngineInfo:
    location: EngineLocation = "native"
    rootless: bool = False
    # Its containers' users are shifted, as by Docker's userns-remap.
    remapped: bool = False
    # Whether it is Docker's snap, which AppArmor confines.
    snap: bool = False
    # Of the machine that it runs on, or 0 if it does not say.
    memory_mb: int = 0


def pin_engine(client: EngineCli, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead to the same engine from any shell, whatever becomes the default later."""
    dialect = client.flavor
    variables = {name: env[name] for name in dialect.variables if env.get(name)}
    if _parse_address(variables.get(dialect.variables[0], "")).password:
        raise UsageError(f"{dialect.variables[0]} holds a password.", "Reach the engine with an SSH key instead.")
    if not variables.keys() & set(dialect.variables[:2]):
        current = EngineCli(dialect, variables)
        if name := _CONTEXT_READERS[dialect.program](current):
            variables[dialect.variables[1]] = name
    return variables


def read_info(client: EngineCli) -> EngineInfo:
    dialect = client.flavor
    if dialect is DOCKER and "podman" in client.try_run("--version").stdout.lower():
        raise _podman_alias_error()
    info = _query_json(client, "info", "--format={{json .}}")
    return _READERS[dialect.program](client, info)


def _read_docker(client: EngineCli, info: dict[str, Any]) -> EngineInfo:
    # Some releases exit with 0 when the daemon is down.
    if errors := info.get("ServerErrors"):
        raise client.explain_error("\n".join(errors))
    if "BuildahVersion" in info:
        raise _podman_alias_error()
    if info.get("OSType") != "linux":
        raise Failure(
            "Docker is set to run Windows containers.", "Choose “Switch to Linux containers” in Docker Desktop's menu."
        )
    _require_version(client, info.get("ServerVersion", ""))
    options = " ".join(info.get("SecurityOptions") or ())
    address = client.environment.get("DOCKER_HOST") or client.query(
        "context", "inspect", "--format={{.Endpoints.docker.Host}}"
    )
    desktop = "desktop" in info.get("OperatingSystem", "").lower()
    where = _detect_location(address.strip(), info.get("KernelVersion", ""), desktop=desktop)
    snap = str(info.get("DockerRootDir")).startswith("/var/snap/")
    return EngineInfo(
        where, "name=rootless" in options, "name=userns" in options, snap, (info.get("MemTotal") or 0) >> 20
    )


def _read_podman(client: EngineCli, info: dict[str, Any]) -> EngineInfo:
    host = info.get("host") or {}
    _require_version(client, (info.get("version") or {}).get("Version", ""))
    address = client.environment.get("CONTAINER_HOST", "")
    if not address and host.get("serviceIsRemote"):
        address = _find_connection(client).get("URI", "")
    where = _detect_location(address, host.get("kernel", ""), desktop=False)
    memory = (host.get("memTotal") or 0) + (host.get("swapTotal") or 0)
    return EngineInfo(where, bool((host.get("security") or {}).get("rootless")), memory_mb=memory >> 20)


def require_memory(client: EngineCli, agent_name: str, needed_mb: int) -> None:
    facts = read_info(client)
    if 0 < facts.memory_mb < needed_mb:
        machine = "virtual machine" if facts.location == "vm" else "machine"
        remedy = client.detect_product().memory_remedy if facts.location == "vm" else ""
        raise Failure(
            f"{agent_name} needs about {needed_mb} MB of memory, "
            f"and the {machine} of {client.flavor.title} has {facts.memory_mb} MB.",
            remedy or f"Give that {machine} more memory, or choose a lighter agent: see `portside agents list`.",
        )


def _detect_location(address: str, kernel: str, *, desktop: bool) -> EngineLocation:
    parts = _parse_address(address)
    if parts.hostname and not is_loopback(parts.hostname):
        return "remote"
    ours = sys.platform == "linux" and kernel == os.uname().release
    return "native" if ours and not desktop else "vm"


def _get_docker_context(client: EngineCli) -> str:
    return client.try_run("context", "inspect", "--format={{.Name}}").stdout.strip()


def _get_podman_connection(client: EngineCli) -> str:
    # On Linux, naming a connection would itself turn a local Podman into a remote one.
    return "" if sys.platform == "linux" else str(_find_connection(client).get("Name", ""))


def _find_connection(client: EngineCli) -> dict[str, Any]:
    name = client.environment.get("CONTAINER_CONNECTION")
    known = _query_json(client, "system", "connection", "list", "--format=json") or []
    return next((each for each in known if (each.get("Name") == name if name else each.get("Default"))), {})


def _query_json(client: EngineCli, *arguments: str) -> Any:
    text = client.query(*arguments)
    try:
        return json.loads(text)
    except ValueError:
        raise client.query_error(text) from None


def _parse_address(address: str) -> SplitResult:
    try:
        return urlsplit(address)
    except ValueError:
        raise UsageError("The engine's address is not a URL.", "Correct DOCKER_HOST or CONTAINER_HOST.") from None


def _require_version(client: EngineCli, version: str) -> None:
    dialect = client.flavor
    found = re.match(r"(\d+)\.(\d+)", version)
    if found and (int(found[1]), int(found[2])) < dialect.min_version:
        oldest = ".".join(map(str, dialect.min_version))
        raise Failure(f"{dialect.title} {found[0]} is too old.", f"Upgrade it to {oldest} or later.")


def _podman_alias_error() -> Failure:
    return Failure("`docker` leads to Podman here.", "Use `--engine podman`.")


_READERS = {DOCKER.program: _read_docker, PODMAN.program: _read_podman}
_CONTEXT_READERS = {DOCKER.program: _get_docker_context, PODMAN.program: _get_podman_connection}
