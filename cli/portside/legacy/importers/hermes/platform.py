"""One platform's settings, which Hermes takes from its variables and from four blocks of its config."""

import re
from typing import Any

from portside.legacy.importers.hermes.install import HermesInstall, to_dict, to_env_text
from portside.parsing.values import ANYONE

# Hermes's platforms that Portside has no channel for, with the variable that switches each on.
UNSUPPORTED_PLATFORMS = {
    "bluebubbles": "BLUEBUBBLES_SERVER_URL",
    "dingtalk": "DINGTALK_CLIENT_ID",
    "email": "EMAIL_ADDRESS",
    "feishu": "FEISHU_APP_ID",
    "homeassistant": "HASS_TOKEN",
    "irc": "IRC_SERVER",
    "line": "LINE_CHANNEL_ACCESS_TOKEN",
    "mattermost": "MATTERMOST_TOKEN",
    "ntfy": "NTFY_TOPIC",
    "photon": "PHOTON_PROJECT_ID",
    "qqbot": "QQ_APP_ID",
    "signal": "SIGNAL_ACCOUNT",
    "simplex": "SIMPLEX_WS_URL",
    "sms": "TWILIO_ACCOUNT_SID",
    "wecom": "WECOM_BOT_ID",
    "whatsapp_cloud": "WHATSAPP_CLOUD_ACCESS_TOKEN",
    "yuanbao": "YUANBAO_APP_ID",
}


def is_truthy(value: str) -> bool:
    return value.lower() in ("true", "1", "yes", "on")


def split_list(value: str) -> list[str]:
    """Hermes splits a list at commas alone."""
    return list(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))


def intersect(admitted: list[str], allowed: list[str]) -> list[str]:
    """Those who pass two checks."""
    if ANYONE in allowed:
        return admitted
    return allowed if ANYONE in admitted else list(filter(set(allowed).__contains__, admitted))


def list_sections(install: HermesInstall) -> list[dict[Any, Any]]:
    """Those that list platforms, the weakest first."""
    holders = (install.legacy_config, to_dict(install.config.get("gateway")), install.config)
    return [to_dict(holder.get("platforms")) for holder in holders]


class HermesPlatform:
    def __init__(self, install: HermesInstall, key: str, channel_id: str, prefix: str = "") -> None:
        self.install = install
        self.key = key
        self.channel_id = channel_id
        self.prefix = prefix or f"{key.upper()}_"
        self.block: dict[Any, Any] = {}
        for section in (*list_sections(install), install.config):
            block = to_dict(section.get(key))
            self.block |= to_dict(block.get("extra")) | {name: block[name] for name in block if name != "extra"}

    @property
    def disabled(self) -> bool:
        return self.block.get("enabled") is not None and not is_truthy(self.get_config("enabled"))

    def list_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.install.dotenv.items() if name.startswith(self.prefix) and value}

    def get_variable(self, name: str) -> str:
        return self.install.get_variable(self.prefix + name.upper())

    def get_config(self, name: str) -> str:
        return to_env_text(self.block.get(name))

    def get_setting(self, name: str, config_key: str = "") -> str:
        """For most settings the variable wins."""
        return self.get_variable(name) or self.get_config(config_key or name)

    def warn(self, message: str) -> None:
        self.install.warn(message, self.channel_id)

    def read_approved(self) -> list[str]:
        """Those approved with `hermes pairing approve`. Pending requests admit nobody."""
        folders = (self.install.path / "platforms/pairing", self.install.path / "pairing")
        return [
            entry for folder in folders for entry in self.install.read_document(folder / f"{self.key}-approved.json")
        ]

    def is_open_to_all(self) -> bool:
        return _allows_all(self.get_variable("allow_all_users")) or self._is_gateway_open()

    def list_admitted(self, listed: list[str], id_pattern: str, *, other_lists: bool = False) -> list[str]:
        """Whom the gateway lets through. Its own allow-all counts only where no list is set."""
        everywhere = split_list(self.install.get_variable("GATEWAY_ALLOWED_USERS"))
        unlisted = not (listed or everywhere or other_lists)
        anyone = _allows_all(self.get_variable("allow_all_users")) or (self._is_gateway_open() and unlisted)
        # The gateway's list mixes the ids of every platform.
        ours = [entry for entry in everywhere if entry == ANYONE or re.fullmatch(id_pattern, entry)]
        return list(dict.fromkeys([*listed, *ours, *self.read_approved(), *([ANYONE] if anyone else [])]))

    def _is_gateway_open(self) -> bool:
        return _allows_all(self.install.get_variable("GATEWAY_ALLOW_ALL_USERS"))


def _allows_all(value: str) -> bool:
    """Here Hermes does not take `on`."""
    return value.lower() in ("true", "1", "yes")
