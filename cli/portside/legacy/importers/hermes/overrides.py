"""Converts the remaining settings to overrides, without secrets, host paths or settings that Portside manages."""

import re
from collections.abc import Collection
from copy import deepcopy
from typing import Any

from portside.agents.hermes import config
from portside.legacy.importers.hermes.install import HermesInstall, is_secret_key, to_env_text
from portside.legacy.importers.hermes.platform import UNSUPPORTED_PLATFORMS
from portside.legacy.importers.hermes.readers import READERS
from portside.parsing.json_fields import get_dict

# Hermes updates these as it runs, so they go in the agent's own config and not in the overrides.
_AGENT_OWNED_KEYS = ("onboarding", "command_allowlist")
_MIN_CONTEXT = 64_000
_PLATFORM = r"((gateway\.)?platforms\.)?({})".format("|".join(reader.key for reader in READERS.values()))
# The plan or the sandbox's record holds these settings, or they do not apply in a sandbox.
_MANAGED_KEYS = re.compile(
    r"_config_version|require_mention|providers|custom_providers|credential_pool_strategies|model_catalog|updates"
    r"|secrets"
    r"|model\.(?!max_tokens$|context_length$|supports_vision$).*|security\.(tirith_.*|allow_lazy_installs)"
    r"|terminal\.(backend|cwd|(docker|container|ssh|modal|daytona|singularity)_.*)"
    r"|(gateway\.)?(unauthorized_dm_behavior|api_server)|(telegram|discord)\.(extra\.)?require_mention"
    r"|(gateway\.)?platforms\.(telegram|discord)\.(extra\.)?require_mention"
    rf"|{_PLATFORM}\.(extra\.)?(home_channel|homeserver|client_(id|secret)|tenant_id|port|project_id|subscription_name"
    r"|service_account_json|http_events_(url|audience)|e2ee_mode|encryption|password)"
    r"|((gateway\.)?platforms\.)?weixin\.(extra\.)?base_url"
)
# Hermes writes these defaults into its config. They need libraries that a sandbox lacks, and would hide the provider's.
_LOCAL_VOICE = (("stt.provider", "local"), ("tts.provider", "edge"))
_UNSUPPORTED = re.compile(
    rf"fallback_(providers|model)|(gateway\.)?({'|'.join(config.PROFILE_KEYS)})"
    rf"|{_PLATFORM}\.(extra\.)?(base_url|base_file_url|proxy_url|fallback_ips)"
)
# These entries are kept whole or left out whole, since they fail with a part missing.
_ATOMIC_ENTRIES = re.compile(r"(mcp_servers|quick_commands|hooks)\.[^.]+")
_MODEL_SECTIONS = re.compile(r"auxiliary\.[^.]+|delegation")
_MAIN_PROVIDER = ("", "auto", "main")
_ROUTE_KEYS = ("provider", "model", "base_url", "api_key", "api_mode")
_HOST_PATH = re.compile(r"(file://)?(~|/[\w.-]+)/|[A-Za-z]:[\\/]|\w+://(localhost|127\.[\d.]+|\[::1\])([:/]|$)")
_PATH_NAME = re.compile(r".*(path|dir|file|cwd|args)s?")
# Variables that mean the same as a key in their platform's block.
_ENV_BACKED_KEYS = {
    "telegram": "free_response_chats free_response_topics allowed_topics ignored_threads reactions reply_to_mode",
    "discord": "free_response_channels ignored_channels no_thread_channels auto_thread reactions reply_to_mode",
    "slack": "require_mention strict_mention free_response_channels reactions",
    "matrix": "require_mention free_response_rooms ignore_user_patterns auto_thread dm_mention_threads session_scope",
}
_REASON_SECRET = "Portside cannot bind their keys yet"
_REASON_HOST = "they name a path or a server on the host"
_REASON_UNSUPPORTED = "Portside does not support them"


class HermesOverrides:
    def __init__(self, install: HermesInstall, platforms: Collection[str]) -> None:
        self._install, self._platforms = install, platforms
        self._absent = {*UNSUPPORTED_PLATFORMS, *(reader.key for reader in READERS.values())} - set(platforms)
        self._skipped: dict[str, list[str]] = {}
        self.settings = self._filter(self._merge_variables(), "") or {}
        self.agent_owned = {key: self.settings.pop(key) for key in _AGENT_OWNED_KEYS if key in self.settings}
        for reason, names in self._skipped.items():
            install.skip(f"Settings left out, since {reason}: {', '.join(names)}.")

    def _merge_variables(self) -> dict[str, Any]:
        settings = {key: value for key, value in self._install.config.items() if isinstance(key, str)}
        model = settings["model"] = dict(get_dict(settings, "model"))
        length = to_env_text(model.get("context_length"))
        if re.fullmatch(r"[0-9]{1,12}", length) and int(length) >= _MIN_CONTEXT:
            model["context_length"] = int(length)
        elif model.pop("context_length", None):
            self._skip("model.context_length", _REASON_UNSUPPORTED)
        for key in self._platforms:
            for name in _ENV_BACKED_KEYS.get(key, "").split():
                if (variable := f"{key}_{name}".upper()) in self._install.dotenv:
                    # A top-level block hides parts of the block under `platforms`, so it starts as a copy of that.
                    # The copy is deep: a shared list would be written as a YAML alias, which overrides may not hold.
                    block = get_dict(settings, key) or deepcopy(get_dict(settings, "platforms", key))
                    settings[key] = block | {name: self._install.get_variable(variable)}
        return settings

    def _skip(self, path: str, reason: str) -> None:
        self._skipped.setdefault(reason, []).append(path)

    def _filter(self, value: Any, path: str) -> Any:
        """Return the part to keep, or None. An empty value is dropped, since it would hide Portside's default."""
        if value in (None, "", {}) or self._is_managed(path) or (path, value) in _LOCAL_VOICE:
            return None
        if _UNSUPPORTED.fullmatch(path):
            if value:
                self._skip(path, _REASON_UNSUPPORTED)
            return None
        if not isinstance(value, dict) or _ATOMIC_ENTRIES.fullmatch(path):
            if reason := self._find_skip_reason(value, path.rpartition(".")[2]):
                self._skip(path, reason)
            return None if reason else value
        is_model_section = _MODEL_SECTIONS.fullmatch(path)
        if is_model_section and (to_env_text(value.get("provider")) not in _MAIN_PROVIDER or value.get("base_url")):
            self._skip(f"{path}.provider", _REASON_SECRET)
            value = {key: item for key, item in value.items() if key not in _ROUTE_KEYS}
        kept = {
            key: self._filter(item, f"{path}.{key}".removeprefix("."))
            for key, item in value.items()
            if not self._install.contains_secret(str(key))
        }
        return {key: item for key, item in kept.items() if item is not None} or None

    def _is_managed(self, path: str) -> bool:
        if listed := re.fullmatch(r"(?:gateway\.)?platforms\.([^.]+)", path):
            return listed[1] not in self._platforms
        access = re.match(rf"{_PLATFORM}\.", path) and config.ACCESS_KEY.fullmatch(path.rpartition(".")[2])
        managed = access or _MANAGED_KEYS.fullmatch(path)
        return bool(managed) or path in self._absent or path.startswith(config.list_owned_prefixes())

    def _find_skip_reason(self, value: Any, name: str) -> str:
        if isinstance(value, dict):
            reasons = (self._find_skip_reason([key, item], str(key)) for key, item in value.items())
            return next(filter(None, reasons), "")
        if isinstance(value, list):
            return next(filter(None, (self._find_skip_reason(item, name) for item in value)), "")
        if not isinstance(value, str) or not value or value == name:
            return ""
        if is_secret_key(name) or self._install.contains_secret(value):
            return _REASON_SECRET
        folders = (f"{self._install.user_home}/", f"{self._install.path}/")
        is_path = _HOST_PATH.match(value) or (_PATH_NAME.fullmatch(name) and re.fullmatch(r"~|/\S*/\S*|/\w+", value))
        return _REASON_HOST if is_path or any(len(folder) > 2 and folder in value for folder in folders) else ""
