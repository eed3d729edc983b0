"""Writes and reads a backup's description of its sandbox. It leaves out the machine's settings and current state."""

import time
from dataclasses import replace
from typing import Any

from portside import agents, channels, codec, models, schema
from portside.domain import model_list, tool_keys
from portside.domain.budget import Budget
from portside.domain.credentials import list_credentials
from portside.domain.lifecycle import State
from portside.domain.limits import ResourceLimits
from portside.domain.mcp import McpServer
from portside.domain.mcp_input import clean_server
from portside.domain.model import ModelChoice
from portside.domain.network_rules import clean_entry
from portside.domain.sandbox import (
    IMPORTED,
    BotIdentity,
    HostEnvironment,
    OnboardingSession,
    Sandbox,
    SandboxRecord,
    ToolKey,
)
from portside.domain.secret import Secret
from portside.errors import UsageError
from portside.flows.backup.envelope import damaged_error
from portside.flows.backup.usage import read_usage
from portside.flows.core.context import Context
from portside.flows.deploy import agent_settings
from portside.launch import host_env, timezones
from portside.models.address import clean_address
from portside.parsing import documents
from portside.parsing.packages import clean_packages
from portside.parsing.private_hosts import clean_service
from portside.parsing.tokens import MAX_SECRET_BYTES
from portside.parsing.values import clean_host
from portside.plan.manifest import ChannelManifest
from portside.plan.types import hash_text
from portside.services import Services
from portside.store import DamagedSubscription, reopen_idle_channels
from portside.supervisor.client.logins import read_refresh_tokens

NAME = "manifest.json"
HOME = "home"

_DETECTED_FIELDS = ("facts", "set_at")

BackupManifest = dict[str, Any]


def reveal_secrets(services: Services, sandbox: Sandbox) -> list[str]:
    """Return the stored secrets, for an encrypted backup or to check that an unencrypted one holds none."""
    hashes = sorted({ref.hash for ref in list_credentials(sandbox)})
    return [secret.reveal() for digest in hashes if (secret := services.get_credential(sandbox, digest))]


def list_paired_inside(sandbox: Sandbox) -> list[ChannelManifest]:
    """Return the channels that are paired, and whose keys are in the agent's home."""
    known = (channels.load_manifests().get(key) for key, bot in sandbox.record.bots.items() if bot.identity)
    return [each for each in known if each and each.pairs_in_sandbox]


def build(context: Context, sandbox: Sandbox, *, with_secrets: bool) -> BackupManifest:
    services, record = context.services, sandbox.record
    # Without its pairing keys a channel has no account. The label stays, and says which one to pair again.
    unpaired = {
        each.id: replace(record.bots[each.id], identity="", verified=False)
        for each in list_paired_inside(sandbox)
        if not with_secrets
    }
    # A refresh token that its provider has replaced is spent, so the backup gets the newest.
    newest = read_refresh_tokens(services, sandbox) if with_secrets else {}
    keys = [replace(key, hash=hash_text(newest[key.hash])) if key.hash in newest else key for key in record.tool_keys]
    secrets = reveal_secrets(services, sandbox) if with_secrets else []
    return {
        "taken": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "id": sandbox.id,
        "engine": sandbox.engine,
        "plan": sandbox.plan.to_json(),
        "agentVersion": record.agent_version or record.first_version,
        # The first start after a restore asks for the model's facts again.
        "model": record.model and _encode_model(record.model),
        "furtherModels": [_encode_model(choice) for choice in record.further_models],
        "bots": codec.encode({**record.bots, **unpaired}),
        "network": record.network,
        "allowedHosts": list(record.allowed_hosts),
        "privateHosts": list(record.private_hosts),
        "deniedHosts": list(record.denied_hosts),
        "toolKeys": codec.encode(keys),
        "mcpServers": codec.encode(record.mcp_servers),
        "packages": list(record.packages),
        "browser": record.browser,
        "budget": codec.encode(record.budget),
        "limits": codec.encode(record.limits),
        "usage": read_usage(context, sandbox),
        "timezone": host_env.get_timezone(sandbox),
        "overrides": _read_overrides(context, sandbox),
        "notices": _read_subscriptions(context, sandbox),
        "hadAutostart": record.autostart,
        "hadShares": [share.name for share in record.shares],
        "secrets": [newest.get(hash_text(secret), secret) for secret in secrets],
    }


def _encode_model(choice: ModelChoice) -> dict[str, Any]:
    return {key: value for key, value in codec.encode(choice).items() if key not in _DETECTED_FIELDS}


def _read_overrides(context: Context, sandbox: Sandbox) -> str:
    try:
        return agent_settings.read_overrides(context.services, sandbox)
    except UsageError as failure:
        context.warn(failure.reword(remedy="The backup holds the overrides as they were last applied."))
        return context.services.get_private_text(sandbox, sandbox.record.overrides_hash) or ""


def _read_subscriptions(context: Context, sandbox: Sandbox) -> list[str] | None:
    try:
        choice = context.services.store.notices.get_subscription(sandbox.id)
    except DamagedSubscription as failure:
        context.warn(failure)
        return None
    return None if choice is None else list(choice)


def parse(text: bytes) -> BackupManifest:
    try:
        document = documents.parse_json(text.decode(), documents.MAX_SETTINGS)
    except documents.ParseLimitError as error:
        raise damaged_error(f"its manifest {error.reason}") from None
    except ValueError:
        raise damaged_error("its manifest is not JSON") from None
    if fault := schema.find_error("backup-manifest", document):
        raise damaged_error(f"in its manifest, {fault[:200]!a}")
    if any(len(secret.encode()) > MAX_SECRET_BYTES for secret in document["secrets"]):
        raise damaged_error("it holds a secret over the limit of 16 KiB")
    manifest: BackupManifest = document
    return manifest


def to_sandbox(manifest: BackupManifest) -> Sandbox:
    """Return the sandbox that the manifest describes, before it is fitted to this machine."""
    try:
        plan = reopen_idle_channels(schema.validate_plan(manifest["plan"], "its plan"))
        model = _decode_model(manifest["model"]) if manifest["model"] else None
        record = SandboxRecord(
            state=State.UNBUILT_PROVISIONED,
            first_version=manifest["agentVersion"],
            model=model,
            further_models=tuple(map(_decode_model, manifest.get("furtherModels", ()))),
            bots=codec.decode(dict[str, BotIdentity], manifest["bots"]),
            allowed_hosts=tuple(map(clean_entry, manifest["allowedHosts"])),
            private_hosts=tuple(str(clean_service(each, 0)) for each in manifest.get("privateHosts", ())),
            denied_hosts=tuple(map(clean_host, manifest["deniedHosts"])),
            host_env=HostEnvironment(timezone=timezones.find_by_name(manifest["timezone"])),
            network=manifest["network"],
            tool_keys=tuple(_clean_tool_key(ToolKey(**key)) for key in manifest["toolKeys"]),
            mcp_servers=tuple(clean_server(codec.decode(McpServer, each)) for each in manifest.get("mcpServers", ())),
            packages=clean_packages(manifest.get("packages", ())),
            browser=manifest.get("browser", False),
            budget=codec.decode(Budget, manifest.get("budget", {})),
            limits=codec.decode(ResourceLimits, manifest.get("limits", {})),
        )
        model_list.require_consistent(record.models)
    except UsageError as error:
        raise damaged_error("its manifest has an invalid value", error.message) from None
    if agents.find(plan.agent) is None:
        remedy = "Install the package that adds that agent, or upgrade Portside."
        raise UsageError(f"The backup is of the agent {plan.agent}, which this Portside cannot run.", remedy)
    session = OnboardingSession(plan, (IMPORTED,))
    return Sandbox(manifest["id"], plan.sandbox_name, plan.agent, manifest["engine"], session, plan, record)


def _decode_model(document: object) -> ModelChoice:
    choice = codec.decode(ModelChoice, document)
    if choice.url:
        clean_address(choice.url)
    return replace(choice, provider=models.get_provider(choice.provider).id)


def _clean_tool_key(key: ToolKey) -> ToolKey:
    """Validate a tool key as `secrets add` does."""
    if owner := tool_keys.find_reserved_use(tool_keys.clean_variable(key.variable), channels.load_manifests()):
        raise UsageError(f"its tool key {key.variable} belongs to {owner}", "")
    return tool_keys.clean_key(key)


def index_secrets(manifest: BackupManifest) -> dict[str, Secret]:
    return {secret.hash: secret for secret in map(Secret, manifest["secrets"])}
