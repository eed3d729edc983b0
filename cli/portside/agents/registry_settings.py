"""Reads the user's settings for npm and uv, which are the only part of their home that an install may read."""

import netrc
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

# A comment may follow a value. In quotes, or after a backslash, # and ; are part of the value.
_NPM_SETTING = re.compile(r"""(?m)^[ \t]*([^#;=\s]+)[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|((?:\\[#;]|[^#;\n])*))""")
_NPM_FILE_KEYS = ("cafile", "certfile", "keyfile")
_UV_PATHS = re.compile(r"(?i)index|url|find.links|constraint|override|mirror")


@dataclass(frozen=True)
class RegistrySettings:
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # The settings files, and the certificates and local packages that they name.
    paths: list[Path] = field(default_factory=list)
    # A .netrc with the registries' logins and no others.
    netrc_text: str = field(default="", repr=False)


def read_npm() -> RegistrySettings:
    variables = {name: value for name, value in os.environ.items() if name.lower().startswith("npm_config_")}
    options = {name.lower().removeprefix("npm_config_"): value for name, value in variables.items()}
    files = _filter_readable(options.get("userconfig", "~/.npmrc"), options.get("globalconfig", ""))
    settings = [*(pair for file in files for pair in read_npmrc(file).items()), *options.items()]
    named = [value.replace("${HOME}", "~") for key, value in settings if key.endswith(_NPM_FILE_KEYS)]
    return RegistrySettings(variables, files + _filter_readable(*named))


def read_npmrc(path: Path) -> dict[str, str]:
    found = _NPM_SETTING.findall(path.read_text("utf-8-sig", "replace"))
    return {key: double or single or re.sub(r"\\([#;])", r"\1", bare.strip()) for key, double, single, bare in found}


def read_uv() -> RegistrySettings:
    variables = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    folders = [os.environ.get("XDG_CONFIG_HOME") or "~/.config", "/etc"]
    folders += (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    files = _filter_readable(variables.get("UV_CONFIG_FILE", ""), *(f"{folder}/uv/uv.toml" for folder in folders))
    locations = [part for key, value in variables.items() if _UV_PATHS.search(key) for part in re.split("[ ,]", value)]
    for file in files:
        # uv says what is wrong with a file that it cannot read.
        with suppress(OSError, ValueError):
            locations += _find_locations(tomllib.loads(file.read_text()), "")
    local = (unquote(location.partition("file://")[2]) or location for location in locations)
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    stored_logins = variables.get("UV_CREDENTIALS_DIR") or f"{data}/uv/credentials"
    return RegistrySettings(variables, files + _filter_readable(stored_logins, *local), _build_netrc(locations))


def _find_locations(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _find_locations(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _find_locations(inner, key)
    elif isinstance(value, str) and _UV_PATHS.search(key):
        yield value


def _build_netrc(locations: list[str]) -> str:
    try:
        logins = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return ""
    hosts = set(re.findall(r"://(?:[^/\s]*@)?([^/:\s]+)", " ".join(locations)))
    return "".join(
        f"machine {host} login {_escape(logins[host][0])} password {_escape(logins[host][2])}\n"
        for host in sorted(hosts & logins.keys())
    )


def _escape(word: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _filter_readable(*names: str) -> list[Path]:
    paths = map(os.path.expanduser, names)
    return [Path(path) for path in paths if path.startswith("/") and os.access(path, os.R_OK)]
