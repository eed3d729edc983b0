"""Hermes with no sandbox: a home with config.yaml and .env, and one more home for each profile."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from portside.errors import Failure, UsageError
from portside.files import read_text
from portside.legacy.importers.base import ImportCandidate, Importer, ImportNote, UnusableItem
from portside.legacy.importers.reading import expand_home, get_home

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
        # Imported late, since plain `doctor` only locates installs.
        from portside.legacy.importers.hermes.candidate import build_candidate
        from portside.legacy.importers.hermes.install import AGENT, HermesInstall

        profiles = [folder for folder in sorted(source.glob("profiles/*")) if _has_main_file(folder)]
        for folder in (source, *profiles):
            is_profile = folder.parent.name == "profiles"
            name = f"{AGENT}-{folder.name}" if is_profile else AGENT
            try:
                yield build_candidate(HermesInstall(folder.resolve(), env, is_profile=is_profile), name)
            except OSError as error:
                yield UnusableItem(name, ImportNote("failed", f"Cannot read {error.filename}: {error.strerror}."))
            except Failure as failure:
                yield UnusableItem(name, ImportNote("failed", failure.text))


IMPORTER = HermesImporter()
