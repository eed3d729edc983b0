"""Reads one registry row's channels from its plan, then from its older flat fields, then from its session."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from portside import channels
from portside.flows.core.inputs import list_token_formats
from portside.legacy.importers.base import NAME_SLOT, ImportNote
from portside.legacy.importers.nemoclaw.values import to_id, to_ids, to_text
from portside.parsing.documents import ParseLimitError
from portside.parsing.json_fields import get_dict, get_list
from portside.parsing.tokens import looks_secret
from portside.parsing.values import split_ids
from portside.plan.types import ChannelSetting, CredentialBinding, PlannedChannel

# As in schemas/plan.json.
_MAX_CHANNELS = 256
_CHANNEL_ID = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,127}")
_HASH = re.compile(r"[0-9a-f]{64}")
_SECRET_NAME = re.compile(r"token|secret|password|key$", re.IGNORECASE)
_AUTH_MODES = ("none", "token-paste", "host-qr", "in-sandbox-qr")
_TELEGRAM_ID_VARIABLES = ("TELEGRAM_ALLOWED_IDS", "TELEGRAM_AUTHORIZED_CHAT_IDS", "TELEGRAM_CHAT_ID")
_ALIASES = {
    "DISCORD_SERVER_IDS": "DISCORD_SERVER_ID",
    "DISCORD_ALLOWED_IDS": "DISCORD_USER_ID",
    "TEAMS_CLIENT_ID": "MSTEAMS_APP_ID",
    "TEAMS_TENANT_ID": "MSTEAMS_TENANT_ID",
    "TEAMS_PORT": "MSTEAMS_PORT",
    "MSTEAMS_ALLOWED_USERS": "TEAMS_ALLOWED_USERS",
}


@dataclass
class _ChannelDraft:
    id: str
    disabled: bool
    auth_mode: str = ""
    settings: dict[str, ChannelSetting] = field(default_factory=dict)
    hashes: dict[str, str | None] = field(default_factory=dict)

    def list_variables(self, *, secret: bool) -> dict[str, str]:
        """Return the variables by input id. A channel that Portside does not know has none."""
        manifest = channels.load_manifests().get(self.id)
        return {item.id: item.variable for item in manifest.inputs if item.secret == secret} if manifest else {}

    def owns(self, variable: str) -> bool:
        return bool(_VARIABLE.fullmatch(variable)) and variable.startswith(re.sub(r"\W", "_", self.id).upper() + "_")

    def to_channel(self) -> PlannedChannel:
        manifest = channels.load_manifests().get(self.id)
        guessed = "token-paste" if self.hashes else "none"
        return PlannedChannel(
            self.id,
            manifest.auth_mode if manifest else self.auth_mode if self.auth_mode in _AUTH_MODES else guessed,
            disabled=self.disabled,
            settings=tuple(self.settings[key] for key in sorted(self.settings)),
            bindings=tuple(CredentialBinding(key, self.hashes[key], available=False) for key in sorted(self.hashes)),
        )


class MessagingReader:
    def __init__(self, row: Mapping[str, Any], plan: Any, session: Mapping[str, Any]) -> None:
        self.notes: list[ImportNote] = []
        self._drafts: dict[str, _ChannelDraft] = {}
        self._row = row
        channel_lists = (get_list(get_dict(plan).get("channels")), to_ids(row.get("messagingChannels")))
        if max(map(len, channel_lists)) > _MAX_CHANNELS:
            raise ParseLimitError(f"{_MAX_CHANNELS} channels")
        self._config = _normalize_config(get_dict(row.get("messagingChannelConfig")))
        self._read_flat(self._read_plan(plan))
        for draft in self._drafts.values():
            self._fill_hashes(draft)
        self._fill_from_session(session)
        self.channels = tuple(self._drafts[key].to_channel() for key in sorted(self._drafts))

    def _warn(self, channel_id: str | None, message: str) -> None:
        self.notes.append(ImportNote("warning", message, channel_id))

    def _check_id(self, channel_id: str) -> bool:
        usable = bool(_CHANNEL_ID.fullmatch(channel_id))
        if not usable:
            self.notes.append(ImportNote("failed", "A channel has no usable id. Add it with `portside channels add`."))
        return usable

    def _read_plan(self, plan: Any) -> set[str]:
        """Read the plan, and return the ids of all its channels, including the skipped ones."""
        if plan is None:
            return set()
        if not isinstance(get_dict(plan).get("channels"), list):
            self.notes.append(ImportNote("failed", "The plan lists no channels, so only the older fields are read."))
            return set()
        if to_text(plan.get("schemaVersion")) != "1":
            self._warn(None, f"The plan is of an unknown version. Check the result with `portside plan {NAME_SLOT}`.")
        listed: set[str] = set()
        stopped = to_ids(plan.get("disabledChannels"))
        for entry in map(get_dict, plan["channels"]):
            channel_id = to_id(entry.get("channelId"))
            if channel_id in listed:
                self._warn(channel_id, "The plan lists the channel twice. The first entry is used.")
            elif self._check_id(channel_id):
                listed.add(channel_id)
                self._read_entry(channel_id, entry, channel_id in stopped)
        for binding in map(get_dict, get_list(plan.get("credentialBindings"))):
            draft = self._drafts.get(to_id(binding.get("channelId")))
            if draft and _VARIABLE.fullmatch(variable := to_text(binding.get("providerEnvKey"))):
                self._set_default_hash(draft, variable, binding.get("credentialHash"))
        return listed

    def _read_entry(self, channel_id: str, entry: Mapping[str, Any], listed_stopped: bool) -> None:
        if entry.get("pendingRemoval") is True or entry.get("configured") is False:
            why = "it was removed" if entry.get("pendingRemoval") is True else "its setup never finished"
            self.notes.append(ImportNote("skipped", why, channel_id))
            return
        flag = entry.get("disabled")
        if isinstance(flag, bool) and flag != listed_stopped:
            state = _describe_state(channel_id, stopped=True)
            self._warn(channel_id, f"The plan has the channel both stopped and running. {state}")
        draft = _ChannelDraft(channel_id, flag is True or listed_stopped, to_text(entry.get("authMode")))
        self._drafts[channel_id] = draft
        for item in map(get_dict, get_list(entry.get("inputs"))):
            input_id, variable = to_text(item.get("inputId"))[:128], to_text(item.get("sourceEnv"))
            if input_id and item.get("kind") != "secret" and input_id not in draft.list_variables(secret=True):
                fallback = variable if _VARIABLE.fullmatch(variable) else ""
                variable = draft.list_variables(secret=False).get(input_id) or fallback
                self._set_default(draft, input_id, variable, item.get("value"))

    def _read_flat(self, listed: set[str]) -> None:
        stopped, policies = to_ids(self._row.get("disabledChannels")), self._row.get("policies")
        if not isinstance(self._row.get("messagingChannels"), list | str | None):
            self.notes.append(ImportNote("failed", "The row's messagingChannels is not a list, so it is not read."))
            return
        for channel_id in filter(self._check_id, to_ids(self._row.get("messagingChannels"))):
            if draft := self._drafts.get(channel_id):
                if draft.disabled != (channel_id in stopped):
                    state = _describe_state(channel_id, stopped=draft.disabled)
                    self._warn(channel_id, f"The plan and the older fields disagree on whether it is stopped. {state}")
                for variable in self._fill_from_flat(draft):
                    drop = f"portside channels set {NAME_SLOT} {channel_id} {variable}="
                    self._warn(channel_id, f"Only the older fields have {variable}. It is kept; `{drop}` drops it.")
            elif channel_id not in listed:
                draft = self._drafts[channel_id] = _ChannelDraft(channel_id, channel_id in stopped)
                self._fill_from_flat(draft)
                if not draft.disabled and isinstance(policies, list) and channel_id not in to_ids(policies):
                    draft.disabled = True
                    state = _describe_state(channel_id, stopped=True)
                    self._warn(channel_id, f"The channel's network preset is gone, so it was probably removed. {state}")

    def _fill_from_flat(self, draft: _ChannelDraft) -> list[str]:
        """Fill missing settings from the flat fields, and return the variables that were added."""
        known = draft.list_variables(secret=False)
        had = {setting.variable for setting in draft.settings.values()}
        variables = known or {variable: variable for variable in self._config if draft.owns(variable)}
        for variable in self._config:
            if known and draft.owns(variable) and variable not in known.values():
                self._warn(draft.id, f"Portside has no setting {variable}, so it is left out.")
        return [
            variable
            for input_id, variable in variables.items()
            if variable not in had and self._set_default(draft, input_id, variable, self._config.get(variable))
        ]

    def _set_default(self, draft: _ChannelDraft, input_id: str, variable: str, raw: Any) -> bool:
        """Set a setting that has no value yet. Return True if it was set."""
        value = to_text(raw)
        if not value or input_id in draft.settings:
            return False
        unknown = input_id not in draft.list_variables(secret=False)
        # A plan is shown and stored unencrypted.
        if looks_secret(value.strip(), list_token_formats()) or (unknown and _SECRET_NAME.search(input_id)):
            self._warn(draft.id, f"{variable or input_id} seems to hold a secret, so it is left out.")
            return False
        draft.settings[input_id] = ChannelSetting(input_id, variable, value)
        return True

    def _set_default_hash(self, draft: _ChannelDraft, variable: str, raw: Any) -> None:
        digest = draft.hashes.get(variable) or to_id(raw)
        if digest and not _HASH.fullmatch(digest):
            self._warn(draft.id, "A token's hash is malformed, so it is left out.")
            digest = ""
        draft.hashes[variable] = digest or None

    def _fill_hashes(self, draft: _ChannelDraft) -> None:
        flat = get_dict(self._row.get("providerCredentialHashes"))
        is_known = draft.id in channels.load_manifests()
        variables = draft.list_variables(secret=True).values() if is_known else filter(draft.owns, flat)
        for variable in dict.fromkeys((*draft.hashes, *variables)):
            self._set_default_hash(draft, variable, flat.get(variable))

    def _fill_from_session(self, session: Mapping[str, Any]) -> None:
        if telegram := self._drafts.get("telegram"):
            mention = get_dict(session.get("telegramConfig")).get("requireMention")
            self._set_default(telegram, "requireMention", "TELEGRAM_REQUIRE_MENTION", mention)
        if wechat := self._drafts.get("wechat"):
            account, saved = get_dict(session.get("wechatConfig")), wechat.to_channel().values
            gaps = [key for key in ("accountId", "baseUrl", "userId") if key not in saved and to_text(account.get(key))]
            user = to_text(account.get("userId")).strip()
            if gaps and user and user not in split_ids(saved.get("allowedIds", "")):
                pairs = " ".join(f"{wechat.list_variables(secret=False)[key]}={to_text(account[key])}" for key in gaps)
                remedy = f"If it belongs to this sandbox, run: portside channels set {NAME_SLOT} wechat {pairs}"
                problem = "The session's WeChat account may be another sandbox's, so it is left out."
                self._warn(wechat.id, f"{problem} {remedy}")
                return
            for key in gaps:
                self._set_default(wechat, key, wechat.list_variables(secret=False)[key], account[key])


def _describe_state(channel_id: str, *, stopped: bool) -> str:
    state, other = ("stopped", "start") if stopped else ("running", "stop")
    return f"It is imported {state}; `portside channels {other} {NAME_SLOT} {channel_id}` changes that."


def _normalize_config(stored: Mapping[str, Any]) -> dict[str, str]:
    """Return the flat settings with each alias replaced by its canonical variable."""
    config = {key: value for key, raw in stored.items() if (value := to_text(raw))}
    if any(alias in config for alias in _TELEGRAM_ID_VARIABLES[1:]):
        ids = split_ids(",".join(config.pop(key, "") for key in _TELEGRAM_ID_VARIABLES))
        config[_TELEGRAM_ID_VARIABLES[0]] = ",".join(ids)
    for alias, canonical in _ALIASES.items():
        if alias in config:
            config.setdefault(canonical, config.pop(alias))
    return config
