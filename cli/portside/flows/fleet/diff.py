"""Lists how two specs of a sandbox differ. It needs no network, and shows no secret."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from portside.flows.fleet.describe import dump_spec
from portside.flows.fleet.hidden import Hider
from portside.flows.fleet.spec import SandboxSpec, is_same_json


@dataclass(frozen=True)
class Change:
    sandbox: str
    # A dotted path in the sandbox's entry, such as `channels.telegram.allowedIds`.
    setting: str
    # JSON values. None means that the setting is absent, or has its default.
    before: Any
    after: Any

    def to_json(self) -> dict[str, Any]:
        return {"sandbox": self.sandbox, "setting": self.setting, "from": self.before, "to": self.after}


def list_changes(before: SandboxSpec | None, after: SandboxSpec, hashes: Collection[str] = ()) -> list[Change]:
    if before == after:
        return []
    # One hider gives two markers to two secrets in the same place.
    hider = Hider(after.name, hashes)
    old, new = hider.hide(_dump_settings(before) if before else {}), hider.hide(_dump_settings(after))
    return [Change(after.name, *found) for found in _compare("", old, new)]


def _dump_settings(spec: SandboxSpec) -> dict[str, Any]:
    """Return the spec's entry without the variables of its secrets, which the sandbox does not keep."""
    return dump_spec(
        replace(
            spec,
            models=tuple(replace(each, key="") for each in spec.models),
            channels={key: replace(each, secrets={}) for key, each in spec.channels.items()},
            tool_keys={key: replace(each, source="") for key, each in spec.tool_keys.items()},
            shares=dict(sorted(spec.shares.items())),
        )
    )


def _compare(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    # A section is compared by its parts even if one side lacks it. A channel, key or server that is new is one change.
    is_section = "." not in path or path.endswith(".groups")
    if is_section and isinstance(old or new, dict):
        old, new = old or {}, new or {}
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield path, old, new
        return
    for key in old | new:
        if key not in old or key not in new or not is_same_json(old[key], new[key]):
            yield from _compare(f"{path}.{key}" if path else key, old.get(key), new.get(key))


def only_narrows(before: SandboxSpec, after: SandboxSpec) -> bool:
    """Return True if the change only removes rules, keys, servers, shares or channels, or stops channels."""
    old, new = before.network, after.network
    channels = (
        each in (before.channels.get(key), key in before.channels and replace(before.channels[key], stopped=True))
        for key, each in after.channels.items()
    )
    shares = (
        key in before.shares and each.writable <= before.shares[key].writable for key, each in after.shares.items()
    )
    narrowed = replace(
        before, network=new, channels=after.channels, shares=after.shares, tool_keys=after.tool_keys, mcp=after.mcp
    )
    return (
        narrowed == after
        and new.mode in (old.mode, "strict")
        and (new.allow <= old.allow and new.private <= old.private and new.deny >= old.deny)
        and all((*channels, *shares))
        and after.tool_keys.items() <= before.tool_keys.items()
        and after.mcp.items() <= before.mcp.items()
    )
