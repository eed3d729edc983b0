"""OpenClaw as it runs with no sandbox: one state folder, which gives one sandbox."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from portside.errors import Failure
from portside.legacy.importers.base import ImportCandidate, Importer, ImportNote, UnusableItem
from portside.legacy.importers.openclaw.config import STATE_FOLDER, OpenClawConfig, get_section
from portside.legacy.importers.reading import check_secret_count, read_json5
from portside.parsing.documents import MAX_DEPTH

_FOLDERS = (".openclaw", ".clawdbot", ".moltbot", ".moldbot")
_CONFIGS = tuple(f"{folder[1:]}.json" for folder in _FOLDERS)


class OpenClawImporter(Importer):
    name = "OpenClaw"

    def list_default_paths(self, env: Mapping[str, str]) -> list[Path]:
        home = _find_home(env)
        named = [_get_env_path(env, "OPENCLAW_CONFIG_PATH") or _find_state_dir(env)]
        # An older folder that lies beside today's was left behind by OpenClaw's own move.
        usual = next((home / name for name in _FOLDERS if self.locate(home / name)), home / _FOLDERS[0])
        return list(dict.fromkeys([*named, usual, *sorted(home.glob(".openclaw-*/"))]))

    def locate(self, path: Path) -> Path | None:
        if path.is_dir():
            return next((path.resolve() / name for name in _CONFIGS if (path / name).exists()), None)
        # The file itself may be a link into somebody's dotfiles, while the state lies beside the link.
        found = path.is_file() and (path.name in _CONFIGS or _is_openclaw_config(path))
        return path.parent.resolve() / path.name if found else None

    def read(self, source: Path, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        named = _get_env_path(env, "OPENCLAW_CONFIG_PATH")
        apart = named is not None and self.locate(named) == source and not (source.parent / "agents").is_dir()
        state = _find_state_dir(env).resolve() if apart else source.parent
        usual = bool(STATE_FOLDER.fullmatch(state.name))
        name = state.name[1:] if usual else "openclaw"
        try:
            yield _build_candidate(name, OpenClawConfig(source, state, state.parent if usual else _find_home(env), env))
        except RecursionError:
            too_deep = f"With its includes, {source} is over the limit of {MAX_DEPTH} levels of nesting. Flatten it."
            yield UnusableItem(name, ImportNote("failed", too_deep))
        except Failure as failure:
            yield UnusableItem(name, ImportNote("failed", failure.text))


def _build_candidate(name: str, config: OpenClawConfig) -> ImportCandidate:
    # Plain `doctor` only looks for installs, and should not pay for these.
    from portside.legacy.importers.openclaw.channels import read_channels
    from portside.legacy.importers.openclaw.home import OpenClawHome
    from portside.legacy.importers.openclaw.layout import InstallLayout
    from portside.legacy.importers.openclaw.model import read_model
    from portside.legacy.importers.openclaw.overrides import OpenClawOverrides
    from portside.legacy.importers.openclaw.state_db import OpenClawState
    from portside.legacy.importers.openclaw.tool_keys import find_tool_keys
    from portside.legacy.importers.secret_scanner import MIN_SECRET_LENGTH
    from portside.legacy.importers.tool_keys import import_keys

    layout = InstallLayout(config)
    stored = OpenClawState(config, layout)
    hidden = {each for each in stored.collect_secrets() if len(each) >= MIN_SECRET_LENGTH}
    check_secret_count(hidden, config.state_dir)
    channels, model = read_channels(config, stored, hidden), read_model(config, stored)
    bound = (*channels.secrets, *filter(None, [model.key]))
    hidden |= {each for each in bound if len(each) >= MIN_SECRET_LENGTH}
    tools = import_keys(find_tool_keys(config, stored), model.choice)
    overrides = OpenClawOverrides(config, layout, model, channels.accounts, hidden, set(bound)).render(tools.locations)
    home = OpenClawHome(config, layout, model, channels.accounts, hidden)
    return ImportCandidate(
        key="openclaw",
        name=name,
        agent="openclaw",
        channels=tuple(channels.planned),
        model=model.choice,
        tool_keys=tools.keys,
        secrets=(*bound, *tools.secrets),
        overrides=overrides,
        pack_home=home.pack,
        home_summary=home.summarize(),
        notes=tuple(_redact_note(hidden, remark) for remark in (*config.notes, *home.list_notes())),
    )


def _redact_note(secrets: set[str], note: ImportNote) -> ImportNote:
    """A remark names settings and senders, and a token may have been pasted in the place of one."""
    text = note.text
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    return replace(note, text=text)


def _is_openclaw_config(path: Path) -> bool:
    try:
        document = get_section(read_json5(path)) if path.suffix in (".json", ".json5") else {}
    except Failure:
        return False
    return "$include" in document or any(get_section(document, key) for key in ("gateway", "channels", "agents"))


def _get_env_path(env: Mapping[str, str], name: str) -> Path | None:
    text = env.get(name, "").strip()
    if text == "~" or text.startswith("~/"):
        return Path(env.get("HOME") or Path.home(), text[2:])
    return Path(text) if text else None


def _find_home(env: Mapping[str, str]) -> Path:
    return _get_env_path(env, "OPENCLAW_HOME") or _get_env_path(env, "HOME") or Path.home()


def _find_state_dir(env: Mapping[str, str]) -> Path:
    profile = env.get("OPENCLAW_PROFILE", "").strip()
    folder = ".openclaw" if profile.lower() in ("", "default") else f".openclaw-{profile}"
    return _get_env_path(env, "OPENCLAW_STATE_DIR") or _find_home(env) / folder


IMPORTER = OpenClawImporter()
