"""`describe` and `apply` agree on every setting, whatever a sandbox had before."""

import random
from contextlib import nullcontext

import pytest
import yaml

from portside.flows.core.context import Context
from portside.flows.fleet.apply import apply_plan
from portside.flows.fleet.describe import build_document, format_yaml
from portside.flows.fleet.plan import make_plan
from portside.services import Services
from portside.store import Store
from tests.support import fleet
from tests.support.harness import nemoclaw
from tests.support.harness.user import PLUGINS, User, validator

FURTHER_MODELS = [
    {"provider": "anthropic", "model": "claude-sonnet-4-5", "role": "fallback"},
    {"provider": "openai", "model": "gpt-5", "contextWindow": "200k"},
    {"url": "https://lab.example/v1", "name": "lab", "model": 3.10, "key": "ADA__PORTSIDE_MODEL_KEY__LAB"},
    {"provider": "ollama", "model": "qwen3:8b", "role": "fallback"},
    {"provider": "chatgpt", "model": "gpt-5"},
]
TOOL_KEYS = {
    "GITHUB_TOKEN": {"readOnly": True},
    "BRAVE_API_KEY": {"sentTo": [{"preset": "brave"}, {"host": "search.example", "header": "X-Key"}]},
    "MAPS_KEY": {"sentTo": [{"host": "maps.example", "query": "key"}, {"host": "b.example:8443", "field": "a.key"}]},
    "HOME_KEY": {"sentTo": [{"host": "localhost:9123", "header": "Authorization", "private": True}]},
}
SERVERS = {
    "notes": {"url": "https://notes.example/mcp", "keys": ["NOTES_KEY"]},
    "events": {"url": "https://events.example/e", "transport": "sse", "keys": ["EVENTS_KEY"], "query": "api_key"},
    "search": {"command": ["npx", "-y", "a search", 8080], "keys": ["EXA_API_KEY"]},
}
OVERRIDES = {"mode": "off", "at": "12:30", "n": 1.5, "on": [True, None, 1e-09], "text": "a\n é\u202e\n", "o": {}}


def make_entry(folder, pick):
    """`pick` chooses some of a list's items."""

    def some(options):
        return {key: options[key] for key in pick(list(options))}

    for name in ("a/notes", "b/notes", "é b"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    network = {
        "mode": "open",
        "allow": pick(["github", "Docs.example", "*.cdn.example", "mail.example:993"]),
        "private": pick(["localhost:9124", "localhost:9125"]),
        "deny": pick(["gist.cdn.example", "*.ads.example"]),
    }
    shares = [{"path": "a/notes"}, {"path": "b/notes", "write": True}, {"path": "é b", "force": True}]
    return {"agent": "tiny", "engine": "bubblewrap", "models": [fleet.MODEL, *pick(FURTHER_MODELS)]} | some(
        {
            "channels": {
                key: entry | {name: value for name, value in some({"stopped": True}).items() if key == "slack"}
                for key, entry in some(fleet.SETTINGS).items()
            },
            "network": some(network),
            "toolKeys": some(TOOL_KEYS),
            "mcp": some(SERVERS),
            "packages": pick(["ffmpeg", "jq", "no"]),
            "browser": True,
            "shares": pick(shares),
            "limits": some({"memory": "2.3G", "cpus": 0.5, "processes": 1024, "disk": "10G"}),
            "budget": some({"dailyTokens": "500k", "monthlyTokens": 20_000_000}),
            "overrides": some(OVERRIDES),
        }
    )


class Silent:
    interactive = can_show_code = False

    def say(self, *_, **__):
        pass

    done = warn = say

    def working(self, label):
        return nullcontext()


def apply(services, text, folder, env):
    context = Context(services, Silent(), env, verify=False, assume_yes=True)
    plan = make_plan(context, text, folder / "fleet.yaml", start=False)
    assert [failure.text for _, failure in apply_plan(context, plan) if failure] == []
    return [change for each in plan.sandboxes for change in each.changes]


@pytest.mark.long
def test_a_sandbox_ends_as_a_new_one_would_whatever_it_had(tmp_path, monkeypatch, long):
    monkeypatch.syspath_prepend(PLUGINS)
    chance, changed = random.Random(0), Services(Store(tmp_path / "changed"))
    for step in range(40 if long else 4):
        entry = make_entry(tmp_path / "shared", lambda options: [each for each in options if chance.random() < 0.7])
        text, env = yaml.safe_dump({"sandboxes": {"ada": entry}}), fleet.make_secrets("ada", entry)
        fresh = Services(Store(tmp_path / f"fresh-{step}"))
        for services in (changed, fresh):
            assert apply(services, text, tmp_path / "shared", env)
            assert apply(services, text, tmp_path / "shared", {}) == []
            assert apply(services, format_yaml(build_document(services, ())), tmp_path, env) == []
        described = [build_document(each, ())["sandboxes"]["ada"] for each in (changed, fresh)]
        for each in described:
            each.get("shares", []).sort(key=str)
        assert described[0] == described[1]


def test_another_machine_gets_the_same_fleet(tmp_path):
    entry = make_entry(tmp_path / "one", list)
    secrets = fleet.make_secrets("ada", entry)
    one, other = (User(tmp_path / name, secrets.values) for name in ("one", "other"))
    one.run("apply", fleet.write(one, {"ada": entry}), "--yes", "--no-verify", "--no-start", **secrets)
    (path := tmp_path / "described.yaml").write_text(text := one.run("describe").out)
    described = yaml.safe_load(text)
    validator("fleet").validate(described)
    assert described["sandboxes"]["ada"].keys() == entry.keys()
    assert described["sandboxes"]["ada"]["channels"].keys() == fleet.SETTINGS.keys()
    assert described["sandboxes"]["ada"]["overrides"] == OVERRIDES
    before = one.files()
    assert one.json("apply", path) == {"changes": []}
    assert one.files() == before
    other.run("apply", path, "--yes", "--no-verify", "--no-start", **secrets)
    assert other.run("describe", "ada").out == text
    assert one.leaks() == []


def test_an_import_stores_no_reference_as_its_key(tmp_path):
    user, reference = User(tmp_path), "op://bots/ada/token"
    rows, credentials = {"ada": nemoclaw.telegram_row(reference)}, {"TELEGRAM_BOT_TOKEN": reference}
    source = nemoclaw.write(tmp_path / "nemoclaw", rows, credentials=credentials)
    user.run("doctor", "migrate", "--from", source, "--yes", code=None)
    (path := tmp_path / "fleet.yaml").write_text(user.run("describe", "ada").out)
    assert "is a reference" in user.run("apply", path, "--yes", code=2, ADA__TELEGRAM_BOT_TOKEN=reference).err
    assert reference.encode() not in user.files().values()


def test_an_import_with_no_secrets_or_model_needs_none(tmp_path):
    user = User(tmp_path)
    rows = {
        "ada": nemoclaw.telegram_row("1:token"),
        "bob": nemoclaw.planned(nemoclaw.entry("signal", number="1"), nemoclaw.entry("slack", stopped=True)),
        "eve": nemoclaw.row(agent="another-agent"),
    }
    user.run("doctor", "migrate", "--from", nemoclaw.write(tmp_path / "nemoclaw", rows), "--yes", code=None)
    (path := tmp_path / "fleet.yaml").write_text(user.run("describe").out)
    assert user.json("apply", path) == {"changes": []}
    entries = yaml.safe_load(path.read_text())["sandboxes"]
    assert entries.keys() == rows.keys()
    entries["bob"]["packages"] = ["jq"]
    changes = user.json("apply", fleet.write(user, entries), "--yes")["changes"]
    assert changes == [{"sandbox": "bob", "setting": "packages", "from": None, "to": ["jq"]}]
