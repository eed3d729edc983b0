"""Makes a spec from a sandbox's entry in a fleet file, with the single commands' checks of input.

What equals the sandbox's present value is not checked again, since an import may have brought what no command takes.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from portside import agents, channels, engines, models
from portside.domain import mcp_input, mcp_keys, network_presets, network_rules, tool_keys
from portside.domain.budget import Budget
from portside.domain.limits import ResourceLimits
from portside.domain.mcp import McpServer
from portside.domain.model import ModelChoice, ModelRole
from portside.domain.sandbox import ToolKey
from portside.errors import UsageError
from portside.flows.channels.groups import require_support
from portside.flows.configure.mcp import bind_key
from portside.flows.configure.tool_keys import parse_key
from portside.flows.core.inputs import clean_input
from portside.flows.credentials import model, model_facts
from portside.flows.fleet.describe import dump_spec
from portside.flows.fleet.document import Document, is_true
from portside.flows.fleet.hidden import MARKER, Hider, looks_random
from portside.flows.fleet.spec import (
    BUDGET_FIELDS,
    LIMIT_FIELDS,
    ChannelSpec,
    Location,
    ModelSpec,
    NetworkSpec,
    Overrides,
    SandboxSpec,
    ShareSpec,
    ToolKeySpec,
    is_same_json,
    to_fleet_variable,
)
from portside.flows.onboarding.steps import draft_sandbox
from portside.models import endpoints
from portside.parsing import amounts, limits
from portside.parsing.groups import clean_group_id, clean_members
from portside.parsing.packages import clean_packages
from portside.parsing.tokens import refuse_reference
from portside.plan.manifest import ChannelManifest
from portside.plan.types import GroupRule

_T = TypeVar("_T")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,199}")


def clean_variable(raw: str, sandbox_name: str = "") -> str:
    """Check the name of a variable that holds a secret. `$NAME` and `${NAME}` mean the same as `NAME`."""
    variable = re.sub(r"^\$\{(\w+)\}$|^\$(\w+)$", r"\1\2", raw.strip())
    own = variable.removeprefix(to_fleet_variable(sandbox_name, "")) if sandbox_name else variable
    if "://" in variable:
        remedy = "Name a variable here, and under `secrets` give it a command, such as `op read`."
        raise UsageError("That is a reference to a secret, not a variable's name.", remedy)
    if not _VARIABLE.fullmatch(variable) or looks_random(own):
        remedy = "Name the variable that holds it, such as ADA_TOKEN. If that is the secret itself, replace it."
        raise UsageError("That is not a variable's name, and a secret does not belong in this file.", remedy)
    return variable


class EntryReader:
    """Reads one entry, and reports its problems to the document. `current` is None for a new sandbox."""

    def __init__(
        self, document: Document, key: str, name: str, current: SandboxSpec | None, env: Mapping[str, str], folder: Path
    ) -> None:
        self._document, self._name, self._env, self._folder = document, name, env, folder
        self._root: Location = ("sandboxes", key)
        self._is_new, self._current = current is None, current or SandboxSpec(name, agents.DEFAULT)
        self._typed, self._text = document.typed["sandboxes"][key] or {}, document.text["sandboxes"][key] or {}
        self._described = dump_spec(current) if current else {}

    def read(self, hider: Hider) -> SandboxSpec:
        if is_same_json(hider.hide(self._described), self._typed) and not self._is_new and not hider.values:
            return self._current
        self._typed = self._reveal(self._typed, (), hider.values)
        self._text = self._reveal(self._text, (), hider.values)
        current, network = self._current, self._read_network()
        keys, servers = self._complete_keys(self._read_tool_keys(), self._read_servers(), network)
        overrides = self._get("overrides") and self._typed["overrides"]
        return SandboxSpec(
            self._name,
            self._clean(("agent",), lambda raw: agents.get(raw).id, current.agent) or current.agent,
            self._clean(("engine",), engines.validate_id, current.engine) or current.engine,
            self._read_models(),
            dict(self._read_channels()),
            network,
            keys,
            servers,
            self._read_packages(),
            is_true(self._get("browser")),
            dict(self._read_shares()),
            ResourceLimits(**self._read_amounts("limits", LIMIT_FIELDS, current.limits)),
            Budget(**self._read_amounts("budget", BUDGET_FIELDS, current.budget)),
            Overrides(overrides or {}),
        )

    def _reveal(self, value: Any, location: Location, stored: Mapping[str, Any]) -> Any:
        """Put in each marker's place its variable's value, or else the secret that the sandbox has there."""
        if isinstance(value, dict):
            return {
                self._reveal(key, location, stored): self._reveal(inner, (*location, key), stored)
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [self._reveal(inner, (*location, index), stored) for index, inner in enumerate(value)]
        if not (isinstance(value, str) and (marker := MARKER.fullmatch(value))):
            return value
        with self._checking(location):
            if exported := self._env.get(variable := marker[1], "").strip():
                refuse_reference(exported, f"The value of {variable}")
                return stored[variable] if exported == str(stored.get(variable)) else exported
            if variable in stored:
                return stored[variable]
            raise UsageError(f"{variable} is not set.", "Set it to the value that `describe` hid here.")
        return value

    def _checking(self, location: Location) -> Any:
        return self._document.checking((*self._root, *location))

    def _get(self, *location: str | int) -> Any:
        return _look_up(self._text, location)

    def _list(self, *location: str | int) -> Iterator[tuple[Location, Any]]:
        """Yield the items of a list with their locations. One value counts as a list of one."""
        value = self._get(*location)
        items = enumerate(value) if isinstance(value, list) else ()
        yield from (((*location, index), item) for index, item in items if item is not None)
        yield from [(location, value)] if isinstance(value, str) else ()

    def _is_same(self, *location: str | int) -> bool:
        written = _look_up(self._typed, location)
        return written is not None and written == _look_up(self._described, location)

    def _clean(self, location: Location, clean: Callable[[str], _T], *present: _T) -> _T | None:
        """Return the stored form of a value, or None if it is absent or wrong."""
        if (raw := self._get(*location)) in present:
            return cast(_T, raw)
        with self._checking(location):
            return clean(raw) if raw else None
        return None

    def _read_variable(self, location: Location, usual: str) -> str:
        named = self._clean(location, lambda raw: clean_variable(raw, self._name))
        return named or (usual and to_fleet_variable(self._name, usual))

    def _read_models(self) -> tuple[ModelSpec, ...]:
        if self._is_same("models"):
            return self._current.models
        specs: list[ModelSpec] = []
        for location, _ in self._list("models"):
            with self._checking(location):
                specs += filter(None, [self._read_model(location, specs)])
        return tuple(sorted(specs, key=lambda each: get_args(ModelRole).index(each.role)))

    def _read_model(self, location: Location, earlier: list[ModelSpec]) -> ModelSpec | None:
        entry, index = self._get(*location), cast(int, location[-1])
        provider = self._clean((*location, "provider"), lambda raw: models.get_provider(raw).id)
        choice = ModelChoice(provider or models.COMPATIBLE)
        model_id = self._clean((*location, "model"), model.clean_model, *(each.model for each in self._current.models))
        window = self._clean((*location, "contextWindow"), model_facts.parse_window) or 0
        key = self._read_variable((*location, "key"), "")
        choice = replace(choice, model=model_id or "")
        choice = self._clean((*location, "url"), lambda raw: model.with_url(choice, raw)) or choice
        if any(self._document.has_problem((*self._root, *location, key)) for key in ("provider", "url", "model")):
            return None
        if not (provider or entry.get("url")):
            raise UsageError("A model needs its `provider`, or the `url` of its server.", "")
        others, stored = [each.choice for each in earlier], [each.choice for each in self._current.models]
        # The check of a server may have found its provider or its /v1, which the file need not repeat.
        if known := endpoints.find_by_address([*others, *stored], choice):
            choice = replace(choice, provider=known.provider, url=known.url)
        name = entry.get("name") or (known.endpoint_name if known else "")
        if name and not (known and name == known.endpoint_name and known not in others):
            name = endpoints.clean_name(name, choice, others)
        name = name or endpoints.place(choice, others).endpoint_name
        has_primary = any(each.role == "primary" for each in earlier)
        role: ModelRole = entry.get("role") or ("other" if has_primary else "primary")
        if role == "primary" and has_primary:
            raise UsageError("An earlier model is the primary.", "Give one of them the role `fallback` or `other`.")
        if any((each.name, each.model) == (name, choice.model) for each in earlier):
            raise UsageError("This model is listed twice.", "Keep one of them.")
        if key and any(each.name == name and each.key not in ("", key) for each in earlier):
            raise UsageError("The models at one server share one key.", "Name the same variable for each.")
        return ModelSpec(choice.provider, choice.model, choice.url, name, role, window, key, index)

    def _read_channels(self) -> Iterator[tuple[str, ChannelSpec]]:
        for key in self._get("channels") or {}:
            if self._is_same("channels", key):
                yield key, self._current.channels[key]
                continue
            with self._checking(("channels", key)):
                if (manifest := channels.get_manifest(key)).id != key:
                    raise UsageError("A channel's name is in lower case, with no space.", f"Write {manifest.id}.")
                yield key, self._read_channel(manifest)

    def _read_channel(self, manifest: ChannelManifest) -> ChannelSpec:
        location, present = ("channels", manifest.id), self._current.channels.get(manifest.id, ChannelSpec({}))
        entry, known = self._get(*location) or {}, [*(item.id for item in manifest.inputs), "stopped", "groups"]
        for key in entry.keys() - {*known, *present.settings}:
            self._document.report_unknown((*self._root, *location, key), known)
        settings = {key: value for key, value in present.settings.items() if key not in known}
        for item in manifest.settings:
            with self._checking((*location, item.id)):
                raw = ",".join(text for _, text in self._list(*location, item.id))
                if item.id not in entry and item.allowlist and not manifest.admits_by_pairing:
                    raise UsageError("It is missing.", "List who may talk to the bot, or write [] for nobody.")
                is_same = raw == present.settings.get(item.id)
                settings[item.id] = raw if is_same else clean_input(manifest, replace(item, variable=item.id), raw)
                if item.required and not settings[item.id] and (item.id in present.settings or not present.secrets):
                    raise UsageError(f"The {item.label} is missing.", item.help)
        if not self._document.has_problem((*self._root, *location)):
            settings |= channels.get_adapter(manifest.id).derive_settings(None, manifest.with_defaults(settings))
        defaults = manifest.with_defaults({})
        secrets = {}
        for item in manifest.secrets:
            if isinstance(entry.get(item.id), list):
                self._document.report((*self._root, *location, item.id), "It has to be one variable's name.")
                entry[item.id] = None
            secrets[item.id] = self._read_variable((*location, item.id), manifest.get_variable(item))
        return ChannelSpec(
            {key: value for key, value in settings.items() if value not in ("", defaults.get(key))},
            is_true(entry.get("stopped")),
            {rule.id: rule for rule in self._read_rules(manifest)},
            secrets,
        )

    def _read_rules(self, manifest: ChannelManifest) -> Iterator[GroupRule]:
        location = ("channels", manifest.id, "groups")
        for key, entry in (self._get(*location) or {}).items():
            with self._checking((*location, key)):
                group_id = clean_group_id(require_support(manifest.id), key, self._name)
                members = ",".join(text for _, text in self._list(*location, key, "members"))
                mention = (entry or {}).get("mention")
                yield GroupRule(group_id, clean_members(manifest, members, self._name), mention and is_true(mention))

    def _read_network(self) -> NetworkSpec:
        lists: dict[str, set[str]] = {"allow": set(), "private": set(), "deny": set()}
        for key, entries in lists.items():
            for location, raw in self._list("network", key):
                with self._checking(location):
                    entries.update([raw] if raw in getattr(self._current.network, key) else _parse_hosts(key, raw))
        return NetworkSpec(self._get("network", "mode") or "strict", *map(frozenset, lists.values()))

    def _read_tool_keys(self) -> dict[str, ToolKeySpec]:
        specs = {}
        for key in self._get("toolKeys") or {}:
            with self._checking(location := ("toolKeys", key)):
                variable = tool_keys.clean_variable(key)
                source, read_only = self._read_variable((*location, "from"), key), self._get(*location, "readOnly")
                places = (replace(each, read_only=is_true(read_only)) for each in self._read_places(variable, location))
                is_same = self._is_same(*location)
                specs[variable] = self._current.tool_keys[key] if is_same else ToolKeySpec(frozenset(places), source)
                if not (specs[variable].places or self._document.has_problem((*self._root, *location))):
                    # It has no host of its own, so `_complete_keys` finds where it goes.
                    specs[variable] = ToolKeySpec(frozenset([ToolKey(key, "", read_only=is_true(read_only))]), source)
        return specs

    def _read_places(self, variable: str, location: Location) -> Iterator[ToolKey]:
        for inner, entry in self._list(*location, "sentTo"):
            with self._checking(inner):
                host, header, query, field = (entry.get(key) or "" for key in ("host", "header", "query", "field"))
                preset = tool_keys.find_preset(variable)
                if entry.get("preset"):
                    if host or not preset or preset.id != entry["preset"]:
                        raise UsageError(f"That is not the preset of {variable}.", "Give a `host` in its place.")
                    yield ToolKey(variable, "", preset.id)
                    continue
                if not host:
                    raise UsageError("It has no `host`.", "Give one, and its `header`, `query` or `field`.")
                private = is_true(entry.get("private"))
                yield parse_key(variable, host, header=header, query=query, field=field, private=private)

    def _read_servers(self) -> dict[str, McpServer]:
        servers: dict[str, McpServer] = {}
        for key, entry in (self._get("mcp") or {}).items():
            with self._checking(location := ("mcp", key)):
                if mcp_input.fold_name(key) in map(mcp_input.fold_name, servers):
                    raise UsageError("The agent cannot tell this name from an earlier one.", "Rename one of them.")
                if self._is_same(*location):
                    servers[key] = self._current.mcp[key]
                    continue
                url, header, query = ((entry or {}).get(each) or "" for each in ("url", "header", "query"))
                command, keys = (tuple(text for _, text in self._list(*location, each)) for each in ("command", "keys"))
                transport = (url and entry.get("transport")) or mcp_input.guess_transport(url)
                server = mcp_input.clean_server(McpServer(key, url, command, keys, header, query, transport))
                servers[server.name] = server
        return servers

    def _complete_keys(
        self, specs: dict[str, ToolKeySpec], servers: dict[str, McpServer], network: NetworkSpec
    ) -> tuple[dict[str, ToolKeySpec], dict[str, McpServer]]:
        """Add the places that the file need not spell out: a remote MCP server's own host, and a preset's hosts."""
        placed = [key for spec in specs.values() for key in spec.places if key.host or key.preset]
        remote = {variable for server in servers.values() if server.url for variable in server.keys}
        for variable in specs.keys() - {key.variable for key in placed} - remote:
            with self._checking(("toolKeys", variable)):
                if not (preset := tool_keys.find_preset(variable)):
                    raise UsageError(f"Portside does not know where {variable} goes.", "Say where, under `sentTo`.")
                placed.append(ToolKey(variable, "", preset.id))
        draft = draft_sandbox(self._name, self._current.agent, None).with_record(private_hosts=tuple(network.private))
        for server in list(servers.values()):
            for variable in server.keys:
                with self._checking(("mcp", server.name)):
                    draft = draft.with_record(tool_keys=tuple(placed))
                    bound = mcp_keys.list_bindings(draft, variable)
                    if server.url and bound:
                        variable = bound[0].variable
                        server = servers[server.name] = replace(server, keys=(variable,))
                    if server.command and not (bound or tool_keys.find_preset(variable)):
                        raise UsageError(f"{variable} has no host.", "Say where it goes, under `toolKeys`.")
                    if not (bound if server.command else any(mcp_keys.is_binding_of(server, key) for key in bound)):
                        placed.append(bind_key(draft, server, variable, ""))
        completed = {}
        for variable, keys in tool_keys.group_by_variable(placed).items():
            spec = specs.get(variable) or ToolKeySpec(frozenset(), to_fleet_variable(self._name, variable))
            completed[variable] = replace(spec, places=frozenset(replace(k, read_only=spec.read_only) for k in keys))
        return completed, servers

    def _read_packages(self) -> tuple[str, ...]:
        names: set[str] = set()
        for location, raw in self._list("packages"):
            with self._checking(location):
                names.update([raw] if raw in self._current.packages else clean_packages([raw]))
        return tuple(sorted(names))

    def _read_shares(self) -> Iterator[tuple[str, ShareSpec]]:
        seen = set()
        for location, entry in self._list("shares"):
            with self._checking((*location, "path")):
                if not (path := entry.get("path")) or re.search("[\0\ud800-\udfff]", path):
                    raise UsageError("That is not a path.", "Name a folder, such as ~/Documents/notes.")
                if path not in self._current.shares:
                    path = os.path.realpath(self._folder / os.path.expanduser(path))  # noqa: PTH111 - Path's raises
                if path in seen:
                    raise UsageError("This folder is listed twice.", "Keep one of them.")
                seen.add(path)
                yield path, ShareSpec(is_true(entry.get("write")), is_true(entry.get("force")), cast(int, location[-1]))

    def _read_amounts(self, section: str, fields: Mapping[str, str], present: object) -> dict[str, Any]:
        return {
            field: getattr(present, field)
            if self._is_same(section, key)
            else self._clean((section, key), lambda raw, field=field: _parse_amount(field, raw)) or 0  # type: ignore[misc]
            for key, field in fields.items()
        }


def _look_up(value: Any, location: Location) -> Any:
    for key in location:
        if isinstance(value, list):
            value = value[key] if isinstance(key, int) and key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def _parse_hosts(key: str, raw: str) -> Iterator[str]:
    for typed in network_rules.parse_hosts([raw], private=key == "private"):
        if key != "allow" and typed.is_preset:
            raise UsageError("A preset can only be allowed.", "Name each host.")
        if key == "private":
            yield from map(str, typed.services)
        elif not typed.entry:
            if key == "allow" and not typed.has_port and (question := network_presets.suggest(typed.host)):
                raise UsageError("That is not a public host, nor a preset.", f"{question}Your own go under `private`.")
            raise UsageError("That host is on a private network.", "It is closed unless it is listed under `private`.")
        elif key == "deny" and ":" in typed.entry:
            raise UsageError("A host is denied with all its ports.", "Leave out the port.")
        else:
            yield typed.entry


def _parse_amount(field: str, raw: str) -> float:
    flag = "--" + field.removesuffix("_bytes").removesuffix("_usd").replace("_", "-")
    if field in BUDGET_FIELDS.values():
        return amounts.parse_dollars(raw, flag) if field.endswith("_usd") else amounts.parse_tokens(raw, flag)
    return {"cpus": limits.parse_cpus, "processes": limits.parse_processes}.get(field, limits.parse_size)(flag, raw)
