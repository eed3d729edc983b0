"""Locates Portside's state, cache and data folders."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def state_home() -> Path:
    if chosen := os.environ.get("PORTSIDE_HOME"):
        return Path(chosen).expanduser().resolve()
    return get_default_state_home()


def get_default_state_home() -> Path:
    # This matches platformdirs, whose import would take a third of the time that Tab completion adds to start-up.
    if sys.platform == "linux" and "XDG_DATA_HOME" not in os.environ:
        return Path("~/.local/share/portside").expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("portside").resolve()


def cache_home() -> Path:
    if chosen := os.environ.get("PORTSIDE_CACHE"):
        return Path(chosen).expanduser().resolve()
    return get_default_cache_home()


def get_default_cache_home() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("portside").resolve()


def get_config_home() -> Path:
    """Return the folder in which other programs keep the user's settings."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def get_data_dir(folder: str) -> Path:
    """Return the `schemas` or `migrations` folder, inside an installed package, or at the root of a checkout."""
    inside = _PACKAGE / folder
    return inside if inside.is_dir() else _PACKAGE.parent.parent / folder
