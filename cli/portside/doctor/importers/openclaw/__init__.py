"""OpenClaw as it runs with no sandbox: one state folder, which gives one sandbox."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from portside.doctor.importers.base import Candidate, Importer, Remark, Unusable
from portside.doctor.importers.openclaw.config import STATE_FOLDER, Config, section
from portside.doctor.importers.reading import check_count, read_json5
from portside.errors import Failure
from portside.plan.documents import DEEPEST

_FOLDERS = (".openclaw", ".clawdbot", ".moltbot", ".moldbot")
_CONFIGS = tuple(f"{folder[1:]}.json" for folder in _FOLDERS)


class OpenClaw(Importer):
    name = "OpenClaw"

    def usual_places(self, variables: Mapping[str, str]) -> list[Path]:
        home = _home(variables)
        named = [_named(variables, "OPENCLAW_CONFIG_PATH") or _state(variables)]
        # An older folder that lies beside today's was left behind by OpenClaw's own move.
        usual = next((home / name for name in _FOLDERS if self.locate(home / name)), home / _FOLDERS[0])
        return list(dict.fromkeys([*named, usual, *sorted(home.glob(".openclaw-*/"))]))

    def locate(self, path: Path) -> Path | None:
        if path.is_dir():
            return next((path.resolve() / name for name in _CONFIGS if (path / name).exists()), None)
        # The file itself may be a link into somebody's dotfiles, while the state lies beside the link.
        found = path.is_file() and (path.name in _CONFIGS or _has_its_shape(path))
        return path.parent.resolve() / path.name if found else None

    def read(self, source: Path, variables: Mapping[str, str]) -> Iterator[Candidate | Unusable]:
        named = _named(variables, "OPENCLAW_CONFIG_PATH")
        apart = named is not None and self.locate(named) == source and not (source.parent / "agents").is_dir()
        state = _state(variables).resolve() if apart else source.parent
        usual = bool(STATE_FOLDER.fullmatch(state.name))
        name = state.name[1:] if usual else "openclaw"
        try:
            yield _candidate(name, Config(source, state, state.parent if usual else _home(variables), variables))
        except RecursionError:
            too_deep = f"With its includes, {source} is over the limit of {DEEPEST} levels of nesting. Flatten it."
            yield Unusable(name, Remark("failed", too_deep))
        except Failure as failure:
            yield Unusable(name, Remark("failed", failure.text))


def _candidate(name: str, config: Config) -> Candidate:
    # Plain `doctor` only looks for installs, and should not pay for these.
    from portside.doctor.importers.needles import SHORTEST_SECRET
    from portside.doctor.importers.openclaw.channels import read_channels
    from portside.doctor.importers.openclaw.home import Home
    from portside.doctor.importers.openclaw.layout import Layout
    from portside.doctor.importers.openclaw.model import read_model
    from portside.doctor.importers.openclaw.overrides import Overrides
    from portside.doctor.importers.openclaw.stored import Stored
    from portside.doctor.importers.openclaw.tool_keys import find_tool_keys
    from portside.doctor.importers.tool_keys import adopt

    layout = Layout(config)
    stored = Stored(config, layout)
    hidden = {each for each in stored.every_secret() if len(each) >= SHORTEST_SECRET}
    check_count(hidden, config.state)
    channels, model = read_channels(config, stored, hidden), read_model(config, stored)
    bound = (*channels.secrets, *filter(None, [model.key]))
    hidden |= {each for each in bound if len(each) >= SHORTEST_SECRET}
    tools = adopt(find_tool_keys(config, stored), model.choice)
    overrides = Overrides(config, layout, model, channels.accounts, hidden, set(bound)).text(tools.places)
    home = Home(config, layout, model, channels.accounts, hidden)
    return Candidate(
        key="openclaw",
        name=name,
        agent="openclaw",
        channels=tuple(channels.planned),
        model=model.choice,
        tool_keys=tools.keys,
        secrets=(*bound, *tools.secrets),
        overrides=overrides,
        pack_home=home.pack,
        brings=home.brings(),
        remarks=tuple(_without(hidden, remark) for remark in (*config.remarks, *home.remarks())),
    )


def _without(secrets: set[str], remark: Remark) -> Remark:
    """A remark names settings and senders, and a token may have been pasted in the place of one."""
    text = remark.text
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    return replace(remark, text=text)


def _has_its_shape(path: Path) -> bool:
    try:
        document = section(read_json5(path)) if path.suffix in (".json", ".json5") else {}
    except Failure:
        return False
    return "$include" in document or any(section(document, key) for key in ("gateway", "channels", "agents"))


def _named(variables: Mapping[str, str], name: str) -> Path | None:
    text = variables.get(name, "").strip()
    if text == "~" or text.startswith("~/"):
        return Path(variables.get("HOME") or Path.home(), text[2:])
    return Path(text) if text else None


def _home(variables: Mapping[str, str]) -> Path:
    return _named(variables, "OPENCLAW_HOME") or _named(variables, "HOME") or Path.home()


def _state(variables: Mapping[str, str]) -> Path:
    profile = variables.get("OPENCLAW_PROFILE", "").strip()
    folder = ".openclaw" if profile.lower() in ("", "default") else f".openclaw-{profile}"
    return _named(variables, "OPENCLAW_STATE_DIR") or _home(variables) / folder


IMPORTER = OpenClaw()
