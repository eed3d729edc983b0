"""Has the agent convert what an import brought from an older version of it, in a sandbox with no network.

Each step removes its own input last, so a command that is killed leaves the step for the next start.
"""

import io
import json
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from portside import agents
from portside.agents.migration import REQUEST_FILE, Migration
from portside.domain.sandbox import IMPORTED, Sandbox
from portside.engines.guest.copy_protocol import make_printable
from portside.errors import Failure
from portside.files import write_private
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import agent_settings
from portside.parsing.documents import parse_json
from portside.parsing.json_fields import get_list

_TIMEOUTS = {"settings": 300, "state": 1800}
_MAX_LINES = 8


def migrate_settings(change: SandboxTransaction, sandbox: Sandbox) -> Sandbox:
    """Convert the older settings in the overrides file, and return the sandbox, uncommitted, with the result."""
    context, agent = change.context, agents.get(sandbox.agent)
    text = context.services.get_private_text(sandbox, sandbox.record.overrides_hash)
    if not (text and (migration := agent.get_migration()) and (request := migration.build_request(text))):
        return sandbox
    again = f"Nothing is lost, and `portside start {sandbox.name}` tries again."
    remedy = f"{again} To start without them, delete `$older` with `portside config edit {sandbox.name}`."
    reply = _run(change, sandbox, migration, "settings", "its older settings", remedy, request)
    migrated = migration.apply_reply(text, reply)
    path = agent_settings.get_overrides_path(context.services, sandbox)
    # The copy keeps the user's comments, and the values of what was lost.
    write_private(copy := path.with_name(f"{path.name}.bak"), f"{text}\n".encode())
    if migrated.lost:
        context.prompter.warn(
            f"{agent.name} could not convert some settings of {sandbox.name}, so its defaults apply.",
            f"Set others in their place with `portside config edit {sandbox.name}`. The old values are in {copy}.",
            detail=make_printable(", ".join(migrated.lost)),
        )
    write_private(path, f"{migrated.text}\n".encode())
    return sandbox.with_record(overrides_hash=change.put_secret(migrated.text))


def migrate_state(change: SandboxTransaction, sandbox: Sandbox) -> None:
    """Convert the older files in the home, if the agent has never run on it."""
    context, migration = change.context, agents.get(sandbox.agent).get_migration()
    # An import or a restore brings a home. A sandbox that is being onboarded afresh has none to look into.
    is_new = sandbox.is_onboarding and IMPORTED not in sandbox.session.steps
    if change.sandbox.has_agent or is_new or not (migration and _is_marked(context, sandbox, migration.marker)):
        return
    again = f"Nothing is lost, and `portside start {sandbox.name}` tries again."
    remedy = f"{again} `portside rebuild {sandbox.name} --agent-version VERSION` tries another version."
    reply = _run(change, sandbox, migration, "state", "its older conversations and reminders", remedy)
    if lost := get_list(reply, "lost"):
        lines = (make_printable(str(line)) for line in lost)
        context.prompter.warn(f"Not all of {sandbox.name} could be converted.", detail="\n".join(lines))


def _is_marked(context: Context, sandbox: Sandbox, marker: str) -> bool:
    if not marker:
        return False
    context.services.engine(sandbox).export_state(sandbox.instance, [marker], stream := io.BytesIO())
    stream.seek(0)
    with tarfile.open(fileobj=stream) as archive:
        return marker in archive.getnames()


def _run(
    change: SandboxTransaction,
    sandbox: Sandbox,
    migration: Migration,
    step: str,
    subject: str,
    remedy: str,
    request: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    from portside.launch.build import build_launch

    context = change.context
    agent, engine = agents.get(sandbox.agent), context.services.engine(sandbox)
    launch, _ = build_launch(context.services, sandbox)
    files = {migration.script_name: migration.script.read_text(), REQUEST_FILE: json.dumps(request, default=str)}
    launch, command = replace(launch, settings={**launch.settings, **files}), (*migration.command, step)
    # Once the agent has run, it may be using its home, and may have written anything there.
    is_unused = not change.sandbox.has_agent
    with context.prompter.working(f"Having {agent.name} convert {subject}"):
        result = engine.run_isolated(sandbox.instance, launch, command, _TIMEOUTS[step], home=is_unused)
    try:
        reply = None if result.exit_code else parse_json(result.stdout.strip().rpartition("\n")[2])
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        lines = result.stderr.strip().splitlines()[-_MAX_LINES:] or [f"exit code {result.exit_code}"]
        detail = "\n".join(map(make_printable, lines))
        raise Failure(f"{agent.name} could not convert {subject}.", remedy, detail=detail)
    return reply
