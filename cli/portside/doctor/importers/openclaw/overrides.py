"""The rest of the config, as overrides: no secret, no path of the old machine, and nothing that Portside decides."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from portside.agents.openclaw.config import STATE
from portside.doctor.importers.bare import as_text, names_secret
from portside.doctor.importers.base import Remark
from portside.doctor.importers.openclaw.access import Account
from portside.doctor.importers.openclaw.channels import WECHAT
from portside.doctor.importers.openclaw.config import VARIABLE, Config, is_reference, listed, section
from portside.doctor.importers.openclaw.layout import Layout, agent_entries
from portside.doctor.importers.openclaw.model import PROVIDER, Model

Place = tuple[str | int, ...]
SCHEMA = Path(__file__).with_name("settings.schema.json")
# Read elsewhere, or with no meaning in a sandbox. They go without a word.
SPENT = ("$schema", "meta", "wizard", "update", "telemetry", "discovery", "auth", "secrets")
# Ways in and out that the sandbox has its own of.
REPLACED = ("gateway", "proxy", "nodeHost", "cloudWorkers", "desktop")
_IN_THE_PLAN = re.compile(
    r"commands\.ownerAllowFrom|gateway\.(mode|bind|port|auth)|agents\.defaults\.(workspace|model\.primary)"
    r"|agent\.(workspace|model)|models\.(mode|catalogRefresh)|plugins\.(installs|allow|enabled)"
    r"|channels\..*\.(allowFrom|groupAllowFrom|groupPolicy|dmPolicy|users|roles)"
    r"|channels\.[^.]+\.(enabled|name|configWrites|dm|botToken|appToken|token|tokenFile|mode|authDir|selfChatMode"
    r"|homeserver|userId|accessToken|encryption|autoJoin|appId|appPassword|tenantId|webhook\w*|serviceAccount\w*"
    r"|audience|audienceType|appPrincipal)"
)
_NO_USE = re.compile(
    rf"({'|'.join(REPLACED)})\.[^.]+|agents\.(defaults|entries\.[^.]+)\.sandbox|hooks\.(?!internal)[^.]+|session\.store"
    r"|plugins\.(load|deny)|tools\.exec\.(host|node)|tools\.web\.search\.provider|browser\.executablePath"
    r"|channels\.[^.]+\.(proxy|apiRoot|network|dangerouslyAllowNameMatching)|env\.shellEnv"
    r"|env\.vars\.(PATH|HOME|NODE_\w+|OPENCLAW_\w+|SSL_\w+|(?i:\w+_proxy))"
)
_NAMES_MODEL = re.compile(r"model|\w+Model|primary|fallbacks")
_NAMES_PATH = re.compile(r"(path|dir|file|root|cwd|command)s?$", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:\\")
_REASONS = {
    "secret": "These secrets are left out, and `portside secrets add` can bind them",
    "path": "These settings name a path outside the install, and are left out",
    "model": "These settings need another model provider, and are left out",
    "unset": "These settings use a variable that is not set, and are left out",
    "no use": "These settings do not apply in a sandbox, and are left out",
    "refused": "The OpenClaw that Portside runs would refuse these settings, so they are left out",
}
_GONE = object()


class Overrides:
    def __init__(
        self,
        config: Config,
        layout: Layout,
        model: Model,
        accounts: dict[str, Account],
        hidden: set[str],
        bound: set[str],
    ) -> None:
        """No `hidden` secret is carried. The loss of one is reported unless it is `bound`."""
        self._config, self._layout, self._model, self._accounts = config, layout, model, accounts
        self._hidden, self._bound = hidden, bound
        self._left: dict[str, list[str]] = {}
        self._models: list[str] = []

    def text(self, adopted: Collection[str]) -> str:
        """`adopted` are the places whose keys became tool keys, and so are no loss."""
        document = section(self._carried(self._arranged(), ()))
        self._list_models(document)
        # Portside's own default would start each person a new conversation, and hide the old one.
        document["session"] = {"dmScope": "main"} | section(document, "session")
        self._drop_refused(document)
        for reason, places in self._left.items():
            if lost := [place for place in dict.fromkeys(places) if place not in adopted]:
                self._config.say(Remark("skipped", f"{_REASONS[reason]}: {', '.join(lost)}."))
        return json.dumps(document, indent=2) + "\n"

    def _arranged(self) -> dict[str, Any]:
        """The config in today's layout, with one account for each channel and one model provider."""
        old = self._config.document
        document = {key: value for key, value in old.items() if key not in (*SPENT, *self._accounts)}
        document["env"] = {"vars": self._config.own_variables, "shellEnv": section(old, "env").get("shellEnv")}
        document["channels"] = {"defaults": section(old, "channels", "defaults")}
        document["channels"] |= {key: each.block for key, each in self._accounts.items() if key != WECHAT}
        self._leave("model", ("channels", "modelByChannel"), when=section(old, "channels", "modelByChannel"))
        document["agents"] = self._agents()
        document["bindings"] = list(self._bindings())
        plugins = section(old, "plugins")
        channels = {*self._accounts, *section(old, "channels")}
        entries = {key: each for key, each in section(plugins, "entries").items() if key not in channels}
        document["plugins"] = plugins | {"entries": entries}
        providers = section(old, "models", "providers")
        for name in providers:
            self._leave("model", ("models", "providers", name), when=name != self._model.provider)
        tuning = {
            key: value
            for key, value in section(providers, self._model.provider).items()
            if key in ("models", "timeoutSeconds", "maxTokens", "params", "headers")
        }
        document["models"] = section(old, "models") | {"providers": {PROVIDER: tuning}}
        return document

    def _agents(self) -> dict[str, Any]:
        entries = agent_entries(self._config.document)
        for persona in self._layout.personas:
            if (entry := entries.get(persona.id)) is not None:
                entry.pop("agentDir", None)
                entry["workspace"] = f"{STATE}/{persona.new_workspace}"
        if first := next(iter(entries.values()), None):
            # Its model is now the sandbox's, which `portside model set` must be able to change.
            first["model"] = {key: value for key, value in section(first, "model").items() if key != "primary"}
        agents = {key: value for key, value in section(self._config.document, "agents").items() if key != "list"}
        defaults = section(agents, "defaults")
        if len(entries) > 1 and "ownership" not in agents:
            next(iter(entries.values()))["default"] = True
        return agents | {"defaults": defaults | {"model": section(defaults, "model")}, "entries": entries}

    def _bindings(self) -> Iterator[Any]:
        for at, binding in enumerate(listed(self._config.document.get("bindings"))):
            match = section(binding, "match")
            account, name = self._accounts.get(as_text(match.get("channel"))), match.get("accountId", "*")
            if account and name in ("*", account.name):
                kept = name == "*" or account.key == WECHAT
                yield binding if kept else binding | {"match": match | {"accountId": "default"}}
            else:
                self._leave("no use", ("bindings", at))

    def _carried(self, value: Any, place: Place) -> Any:
        dotted, name = ".".join(map(str, place)), next((each for each in reversed(place) if isinstance(each, str)), "")
        if value is None or _IN_THE_PLAN.fullmatch(dotted):
            return _GONE
        if _NO_USE.fullmatch(dotted):
            return self._leave("no use", place)
        if is_reference(value) or (name == "headers" and value) or (isinstance(value, str) and names_secret(name)):
            return self._leave("secret", place, when=as_text(value) not in self._bound)
        if isinstance(value, list):
            items = [self._carried(item, (*place, at)) for at, item in enumerate(value)]
            return [item for item in items if item is not _GONE] or (_GONE if value or len(place) == 1 else [])
        if isinstance(value, dict):
            return self._carried_object(value, place, name)
        return self._carried_text(value, place, name) if isinstance(value, str) else value

    def _carried_object(self, value: dict[str, Any], place: Place, name: str) -> Any:
        losses, kept = sum(map(len, self._left.values())), {}
        for key, item in value.items():
            new = self._renamed(key, (*place, key)) if name == "models" and place[0] == "agents" else key
            if new is not _GONE and (carried := self._carried(item, (*place, key))) is not _GONE:
                kept[new] = carried
        # Without its key or its files, a server would only fail.
        if place[:-1] == ("mcp", "servers") and sum(map(len, self._left.values())) > losses:
            return self._leave("no use", place)
        # Among groups and models, an empty entry still says that it is there.
        is_entry = len(place) > 1 and place[-2] in ("groups", "guilds", "channels", "models", "entries", "topics")
        return kept if kept or (is_entry and len(place) > 2) else _GONE

    def _carried_text(self, text: str, place: Place, name: str) -> Any:
        if any(secret in text for secret in self._hidden):
            return self._leave("secret", place, when=text.strip() not in self._bound)
        if any(not found[1] for found in VARIABLE.finditer(text)):
            return self._leave("unset", place)
        if place[0] == "agents" and (_NAMES_MODEL.fullmatch(name) or "modelPolicy" in place):
            return self._renamed(text, place)
        if place[-2:] == ("heartbeat", "target") and text not in ("last", "none", "owner", *self._accounts):
            return self._leave("no use", place)
        if place[:2] == ("plugins", "slots") and text not in ("none", "memory-core", "legacy"):
            return self._leave("refused", place)
        moved = self._layout.moved(re.sub(r"^~/\.(openclaw|clawdbot)(?=/)", str(self._config.state), text))
        # `/new` is a command, and no path.
        is_path = _ABSOLUTE.match(moved) and (_NAMES_PATH.search(name) or re.match(r"\S+[/\\]", moved))
        if is_path and not moved.startswith((STATE, "/usr/bin/", "/bin/")):
            return self._leave("path", place)
        return moved

    def _renamed(self, reference: str, place: Place) -> Any:
        if (renamed := self._model.renamed(reference)) is None:
            return self._leave("model", place)
        self._models += [renamed.partition("/")[2]] if "/" in renamed and "*" not in renamed else []
        return renamed

    def _list_models(self, document: dict[str, Any]) -> None:
        """OpenClaw knows no model of the sandbox's provider that is not listed."""
        if not (choice := self._model.choice):
            return
        provider = section(document, "models", "providers", PROVIDER)
        described = {
            as_text(each["id"]): {key: value for key, value in each.items() if key not in ("api", "baseUrl")}
            | {"name": each.get("name") or each["id"]}
            for each in map(section, listed(provider.get("models")))
            if "id" in each
        }
        names = dict.fromkeys([choice.model, *self._models, *described])
        if described or len(names) > 1:
            sees = {"input": ["text", "image"]} if choice.provider in ("openai", "anthropic", "gemini") else {}
            provider["models"] = [described.get(name, {"id": name, "name": name} | sees) for name in names]
            document["models"] = section(document, "models") | {"providers": {PROVIDER: provider}}

    def _drop_refused(self, document: dict[str, Any]) -> None:
        import jsonschema

        validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_bytes()))
        while places := {place for error in validator.iter_errors(document) for place in _faults(error)}:
            # The last first, so that no removal moves another.
            for place in sorted(places, reverse=True):
                holder: Any = document
                for step in place[:-1]:
                    holder = holder[step]
                del holder[place[-1]]
                self._leave("refused", place)

    def _leave(self, reason: str, place: Place, when: object = True) -> object:
        if when:
            self._left.setdefault(reason, []).append(".".join(map(str, place)).removeprefix("env.vars."))
        return _GONE


def _faults(error: Any) -> list[Place]:
    """The least that has to go."""
    place = tuple(error.absolute_path)
    if error.validator != "additionalProperties":
        return [place]
    return [(*place, key) for key in error.instance if key not in error.schema.get("properties", {})]
