"""An agent's own files, in any shape, at an eject: the config reads back, admits no stranger and holds no key."""

import json
from pathlib import Path
from types import SimpleNamespace

import yaml

from portside.errors import Failure
from portside.legacy.eject.inputs import Credential
from portside.legacy.eject.variables import Variables, parse_variables
from portside.legacy.exporters import find_exporter
from portside.legacy.exporters.base import ExportSource
from portside.spec import AgentInputs, ChannelInputs, ModelInputs
from tests.fuzz import calls, shapes

MODEL = ModelInputs("custom", "openai-chat", "https://a.test/v1", "m", "model-placeholder")
SETTINGS = {"allowedIds": calls.PERSON, "groupPolicy": "allowlist", "requireMention": "1"}
CHANNELS = {"telegram": ChannelInputs(SETTINGS, {"botToken": "1:bot-placeholder"}, "", "ab", ())}
INPUTS = AgentInputs("ada", "1", Path("/cache"), MODEL, CHANNELS, {}, "UTC", "local")
CREDENTIALS = [
    Credential("model-placeholder", "MODEL_API_KEY", "the model's key", calls.SECRET),
    Credential("1:bot-placeholder", "TELEGRAM_BOT_TOKEN", "the bot's token", f"1:{calls.SECRET}"),
]
UNCHANGED = SimpleNamespace(translate=str, translate_setting=str)
SAVED = {
    "_portside": {"managed": [["model", "default"]], "defaults": {"agent": {"max_turns": 5}}},
    "agent": {"max_turns": 6, "system_prompt": f"Use {calls.SECRET} or ${{PORTSIDE_DOLLAR}}."},
    "mcp_servers": {"s": {"command": "npx", "env": {"API_KEY": "key-of-a-server"}}},
    "platforms": {"telegram": {"extra": {"allow_from": ["7"]}}},
    "telegram": {"require_mention": False},
    "terminal": {"env_passthrough": ["A"]},
}
OWN = {"GATEWAY_ALLOW_ALL_USERS": "true", "TELEGRAM_ALLOWED_USERS": "7", "TELEGRAM_HOME_CHANNEL": "1", "A": "b c#$"}
OWN |= {"SIGNAL_ALLOWED_USERS": "7"}
SEEDS = shapes.seeds({"config": SAVED, "env": OWN}, {"config": {"skills": {"a": ["b"]}}, "env": {"A_TOKEN": "c" * 20}})
mutate = shapes.mutator(SEEDS, "legacy/exporters")


def feed(data):
    files = shapes.document_in(data)
    own = files.get("env") if isinstance(files.get("env"), dict) else {}
    text = "".join(f"{name}={value}\n" for name, value in own.items()).encode(errors="replace").decode()
    source = ExportSource(INPUTS, {}, parse_variables(text), yaml.safe_dump(files.get("config")))
    for agent, load in (("hermes", yaml.safe_load), ("openclaw", json.loads)):
        exporter, variables = find_exporter(agent), Variables(CREDENTIALS)
        document = variables.adopt(exporter.render(source), {}, UNCHANGED)
        config = exporter.format_config(document)
        assert repr(load(config)) == repr(document) and "-placeholder" not in config
        assert not any(calls.SECRET in str(each) for each in _list_values(document))
        try:
            env = parse_variables(variables.format(exporter.quote_variable, with_secrets=True))
        except Failure as failure:
            assert failure.remedy and agent == "openclaw"
            continue
        assert f"1:{calls.SECRET}" in env.values()
        if agent == "hermes":
            assert env["TELEGRAM_ALLOWED_USERS"] == calls.PERSON and env.get("GATEWAY_ALLOW_ALL_USERS") != "true"
            assert "SIGNAL_ALLOWED_USERS" not in env
        else:
            assert document["channels"]["telegram"]["allowFrom"] == [calls.PERSON]


def _list_values(node):
    if not isinstance(node, dict | list):
        return [node]
    return [value for each in (node.values() if isinstance(node, dict) else node) for value in _list_values(each)]
