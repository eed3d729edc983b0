"""What a backup removes from its copies of OpenClaw's databases, since they are taken while the gateway runs."""

import json

# A merge patch that ends a session's turn as OpenClaw does. It refuses new messages while a recovery seems pending.
_END_TURN_PATCH = {
    "status": "killed",
    "abortedLastRun": False,
    "lifecycleRunId": None,
    "mainRestartRecovery": None,
    "restartRecoveryDeliveryReceiptState": None,
    "restartRecoveryRuns": None,
}

STATEMENTS = {
    # OpenClaw's own backups drop these too. A lease names a process, and the original sends what is queued.
    ".openclaw/state/openclaw.sqlite": (
        "DELETE FROM state_leases",
        "DELETE FROM agent_database_leases",
        "DELETE FROM delivery_queue_entries",
    ),
    # It would take a running turn for one that a crash cut off, and run it again.
    ".openclaw/agents/*/agent/openclaw-agent.sqlite": (
        "DELETE FROM state_leases",
        "UPDATE session_nodes SET status = 'killed', "
        f"entry_json = json_patch(entry_json, '{json.dumps(_END_TURN_PATCH)}') "
        "WHERE status = 'running'",
    ),
}
