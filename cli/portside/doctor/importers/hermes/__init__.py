"""Hermes with no sandbox: a home with config.yaml and .env, and one more home for each profile."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from portside.doctor.importers.base import Candidate, Importer, Remark, Unusable
from portside.doctor.importers.hermes.channels import read_channels
from portside.doctor.importers.hermes.install import Install, table
from portside.doctor.importers.hermes.model import read_model
from portside.doctor.importers.hermes.overrides import Overrides
from portside.doctor.importers.hermes.readers import READERS
from portside.doctor.importers.hermes.state import State
from portside.doctor.importers.tool_keys import adopt, in_variables
from portside.errors import BadInput, Failure
from portside.files import read_text

_AGENT = "hermes"
# Many programs have files of these names, so each comes with what only Hermes's would hold.
_MAIN_FILES = {
    "config.yaml": re.compile(
        r"^(_config_version|platform_toolsets|custom_providers):|^model:\s[^\0]{0,400}?\b(default|provider):"
        r"|^platforms:\s[^\0]{0,40}?\b(telegram|slack|discord|weixin|matrix):",
        re.MULTILINE,
    ),
    ".env": re.compile(
        r"\b(HERMES_\w+|GATEWAY_ALLOW\w+|WEIXIN_TOKEN|(TELEGRAM|DISCORD)_(ALLOWED_USERS|HOME_CHANNEL))\s*="
    ),
}
_MARKS = ("gateway_state.json", "channel_directory.json", "platforms/pairing", "memories", "sessions/sessions.json")


def _has_main_file(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MAIN_FILES)


def _reads_like_its(file: Path) -> bool:
    try:
        return file.is_file() and bool(_MAIN_FILES[file.name].search(read_text(file)))
    except BadInput:
        return False


def _is_home(folder: Path) -> bool:
    if not _has_main_file(folder):
        return False
    if folder.parent.name == "profiles" and _is_home(folder.parent.parent):
        return True
    marked = folder.name in (".hermes", "hermes") or any((folder / mark).exists() for mark in _MARKS)
    return marked or any(_reads_like_its(folder / name) for name in _MAIN_FILES)


class Hermes(Importer):
    name = "Hermes"

    def usual_places(self, variables: Mapping[str, str]) -> list[Path]:
        home = Path(variables.get("HOME") or Path.home())
        named = variables.get("HERMES_HOME", "").strip()
        return [*([home / named[2:] if named.startswith("~/") else Path(named)] if named else []), home / ".hermes"]

    def locate(self, path: Path) -> Path | None:
        folder = (path.parent if path.name in _MAIN_FILES else path).absolute()
        return folder.resolve() if _is_home(folder) else None

    def read(self, source: Path, variables: Mapping[str, str]) -> Iterator[Candidate | Unusable]:
        profiles = [folder for folder in sorted(source.glob("profiles/*")) if _has_main_file(folder)]
        for folder in (source, *profiles):
            is_profile = folder.parent.name == "profiles"
            name = f"{_AGENT}-{folder.name}" if is_profile else _AGENT
            try:
                yield _candidate(Install(folder.resolve(), variables, is_profile=is_profile), name)
            except OSError as error:
                yield Unusable(name, Remark("failed", f"Cannot read {error.filename}: {error.strerror}."))
            except Failure as failure:
                yield Unusable(name, Remark("failed", failure.text))


def _candidate(install: Install, name: str) -> Candidate:
    import yaml

    found = read_channels(install)
    model, model_key = read_model(install)
    platforms = [each.key for each in found if each.channel.id in READERS]
    overrides = Overrides(install, platforms)
    state = State(install, platforms, overrides.learned)
    tools = adopt(in_variables(install.dotenv), model)
    secrets = (*(secret for each in found for secret in each.secrets), *filter(None, [model_key]), *tools.secrets)
    _report_unused(install, secrets)
    return Candidate(
        key=_AGENT,
        name=name,
        agent=_AGENT,
        channels=tuple(each.channel for each in found),
        model=model,
        tool_keys=tools.keys,
        secrets=secrets,
        overrides=yaml.safe_dump(overrides.settings, sort_keys=False, allow_unicode=True) if overrides.settings else "",
        pack_home=state.pack,
        brings=state.brings,
        remarks=tuple(replace(remark, text=install.masked(remark.text)) for remark in install.remarks),
        source=install.path,
    )


def _report_unused(install: Install, bound: tuple[str, ...]) -> None:
    def skip(what: str, names: list[str]) -> None:
        if names:
            install.remark(Remark("skipped", f"{what}: {', '.join(names)}."))

    unbound = {name: value for name, value in install.dotenv.items() if value and value.strip() not in bound}
    keys = [name for name, value in unbound.items() if install.holds_secret(value)]
    # A key file is bound in another spelling.
    keys = [name for name in keys if not (name in install.used and unbound[name].startswith("{"))]
    pools = table(install.auth.get("credential_pool")).items()
    signed_in = {*table(install.auth.get("providers"))} | {
        provider
        for provider, pool in pools
        for entry in (pool if isinstance(pool, list) else [])
        if table(entry).get("access_token") not in ("", None, *bound)
    }
    stored = [f"{provider} in auth.json" for provider in sorted(signed_in)]
    skip("Keys left out, which `portside secrets add` can bind", [*keys, *stored])
    told = {*keys, *install.used}
    skip("Variables left out", [name for name in unbound if name not in told])
    if any(table(manager).get("enabled") for manager in table(install.config.get("secrets")).values()):
        install.warn("Its password manager is not run. Export the secrets that it holds, or give them when asked.")


IMPORTER = Hermes()
