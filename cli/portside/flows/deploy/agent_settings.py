"""Reads what a sandbox asks of its agent: the version, the channels in its image, and the user's overrides."""

from pathlib import Path

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.files import read_text
from portside.services import Services


def get_version(sandbox: Sandbox) -> str:
    return sandbox.record.agent_version or sandbox.record.first_version or agents.get(sandbox.agent).pinned_version


def list_image_channels(sandbox: Sandbox) -> list[str]:
    """Return the channels in the sandbox's image. Stopped ones count, so that a stop or start needs no new image."""
    known, mapped = channels.load_manifests(), agents.get(sandbox.agent).channels
    return [channel.id for channel in sandbox.plan.channels if channel.id in known and channel.id in mapped]


def get_overrides_path(services: Services, sandbox: Sandbox) -> Path:
    return services.folder(sandbox) / agents.get(sandbox.agent).overrides_file


def read_overrides(services: Services, sandbox: Sandbox) -> str:
    path = get_overrides_path(services, sandbox)
    text = read_text(path).strip() if path.exists() else ""
    try:
        if text:
            agents.get(sandbox.agent).read_overrides(text)
    except ValueError as error:
        remedy = f"Correct them with `portside config edit {sandbox.name}`, then try again."
        raise UsageError("The overrides cannot be read.", remedy, detail=f"{path}: {error}.") from None
    return text
