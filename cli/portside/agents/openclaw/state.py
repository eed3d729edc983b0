"""Where OpenClaw keeps its databases, which rows are secrets or approvals, and which rows a backup drops."""

import glob
import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from portside.agents.protected_rows import ProtectedDatabase, ProtectedRows
from portside.parsing.json_fields import get_value
from portside.spec import HOME

_AGENT_DATABASE = "openclaw-agent.sqlite"
_MATRIX_DATABASE = ".openclaw/matrix/accounts/*/*/*/state/openclaw.sqlite"

LEGACY_PATHS = (".openclaw/state", ".openclaw/agents")
PATHS = (*LEGACY_PATHS, ".openclaw/plugins/*/*.sqlite*", ".openclaw/logbook/*.sqlite*", _MATRIX_DATABASE)

_SECRET_TABLES = (
    "apns_registrations",
    "channel_pairing_requests",
    "device_auth_tokens",
    "device_bootstrap_tokens",
    "device_identities",
    "device_pairing_join_codes",
    "device_pairing_paired",
    "gateway_origin_device_tokens",
    "mcp_oauth_pending_authorizations",
    "mcp_oauth_stores",
    "secret_store_entries",
    "web_push_subscriptions",
)
# This includes each table that refers to an approval, so that no foreign key is left dangling.
_APPROVAL_TABLES = (
    "channel_pairing_allow_entries",
    "device_pairing_pending",
    "operator_approvals",
    "operator_approval_execution_identities",
    "operator_approval_standing_grants",
    "operator_approval_standing_grant_generations",
    "plugin_binding_approvals",
    "web_push_approval_deliveries",
)
_SECRET_STATE = " OR ".join(f"state_key GLOB '{prefix}*'" for prefix in ("authProfiles.", "nodeHost.", "webPush.vapid"))
# With no row at all OpenClaw runs any command unasked, so the policy stays and only its allowlists go.
_EMPTY_ALLOWLISTS = """
    UPDATE main.exec_approvals_config SET allowlist_count = 0, raw_json = json_set(raw_json, '$.agents', json((
        SELECT json_group_object(key, json_remove(value, '$.allowlist', '$.mcpTools'))
        FROM json_each(raw_json, '$.agents')
    ))) WHERE json_valid(raw_json)
"""

PROTECTED_DATABASES = (
    ProtectedDatabase(
        ".openclaw/state/openclaw.sqlite",
        (
            *map(ProtectedRows, _SECRET_TABLES),
            ProtectedRows("config_machine_state", _SECRET_STATE),
            ProtectedRows("plugin_state_entries", "namespace = 'credentials'"),
            *(ProtectedRows(table, secret=False) for table in _APPROVAL_TABLES),
            ProtectedRows("exec_approvals_config", secret=False, otherwise=_EMPTY_ALLOWLISTS),
        ),
    ),
    ProtectedDatabase(
        f"**/{_AGENT_DATABASE}", (ProtectedRows("auth_profile_store"), ProtectedRows("auth_profile_state"))
    ),
    # These rows are the device's keys and its sync position, so a rollback restores only the schema.
    ProtectedDatabase(
        _MATRIX_DATABASE, (ProtectedRows("plugin_state_entries"), ProtectedRows("plugin_blob_entries")), pairing=True
    ),
)

# A merge patch that ends a session's turn as OpenClaw does. OpenClaw refuses new messages while a recovery is pending.
_END_TURN_PATCH = {
    "status": "killed",
    "abortedLastRun": False,
    "lifecycleRunId": None,
    "mainRestartRecovery": None,
    "restartRecoveryDeliveryReceiptState": None,
    "restartRecoveryRuns": None,
}
BACKUP_STATEMENTS = {
    # OpenClaw's own backups drop these too. A lease names a process, and the original sandbox sends what is queued.
    ".openclaw/state/openclaw.sqlite": tuple(
        f"DELETE FROM {table}" for table in ("state_leases", "agent_database_leases", "delivery_queue_entries")
    ),
    # OpenClaw would take a running turn for one that a crash cut off, and run it again.
    f".openclaw/agents/*/agent/{_AGENT_DATABASE}": (
        "DELETE FROM state_leases",
        "UPDATE session_nodes SET status = 'killed', "
        f"entry_json = json_patch(entry_json, '{json.dumps(_END_TURN_PATCH)}') WHERE status = 'running'",
    ),
}


def list_configured_paths(overrides: Mapping[str, Any]) -> list[str]:
    """Return the databases of agents that have an `agentDir` of their own in the home."""
    entries = get_value(overrides, "agents", "entries")
    paths = []
    for entry in entries.values() if isinstance(entries, dict) else ():
        if isinstance(agent_dir := get_value(entry, "agentDir"), str):
            folder = PurePosixPath(HOME, agent_dir.strip().removeprefix("~/"))
            if folder.is_relative_to(HOME) and not folder.is_relative_to(f"{HOME}/.openclaw/agents"):
                paths.append(glob.escape(str(folder.relative_to(HOME) / _AGENT_DATABASE)) + "*")
    return paths
