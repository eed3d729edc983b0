"""Hermes with no sandbox: a home with config.yaml and .env, and one more home for each profile."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from portside.errors import Failure, UsageError
from portside.files import read_text
from portside.legacy.importers.base import ImportCandidate, Importer, ImportNote, UnusableItem, redact_notes
from portside.legacy.importers.hermes.channels import read_channels
from portside.legacy.importers.hermes.install import HermesInstall
from portside.legacy.importers.hermes.model import read_model
from portside.legacy.importers.hermes.overrides import HermesOverrides
from portside.legacy.importers.hermes.readers import READERS
from portside.legacy.importers.hermes.state import HermesHome
from portside.legacy.importers.reading import expand_home, get_home
from portside.legacy.importers.tool_keys import find_env_keys, import_keys
from portside.parsing.json_fields import get_dict

_AGENT = "hermes"
# Many programs have files with these names, so each name has a pattern that only a Hermes file matches.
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
_MARKERS = ("gateway_state.json", "channel_directory.json", "platforms/pairing", "memories", "sessions/sessions.json")


def _has_main_file(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MAIN_FILES)


def _is_hermes_file(file: Path) -> bool:
    try:
        return file.is_file() and bool(_MAIN_FILES[file.name].search(read_text(file)))
    except UsageError:
        return False


def _is_home(folder: Path) -> bool:
    if not _has_main_file(folder):
        return False
    if folder.parent.name == "profiles" and _is_home(folder.parent.parent):
        return True
    marked = folder.name in (".hermes", "hermes") or any((folder / marker).exists() for marker in _MARKERS)
    return marked or any(_is_hermes_file(folder / name) for name in _MAIN_FILES)


class HermesImporter(Importer):
    name = "Hermes"

    def list_default_paths(self, env: Mapping[str, str]) -> list[Path]:
        home, custom = get_home(env), env.get("HERMES_HOME", "").strip()
        return [*([expand_home(custom, home)] if custom else []), home / ".hermes"]

    def locate(self, path: Path) -> Path | None:
        folder = (path.parent if path.name in _MAIN_FILES else path).absolute()
        return folder.resolve() if _is_home(folder) else None

    def read(self, source: Path, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        profiles = [folder for folder in sorted(source.glob("profiles/*")) if _has_main_file(folder)]
        for folder in (source, *profiles):
            is_profile = folder.parent.name == "profiles"
            name = f"{_AGENT}-{folder.name}" if is_profile else _AGENT
            try:
                yield _build_candidate(HermesInstall(folder.resolve(), env, is_profile=is_profile), name)
            except OSError as error:
                yield UnusableItem(name, ImportNote("failed", f"Cannot read {error.filename}: {error.strerror}."))
            except Failure as failure:
                yield UnusableItem(name, ImportNote("failed", failure.text))


def _build_candidate(install: HermesInstall, name: str) -> ImportCandidate:
    import yaml

    found = read_channels(install)
    model, model_key = read_model(install)
    platforms = [item.key for item in found if item.channel.id in READERS]
    overrides = HermesOverrides(install, platforms)
    state = HermesHome(install, platforms, overrides.agent_owned)
    tools = import_keys(find_env_keys(install.dotenv), model)
    secrets = (*(secret for item in found for secret in item.secrets), *filter(None, [model_key]), *tools.secrets)
    _report_unused(install, secrets)
    return ImportCandidate(
        key=_AGENT,
        name=name,
        agent=_AGENT,
        channels=tuple(item.channel for item in found),
        model=model,
        tool_keys=tools.keys,
        secrets=secrets,
        overrides=yaml.safe_dump(overrides.settings, sort_keys=False, allow_unicode=True) if overrides.settings else "",
        pack_home=state.pack,
        home_summary=state.summary,
        notes=redact_notes(install.notes, install.secrets, "***"),
        source=install.path,
    )


def _report_unused(install: HermesInstall, bound: tuple[str, ...]) -> None:
    unbound = {name: value for name, value in install.dotenv.items() if value and value.strip() not in bound}
    keys = [name for name, value in unbound.items() if install.contains_secret(value)]
    # A key file is bound in its canonical form, so its text differs from the variable's.
    keys = [name for name in keys if not (name in install.used_variables and unbound[name].startswith("{"))]
    signed_in = {*get_dict(install.auth, "providers")}
    signed_in |= {name for name, entry in install.list_pooled() if entry.get("access_token") not in ("", None, *bound)}
    if left_out := [*keys, *(f"{provider} in auth.json" for provider in sorted(signed_in))]:
        install.skip(f"Keys left out, which `portside secrets add` can bind: {', '.join(left_out)}.")
    reported = {*keys, *install.used_variables}
    if unused := [name for name in unbound if name not in reported]:
        install.skip(f"Variables left out: {', '.join(unused)}.")
    if any(get_dict(manager).get("enabled") for manager in get_dict(install.config, "secrets").values()):
        install.warn("Portside does not run the password manager. Export its secrets, or give them when asked.")


IMPORTER = HermesImporter()
