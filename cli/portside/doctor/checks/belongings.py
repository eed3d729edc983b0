"""What the user gave the agent: tool keys and shared folders. No key is tried, since a search is billed."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside import agents
from portside.doctor.checks.patient import Patient
from portside.doctor.findings import Finding, some_of
from portside.errors import BadInput
from portside.flows import runtime
from portside.flows.share_checks import find_known_risk
from portside.plan.sandbox import ToolKey
from portside.plan.tool_keys import by_variable, places_of, token_shaped
from portside.plan.values import covers
from portside.supervisor import shares


def check_tool_keys(patient: Patient) -> Iterator[Finding]:
    for variable, keys in by_variable(patient.record.tool_keys).items():
        yield _verdict(patient, variable, keys)


def _verdict(patient: Patient, variable: str, keys: list[ToolKey]) -> Finding:
    give = f"`portside secrets add {patient.name} {variable}`"
    if not patient.has_secret(keys[0].hash):
        return Finding("key.missing", "warning", f"{variable} is not in the store.", f"Give it to {give}.")
    for host in (place.host for key in keys for place in places_of(key) if place.header):
        if entry := next((each for each in patient.record.denied_hosts if covers(each, host)), None):
            remedy = f"Run `portside network allow {patient.name} '{entry}'`, or remove the key."
            return Finding("key.denied", "warning", f"{variable} is for {host}, which is denied.", remedy)
    # A running proxy forgets what was said of a key that is replaced. A stopped one cannot.
    replies = [
        each
        for each in (patient.sightings if patient.report else ())
        if (each["kind"], each["owner"]) == ("reply", variable) and (each["status"] == 401 or each["status"] < 300)
    ]
    last = max(replies, key=lambda each: each["last_seen"], default=None)
    if last is None:
        return Finding("key.unchecked", "unchecked", f"{variable} is stored. No host has been seen to take it.")
    if last["status"] == 401:
        message = f"{last['host']} rejected {variable} when it was last used."
        return Finding("key.rejected", "warning", message, f"Unless you have since, give a new one to {give}.")
    return Finding("key.ok", "ok", f"{last['host']} took {variable} when it was last used.")


def check_exposed(patient: Patient) -> Iterator[Finding]:
    agent = agents.find(patient.sandbox.agent)
    # A file that cannot be read is a finding of its own.
    with suppress(BadInput):
        text = runtime.overrides_text(patient.site, patient.sandbox) if agent else ""
        if agent and text and (paths := token_shaped(agent.read_overrides(text))):
            yield Finding(
                "sandbox.overrides-token",
                "warning",
                f"The overrides, which the agent can read, hold what looks like a token at {some_of(paths)}.",
                f"Move it to `portside secrets add {patient.name} VARIABLE`, "
                f"and take it out with `portside config edit {patient.name}`.",
            )


def check_shares(patient: Patient) -> Iterator[Finding]:
    for share in patient.record.shares:
        command = f"portside share {patient.name} {shlex.quote(share.path)}"
        if reason := shares.obstacle(patient.site, patient.sandbox, share):
            yield Finding(
                "sandbox.share-unavailable",
                "warning",
                f"{share.path} cannot be shared: {reason}.",
                f"Put it back, or run `{command} --remove`.",
            )
        elif not share.forced and (risk := find_known_risk(Path(share.path), writable=share.writable)):
            keep = "--write --force" if share.writable else "--force"
            yield Finding(
                "sandbox.share-exposed",
                "warning",
                f"{share.path} is shared with the agent, and {risk.reason}.",
                f"Run `{command} --remove`. To keep it, run the same with {keep} instead.",
            )
