"""Reading `doctor`, and giving it something to find."""

from dataclasses import replace

from portside import channels
from portside.domain.conflicts import list_claims
from portside.plan.types import ChannelSetting
from portside.store import Store


def diagnose(user, *arguments, code=0, **variables):
    return user.json("doctor", *arguments, code=code, **variables)["findings"]


def faults(findings):
    return [finding["id"] for finding in findings if finding["severity"] in ("warning", "error")]


def only(user, finding_id, *arguments, severity="error", **variables):
    """Assert that this is all that is wrong, and return it."""
    findings = diagnose(user, *arguments, code=int(severity == "error"), **variables)
    assert faults(findings) == [finding_id], findings
    (found,) = [finding for finding in findings if finding["id"] == finding_id]
    assert found["severity"] == severity
    return found


def save(user, sandbox):
    """Store what no command would, as an import may."""
    return Store(user.state).save(sandbox, list_claims(sandbox, channels.load_manifests()))


def with_settings(sandbox, channel_id, **values):
    variables = {item.id: item.variable for item in channels.get_manifest(channel_id).inputs}
    channel = sandbox.plan.channel(channel_id)
    settings = tuple(
        ChannelSetting(key, variables[key], value) for key, value in (channel.values | values).items() if value
    )
    changed = [replace(each, settings=settings) if each is channel else each for each in sandbox.plan.channels]
    return sandbox.with_plan(replace(sandbox.plan, channels=tuple(changed)))
