"""Keeps Hermes from saying that it saved a setting which the next start would discard, or that it can update itself."""

import runpy
import sys
from pathlib import Path
from typing import Any

layers = runpy.run_path(str(Path(__file__).with_name("config_layers.py")))
GUEST_CONFIG, flatten, load_yaml = layers["GUEST_CONFIG"], layers["flatten"], layers["load_yaml"]
CONFIG_FILE = layers["STATE"] / "config.yaml"
_REPLIES = {
    "gateway.model.session_only_hint": f"This conversation only. For all: `portside model set {GUEST_CONFIG['name']}`",
    "gateway.update.not_git_repo": GUEST_CONFIG["update_reply"],
    "gateway.update.platform_not_messaging": GUEST_CONFIG["update_reply"],
}


def _find_refusal(keys: tuple[Any, ...], value: Any) -> str | None:
    setting, name = layers["join_keys"](keys), GUEST_CONFIG["name"]
    if layers["is_locked"](keys):
        commands = f"`portside model set {name}`, `portside channels set {name}` or `portside config edit {name}`"
        return f"Portside decides {setting}. Change it on the host, with {commands}."
    if layers["overlaps"](keys, flatten(load_yaml(layers["MANAGED"] / "config.yaml"))):
        return f"The sandbox's overrides set {setting}. Change it on the host, with `portside config edit {name}`."
    error: str | None = layers["find_type_error"](keys, value)
    return error


def _check_changes(path: Any, settings: dict[tuple[Any, ...], Any]) -> None:
    """Raise if a write changes a locked setting. A default or expanded variable that is written back is no change."""
    if Path(path) != CONFIG_FILE:
        return
    from hermes_cli.config import load_config

    stored, effective = flatten(load_yaml(CONFIG_FILE)), flatten(load_config())
    for keys, value in settings.items():
        changed = keys[0] != layers["NOTE"] and value not in (stored.get(keys), effective.get(keys))
        if changed and (refusal := _find_refusal(keys, value)):
            raise PermissionError(refusal)


def _check_before_writing(utils: Any) -> None:
    write, update = utils.atomic_yaml_write, utils.atomic_roundtrip_yaml_update

    def write_checked(path: Any, data: Any, **options: Any) -> Any:
        _check_changes(path, flatten(data))
        return write(path, data, **options)

    def update_checked(path: Any, key_path: str, value: Any) -> Any:
        _check_changes(path, flatten(value, tuple(key_path.split("."))))
        return update(path, key_path, value)

    utils.atomic_yaml_write, utils.atomic_roundtrip_yaml_update = write_checked, update_checked


def _patch_config(config: Any) -> None:
    set_value = config.set_config_value

    def set_checked(key: str, value: str, *args: Any, **kwargs: Any) -> Any:
        # Hermes takes a variable's name in either case.
        variable = key.upper() if key.upper().startswith(tuple(GUEST_CONFIG["owned_prefixes"])) else None
        is_home_channel = variable and "_HOME_" in variable
        if not is_home_channel and (refusal := _find_refusal((variable,) if variable else tuple(key.split(".")), None)):
            sys.exit(f"Not saved. {refusal}")
        try:
            return set_value(key, value, *args, **kwargs)
        except PermissionError as error:
            sys.exit(f"Not saved. {error}")

    config.set_config_value = set_checked
    config.format_docker_update_message = lambda: GUEST_CONFIG["update_reply"]
    # `hermes mcp add` would take Portside's settings out of config.yaml, where parts of Hermes look for them.
    config._strip_dotted_keys = lambda settings, _: (settings, set())


def _disable_model_saving(model_switch: Any) -> None:
    model_switch.resolve_persist_behavior = lambda *_, **__: False


def _replace_replies(i18n: Any) -> None:
    translate = i18n.t
    i18n.t = lambda key, *args, **kwargs: _REPLIES.get(key) or translate(key, *args, **kwargs)


PATCHES = {
    "utils": _check_before_writing,
    "hermes_cli.config": _patch_config,
    "hermes_cli.model_switch": _disable_model_saving,
    "agent.i18n": _replace_replies,
}
