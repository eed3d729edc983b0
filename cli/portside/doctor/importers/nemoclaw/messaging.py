"""The channels of one row, from its plan, its flat fields and its session, whichever of them it has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from portside import channels
from portside.doctor.importers.base import Remark
from portside.doctor.importers.nemoclaw.values import identifier, identifiers, mapping, sequence, text
from portside.flows.given import known_kinds
from portside.plan.documents import OverLimit
from portside.plan.tokens import looks_secret
from portside.plan.types import Binding, PlannedChannel, Setting
from portside.plan.values import split_ids

# As in schemas/plan.json.
_MOST_CHANNELS = 256
_CHANNEL_ID = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,127}")
_HASH = re.compile(r"[0-9a-f]{64}")
_SECRET_NAME = re.compile(r"token|secret|password|key$", re.IGNORECASE)
_AUTH_MODES = ("none", "token-paste", "host-qr", "in-sandbox-qr")
_MERGED = ("TELEGRAM_ALLOWED_IDS", "TELEGRAM_AUTHORIZED_CHAT_IDS", "TELEGRAM_CHAT_ID")
_ALIASES = {
    "DISCORD_SERVER_IDS": "DISCORD_SERVER_ID",
    "DISCORD_ALLOWED_IDS": "DISCORD_USER_ID",
    "TEAMS_CLIENT_ID": "MSTEAMS_APP_ID",
    "TEAMS_TENANT_ID": "MSTEAMS_TENANT_ID",
    "TEAMS_PORT": "MSTEAMS_PORT",
    "MSTEAMS_ALLOWED_USERS": "TEAMS_ALLOWED_USERS",
}


@dataclass
class _Draft:
    id: str
    disabled: bool
    auth_mode: str = ""
    settings: dict[str, Setting] = field(default_factory=dict)
    hashes: dict[str, str | None] = field(default_factory=dict)

    def variables(self, *, secret: bool) -> dict[str, str]:
        """By input id. Empty for a channel that Portside does not know."""
        manifest = channels.manifests().get(self.id)
        return {item.id: item.variable for item in manifest.inputs if item.secret == secret} if manifest else {}

    def owns(self, variable: str) -> bool:
        return bool(_VARIABLE.fullmatch(variable)) and variable.startswith(re.sub(r"\W", "_", self.id).upper() + "_")

    def planned(self) -> PlannedChannel:
        manifest = channels.manifests().get(self.id)
        guessed = "token-paste" if self.hashes else "none"
        return PlannedChannel(
            self.id,
            manifest.auth_mode if manifest else self.auth_mode if self.auth_mode in _AUTH_MODES else guessed,
            disabled=self.disabled,
            settings=tuple(self.settings[key] for key in sorted(self.settings)),
            bindings=tuple(Binding(key, self.hashes[key], available=False) for key in sorted(self.hashes)),
        )


class Messaging:
    def __init__(self, row: Mapping[str, Any], plan: Any, session: Mapping[str, Any]) -> None:
        self.remarks: list[Remark] = []
        self._drafts: dict[str, _Draft] = {}
        self._row = row
        if (
            max(len(sequence(mapping(plan).get("channels"))), len(identifiers(row.get("messagingChannels"))))
            > _MOST_CHANNELS
        ):
            raise OverLimit(f"{_MOST_CHANNELS} channels")
        self._config = _flat_config(mapping(row.get("messagingChannelConfig")))
        self._read_flat(self._read_plan(plan))
        for draft in self._drafts.values():
            self._fill_hashes(draft)
        self._fill_from_session(session)
        self.channels = tuple(self._drafts[key].planned() for key in sorted(self._drafts))

    def _warn(self, channel_id: str | None, message: str) -> None:
        self.remarks.append(Remark("warning", message, channel_id))

    def _usable(self, channel_id: str) -> bool:
        usable = bool(_CHANNEL_ID.fullmatch(channel_id))
        if not usable:
            self.remarks.append(Remark("failed", "A channel has no usable id. Add it with `portside channels add`."))
        return usable

    def _read_plan(self, plan: Any) -> set[str]:
        """Return the channels that it lists, kept or not."""
        if plan is None:
            return set()
        if not isinstance(mapping(plan).get("channels"), list):
            self.remarks.append(Remark("failed", "Its plan lists no channels, so only the older fields are read."))
            return set()
        if text(plan.get("schemaVersion")) != "1":
            self._warn(None, "Its plan is of an unknown version. Check the result with `portside plan NAME`.")
        listed: set[str] = set()
        stopped = identifiers(plan.get("disabledChannels"))
        for entry in map(mapping, plan["channels"]):
            channel_id = identifier(entry.get("channelId"))
            if channel_id in listed:
                self._warn(channel_id, "The plan lists it twice, and the first entry is taken.")
            elif self._usable(channel_id):
                listed.add(channel_id)
                self._read_entry(channel_id, entry, channel_id in stopped)
        for binding in map(mapping, sequence(plan.get("credentialBindings"))):
            draft, variable = (
                self._drafts.get(identifier(binding.get("channelId"))),
                text(binding.get("providerEnvKey")),
            )
            if draft and _VARIABLE.fullmatch(variable):
                draft.hashes[variable] = draft.hashes.get(variable) or self._hash(draft, binding.get("credentialHash"))
        return listed

    def _read_entry(self, channel_id: str, entry: Mapping[str, Any], listed_stopped: bool) -> None:
        if entry.get("pendingRemoval") is True or entry.get("configured") is False:
            why = "it was removed" if entry.get("pendingRemoval") is True else "its enrolment never finished"
            self.remarks.append(Remark("skipped", why, channel_id))
            return
        flag = entry.get("disabled")
        if isinstance(flag, bool) and flag != listed_stopped:
            self._warn(channel_id, f"The plan has it both stopped and running. {_taken_as(channel_id, stopped=True)}")
        draft = self._drafts[channel_id] = _Draft(
            channel_id, flag is True or listed_stopped, text(entry.get("authMode"))
        )
        for item in map(mapping, sequence(entry.get("inputs"))):
            input_id, variable = text(item.get("inputId"))[:128], text(item.get("sourceEnv"))
            if input_id and item.get("kind") != "secret" and input_id not in draft.variables(secret=True):
                known = draft.variables(secret=False).get(input_id)
                self._set(
                    draft, input_id, known or (variable if _VARIABLE.fullmatch(variable) else ""), item.get("value")
                )

    def _read_flat(self, listed: set[str]) -> None:
        stopped, policies = identifiers(self._row.get("disabledChannels")), self._row.get("policies")
        if not isinstance(self._row.get("messagingChannels"), list | str | None):
            self.remarks.append(Remark("failed", "Its messagingChannels is not a list, so it is not read."))
            return
        for channel_id in filter(self._usable, identifiers(self._row.get("messagingChannels"))):
            if draft := self._drafts.get(channel_id):
                if draft.disabled != (channel_id in stopped):
                    taken = _taken_as(channel_id, stopped=draft.disabled)
                    self._warn(channel_id, f"The plan and the older fields disagree on whether it is stopped. {taken}")
                for variable in self._fill_from_flat(draft):
                    drop = f"portside channels set NAME {channel_id} {variable}="
                    self._warn(channel_id, f"Only the older fields have {variable}. It is kept; `{drop}` drops it.")
            elif channel_id not in listed:
                draft = self._drafts[channel_id] = _Draft(channel_id, channel_id in stopped)
                self._fill_from_flat(draft)
                if not draft.disabled and isinstance(policies, list) and channel_id not in identifiers(policies):
                    draft.disabled = True
                    taken = _taken_as(channel_id, stopped=True)
                    self._warn(channel_id, f"Its network preset is gone, so it was probably removed. {taken}")

    def _fill_from_flat(self, draft: _Draft) -> list[str]:
        """Return the variables that this adds."""
        known = draft.variables(secret=False)
        had = {setting.variable for setting in draft.settings.values()}
        variables = known or {variable: variable for variable in self._config if draft.owns(variable)}
        for variable in self._config:
            if known and draft.owns(variable) and variable not in known.values():
                self._warn(draft.id, f"Portside has no setting {variable}, so it is left out.")
        return [
            variable
            for input_id, variable in variables.items()
            if variable not in had and self._set(draft, input_id, variable, self._config.get(variable))
        ]

    def _set(self, draft: _Draft, input_id: str, variable: str, raw: Any) -> bool:
        """Fill a gap, and return whether that did."""
        value = text(raw)
        if not value or input_id in draft.settings:
            return False
        unknown = input_id not in draft.variables(secret=False)
        # A plan is shown and stored in the open.
        if looks_secret(value.strip(), known_kinds()) or (unknown and _SECRET_NAME.search(input_id)):
            self._warn(draft.id, f"{variable or input_id} seems to hold a secret, so it is left out.")
            return False
        draft.settings[input_id] = Setting(input_id, variable, value)
        return True

    def _hash(self, draft: _Draft, raw: Any) -> str | None:
        digest = identifier(raw)
        if digest and not _HASH.fullmatch(digest):
            self._warn(draft.id, "A token's hash is malformed, so it is left out.")
            return None
        return digest or None

    def _fill_hashes(self, draft: _Draft) -> None:
        flat = mapping(self._row.get("providerCredentialHashes"))
        known = draft.variables(secret=True).values() if draft.id in channels.manifests() else filter(draft.owns, flat)
        for variable in dict.fromkeys((*draft.hashes, *known)):
            draft.hashes[variable] = draft.hashes.get(variable) or self._hash(draft, flat.get(variable))

    def _fill_from_session(self, session: Mapping[str, Any]) -> None:
        if telegram := self._drafts.get("telegram"):
            mention = mapping(session.get("telegramConfig")).get("requireMention")
            self._set(telegram, "requireMention", "TELEGRAM_REQUIRE_MENTION", mention)
        if wechat := self._drafts.get("wechat"):
            account, held = mapping(session.get("wechatConfig")), wechat.planned().values
            gaps = [key for key in ("accountId", "baseUrl", "userId") if key not in held and text(account.get(key))]
            user = text(account.get("userId")).strip()
            if gaps and user and user not in split_ids(held.get("allowedIds", "")):
                pairs = " ".join(f"{wechat.variables(secret=False)[key]}={text(account[key])}" for key in gaps)
                self._warn(
                    wechat.id,
                    "The session's WeChat account may be another sandbox's, so it is left out. "
                    f"If it is this one's: portside channels set NAME wechat {pairs}",
                )
                return
            for key in gaps:
                self._set(wechat, key, wechat.variables(secret=False)[key], account[key])


def _taken_as(channel_id: str, *, stopped: bool) -> str:
    state, other = ("stopped", "start") if stopped else ("running", "stop")
    return f"It is imported {state}; `portside channels {other} NAME {channel_id}` changes that."


def _flat_config(stored: Mapping[str, Any]) -> dict[str, str]:
    """Under the canonical names."""
    config = {key: value for key, raw in stored.items() if (value := text(raw))}
    if any(alias in config for alias in _MERGED[1:]):
        config[_MERGED[0]] = ",".join(split_ids(",".join(config.pop(key, "") for key in _MERGED)))
    for alias, canonical in _ALIASES.items():
        if alias in config:
            config.setdefault(canonical, config.pop(alias))
    return config
