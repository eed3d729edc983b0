"""What an archive says of its sandbox. Whatever belongs to the machine, or to this moment, is not in it."""

import time
from dataclasses import asdict, replace
from typing import Any

from portside import agents, channels, models, schema
from portside.errors import BadInput
from portside.flows import runtime
from portside.flows.backup.envelope import damaged
from portside.flows.context import Context
from portside.flows.onboarding import IMPORTED
from portside.models.address import clean_address
from portside.plan import documents, tool_keys
from portside.plan.manifest import Manifest as ChannelManifest
from portside.plan.model import ModelChoice
from portside.plan.sandbox import Bot, Record, Sandbox, Session, Surroundings, ToolKey
from portside.plan.tokens import LARGEST_SECRET
from portside.plan.types import hash_of
from portside.plan.values import clean_host
from portside.store import DamagedChoice
from portside.supervisor import surroundings, timezones

NAME = "manifest.json"
HOME = "home"

_LEARNED = ("facts", "set_at")

Manifest = dict[str, Any]


def credential_hashes(sandbox: Sandbox) -> set[str]:
    record = sandbox.record
    keys = {record.model.key if record.model else "", *(key.hash for key in record.tool_keys)}
    return (sandbox.plan.hashes() | keys) - {""}


def paired_inside(sandbox: Sandbox) -> list[ChannelManifest]:
    """Return the channels that are paired, and whose keys are in the agent's home."""
    bots, known = sandbox.record.bots, channels.manifests().values()
    return [each for each in known if each.pairs_inside and each.id in bots and bots[each.id].identity]


def describe(context: Context, sandbox: Sandbox, *, with_secrets: bool) -> Manifest:
    site, record = context.site, sandbox.record
    secrets = (site.secret(sandbox, digest) for digest in sorted(credential_hashes(sandbox)) if with_secrets)
    # With no keys there is no account. The label stays, and says which one to pair again.
    unpaired = {
        each.id: replace(record.bots[each.id], identity="", checked=False)
        for each in paired_inside(sandbox)
        if not with_secrets
    }
    return {
        "taken": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "id": sandbox.id,
        "engine": sandbox.engine,
        "plan": sandbox.plan.to_json(),
        "agentVersion": record.agent_version or record.first_version,
        # The first start after a restore asks for the model's facts again.
        "model": record.model and {key: value for key, value in asdict(record.model).items() if key not in _LEARNED},
        "bots": {channel: asdict(bot) for channel, bot in {**record.bots, **unpaired}.items()},
        "network": record.network,
        "allowedHosts": list(record.allowed_hosts),
        "deniedHosts": list(record.denied_hosts),
        "toolKeys": [asdict(key) for key in record.tool_keys],
        "timezone": surroundings.timezone_of(sandbox),
        "overrides": _overrides(context, sandbox),
        "notices": _notices(context, sandbox),
        "hadAutostart": record.autostart,
        "hadShares": [share.name for share in record.shares],
        "secrets": list(filter(None, secrets)),
    }


def _overrides(context: Context, sandbox: Sandbox) -> str:
    try:
        return runtime.overrides_text(context.site, sandbox)
    except BadInput as refusal:
        context.prompter.warn(refusal.message, "The backup holds the overrides as they were last applied.")
        return context.site.secret(sandbox, sandbox.record.overrides) or ""


def _notices(context: Context, sandbox: Sandbox) -> list[str] | None:
    try:
        choice = context.site.store.notices.choice(sandbox.id)
    except DamagedChoice as failure:
        context.prompter.warn(failure.message, failure.remedy)
        return None
    return None if choice is None else list(choice)


def read(text: bytes) -> Manifest:
    try:
        document = documents.parse_json(text.decode(), documents.MOST_SETTINGS)
    except documents.OverLimit as error:
        raise damaged(f"its manifest {error.reason}") from None
    except ValueError:
        raise damaged("its manifest is not JSON") from None
    if fault := schema.fault("backup-manifest", document):
        raise damaged(f"in its manifest, {fault[:200]!a}")
    if any(len(secret.encode()) > LARGEST_SECRET for secret in document["secrets"]):
        raise damaged("it holds a secret over the limit of 16 KiB")
    manifest: Manifest = document
    return manifest


def sandbox_of(manifest: Manifest) -> Sandbox:
    """As it would be restored, before this machine has had its say."""
    try:
        plan = schema.checked_plan(manifest["plan"], "its plan")
        model = ModelChoice.from_json(manifest["model"]) if manifest["model"] else None
        if model:
            model = replace(model, provider=models.provider(model.provider).id)
            if model.url:
                clean_address(model.url)
        record = Record(
            phase="unbuilt",
            first_version=manifest["agentVersion"],
            model=model,
            bots={channel: Bot(**bot) for channel, bot in manifest["bots"].items()},
            allowed_hosts=tuple(map(clean_host, manifest["allowedHosts"])),
            denied_hosts=tuple(map(clean_host, manifest["deniedHosts"])),
            surroundings=Surroundings(timezone=timezones.find_by_name(manifest["timezone"])),
            network=manifest["network"],
            tool_keys=tuple(_tool_key(ToolKey(**key)) for key in manifest["toolKeys"]),
        )
    except BadInput as refusal:
        raise damaged(refusal.message.rstrip(".")) from None
    if agents.find(plan.agent) is None:
        raise BadInput(
            f"The backup is of the agent {plan.agent}, which this Portside cannot run.",
            "Install the package that adds that agent, or upgrade Portside.",
        )
    return Sandbox(
        manifest["id"], plan.sandbox_name, plan.agent, manifest["engine"], Session(plan, (IMPORTED,)), plan, record
    )


def _tool_key(key: ToolKey) -> ToolKey:
    """Held to what `secrets add` takes."""
    if owner := tool_keys.reserved_for(tool_keys.clean_variable(key.variable), channels.manifests()):
        raise BadInput(f"its tool key {key.variable} belongs to {owner}", "")
    if key.preset:
        return replace(key, host="", header="")
    return replace(key, host=tool_keys.clean_key_host(key.host), header=tool_keys.clean_header(key.header))


def secrets_of(manifest: Manifest) -> dict[str, str]:
    return {hash_of(secret): secret for secret in manifest["secrets"]}
