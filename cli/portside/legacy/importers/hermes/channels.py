"""Which platforms an install has, and the planned channel that each becomes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from portside import channels
from portside.agents.hermes.channels import get_mappings
from portside.errors import UsageError
from portside.legacy.importers import unsandboxed
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.hermes.install import HermesInstall, is_secret_key, to_env_text
from portside.legacy.importers.hermes.platform import UNSUPPORTED_PLATFORMS, HermesPlatform, is_truthy, list_sections
from portside.legacy.importers.hermes.readers import READERS, PlatformReader, warn_dropped_common
from portside.plan.types import PlannedChannel

_PREFIXES = {"homeassistant": "HASS_", "qqbot": "QQ_"}
# Ways in that are no chat, and that a sandbox does not listen for.
_LISTENERS = ("local", "cli", "api_server", "webhook", "msgraph_webhook", "relay")


@dataclass(frozen=True)
class HermesChannel:
    # Hermes's name for the platform.
    key: str
    channel: PlannedChannel
    secrets: tuple[str, ...] = ()


def read_channels(install: HermesInstall) -> list[HermesChannel]:
    found = []
    for channel_id, reader in READERS.items():
        platform = HermesPlatform(install, reader.key, channel_id)
        if _is_configured(platform, reader):
            try:
                found.append(_read_known(platform, reader))
            except UsageError as error:
                install.add_note(ImportNote("failed", error.text, channel_id))
    return [*found, *_read_unknown(install)]


def _is_configured(platform: HermesPlatform, reader: PlatformReader) -> bool:
    """Hermes writes a block of defaults for platforms that nobody uses, so a block alone says nothing."""
    install = platform.install
    if is_truthy(platform.get_config("enabled")) or any(
        map(platform.get_config, ("token", "client_id", "service_account_json"))
    ):
        return True
    # A token in the shell is one bot, and cannot be every profile's.
    return any(
        install.dotenv.get(name, "" if install.is_profile else install.shell_env.get(name, "")).strip()
        not in ("", "false")
        for name in reader.enabling_variables
    )


def _read_known(platform: HermesPlatform, reader: PlatformReader) -> HermesChannel:
    manifest = channels.get_manifest(platform.channel_id)
    values = reader.read(platform)
    warn_dropped_common(platform)
    platform.install.collect_secrets({"token": [values[item.id] for item in manifest.secrets]})
    for item in manifest.settings:
        if platform.install.contains_secret(values.get(item.id, "")):
            values[item.id] = ""
            platform.warn(f"Its {item.label} is left out, since it holds a secret.")
    # Such a channel would keep the others from starting.
    unable = manifest.id not in get_mappings() or any(
        item.required and not values[item.id] for item in manifest.settings
    )
    if unable and not platform.disabled:
        platform.warn("It comes in stopped, since it cannot run here as it is.")
    channel, secrets = unsandboxed.build_channel(manifest.id, values, disabled=platform.disabled or unable)
    return HermesChannel(reader.key, channel, secrets)


def _read_unknown(install: HermesInstall) -> Iterator[HermesChannel]:
    listed = {key for section in list_sections(install) for key in section if isinstance(key, str)}
    for key in sorted((listed | set(UNSUPPORTED_PLATFORMS)) - {reader.key for reader in READERS.values()}):
        name = re.sub(r"[^a-z0-9_-]", "-", key.lower())
        platform = HermesPlatform(install, key, name, _PREFIXES.get(key, ""))
        if not (install.dotenv.get(UNSUPPORTED_PLATFORMS.get(key, "")) or (key in listed and platform.block)):
            continue
        if key in _LISTENERS or name in READERS or install.contains_secret(key):
            if key in _LISTENERS and not platform.disabled:
                install.add_note(
                    ImportNote("skipped", f"The platform {key} is left out: no port leads into a sandbox.")
                )
            continue
        install.used_variables |= platform.list_variables().keys()
        given = {
            str(setting): to_env_text(value) for setting, value in (platform.block | platform.list_variables()).items()
        }
        plain = {
            setting: value
            for setting, value in (given | {"approved": ",".join(platform.read_approved())}).items()
            if setting != "enabled" and not is_secret_key(setting) and not install.contains_secret(f"{setting} {value}")
        }
        yield HermesChannel(key, unsandboxed.build_unknown_channel(name, plain, disabled=platform.disabled))
