"""Checks tool keys, and looks for tokens in the overrides. No key is tried, since a call may be billed."""

from collections.abc import Iterator
from contextlib import suppress

from portside import agents
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding
from portside.domain.sandbox import ToolKey
from portside.domain.tool_keys import find_token_paths, group_by_variable, list_slots
from portside.domain.wording import join_names
from portside.errors import UsageError
from portside.flows.deploy import agent_settings
from portside.parsing.hosts import matches_host


def check_tool_keys(target: CheckContext) -> Iterator[Finding]:
    for variable, keys in group_by_variable(target.record.tool_keys).items():
        yield _check_key(target, variable, keys)


def _check_key(target: CheckContext, variable: str, keys: list[ToolKey]) -> Finding:
    command = f"`portside secrets add {target.name} {variable}`"
    if not target.has_secret(keys[0].hash):
        return Finding("key.missing", "warning", f"{variable} is not in the store.", f"Add it with {command}.")
    for host in (place.host for _, place in list_slots(keys)):
        if entry := next((each for each in target.record.denied_hosts if matches_host(each, host)), None):
            remedy = f"Run `portside network allow {target.name} '{entry}'`, or remove the key."
            return Finding("key.denied", "warning", f"{variable} is for {host}, which is denied.", remedy)
    # Only a running proxy's events count, since a stopped proxy keeps the replies to a key that was replaced.
    replies = [
        each
        for each in (target.events if target.status else ())
        if (each.kind, each.owner) == ("reply", variable) and (each.status == 401 or each.status < 300)
    ]
    last = max(replies, key=lambda each: each.last_seen, default=None)
    limit = " It is read-only." if any(key.read_only for key in keys) else ""
    if last is None:
        return Finding("key.unchecked", "unchecked", f"{variable} is stored. No host has accepted it yet.{limit}")
    if last.status == 401:
        message = f"{last.host} rejected {variable} when it was last used."
        return Finding("key.rejected", "warning", message, f"If you have not replaced it since, run {command}.")
    return Finding("key.ok", "ok", f"{last.host} accepted {variable}.{limit}")


def check_override_tokens(target: CheckContext) -> Iterator[Finding]:
    agent = agents.find(target.sandbox.agent)
    # A file that cannot be read is a finding of its own.
    with suppress(UsageError):
        text = agent_settings.read_overrides(target.services, target.sandbox) if agent else ""
        if agent and text and (paths := find_token_paths(agent.read_overrides(text))):
            message = "The overrides, which the agent can read, hold what looks like a token."
            remedy = f"Move it to `portside secrets add {target.name} VARIABLE`, "
            remedy += f"and take it out with `portside config edit {target.name}`."
            yield Finding("sandbox.overrides-token", "warning", message, remedy, detail=f"See {join_names(paths)}.")
