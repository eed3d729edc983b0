"""Which platforms an install has, and the planned channel that each becomes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from portside import channels
from portside.agents.hermes.channels import mappings
from portside.doctor.importers import bare
from portside.doctor.importers.base import Remark
from portside.doctor.importers.hermes.install import Install, names_a_secret, text
from portside.doctor.importers.hermes.platform import OTHERS, Platform, is_on, sections
from portside.doctor.importers.hermes.readers import READERS, Reader, lost_everywhere
from portside.errors import BadInput
from portside.plan.types import PlannedChannel

_PREFIXES = {"homeassistant": "HASS_", "qqbot": "QQ_"}
# Ways in that are no chat, and that a sandbox does not listen for.
_LISTENERS = ("local", "cli", "api_server", "webhook", "msgraph_webhook", "relay")


@dataclass(frozen=True)
class Found:
    # Hermes's name for the platform.
    key: str
    channel: PlannedChannel
    secrets: tuple[str, ...] = ()


def read_channels(install: Install) -> list[Found]:
    found = []
    for channel_id, reader in READERS.items():
        platform = Platform(install, reader.key, channel_id)
        if _is_set_up(platform, reader):
            try:
                found.append(_known(platform, reader))
            except BadInput as error:
                install.remark(Remark("failed", error.text, channel_id))
    return [*found, *_unknown(install)]


def _is_set_up(platform: Platform, reader: Reader) -> bool:
    """Hermes writes a block of defaults for platforms that nobody uses, so a block alone says nothing."""
    install = platform.install
    if is_on(platform.written("enabled")) or any(map(platform.written, ("token", "client_id", "service_account_json"))):
        return True
    # A token in the shell is one bot, and cannot be every profile's.
    return any(
        install.dotenv.get(name, "" if install.is_profile else install.shell.get(name, "")).strip() not in ("", "false")
        for name in reader.switches
    )


def _known(platform: Platform, reader: Reader) -> Found:
    manifest = channels.manifest(platform.channel_id)
    values = reader.read(platform)
    lost_everywhere(platform)
    platform.install.note_secrets({"token": [values[item.id] for item in manifest.secrets]})
    for item in manifest.settings:
        if platform.install.holds_secret(values.get(item.id, "")):
            values[item.id] = ""
            platform.warn(f"Its {item.label} is left out, since it holds a secret.")
    # Such a channel would keep the others from starting.
    unable = manifest.id not in mappings() or any(item.required and not values[item.id] for item in manifest.settings)
    if unable and not platform.disabled:
        platform.warn("It comes in stopped, since it cannot run here as it is.")
    channel, secrets = bare.planned_channel(manifest.id, values, disabled=platform.disabled or unable)
    return Found(reader.key, channel, secrets)


def _unknown(install: Install) -> Iterator[Found]:
    listed = {key for section in sections(install) for key in section if isinstance(key, str)}
    for key in sorted((listed | set(OTHERS)) - {reader.key for reader in READERS.values()}):
        name = re.sub(r"[^a-z0-9_-]", "-", key.lower())
        platform = Platform(install, key, name, _PREFIXES.get(key, ""))
        if not (install.dotenv.get(OTHERS.get(key, "")) or (key in listed and platform.block)):
            continue
        if key in _LISTENERS or name in READERS or install.holds_secret(key):
            if key in _LISTENERS and not platform.disabled:
                install.remark(Remark("skipped", f"The platform {key} is left out: no port leads into a sandbox."))
            continue
        install.used |= platform.own_variables().keys()
        given = {str(setting): text(value) for setting, value in (platform.block | platform.own_variables()).items()}
        plain = {
            setting: value
            for setting, value in (given | {"approved": ",".join(platform.paired())}).items()
            if setting != "enabled" and not names_a_secret(setting) and not install.holds_secret(f"{setting} {value}")
        }
        yield Found(key, bare.unknown_channel(name, plain, disabled=platform.disabled))
