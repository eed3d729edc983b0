"""A fleet file as people write it means what they meant, or is refused with each problem's line."""

import re

import pytest

from portside.domain.network_rules import parse_hosts
from portside.errors import UsageError
from portside.flows.configure.network import add_hosts
from portside.flows.core.context import Context
from portside.flows.fleet.diff import list_changes
from portside.flows.fleet.hidden import Hider
from portside.flows.fleet.plan import make_plan
from portside.flows.fleet.spec import Overrides, SandboxSpec
from portside.services import Services
from tests.flows.fleet.test_round_trip import Silent
from tests.support.fleet import make_secret
from tests.support.harness.user import User

TOKEN = make_secret("TELEGRAM")
HEAD = "sandboxes:\n  ada:\n    models: [{provider: ollama, model: qwen3}]\n"
TELEGRAM = "    channels:\n      telegram:\n        allowedIds: 42\n"


@pytest.fixture
def plan(tmp_path):
    def make(text, **env):
        context = Context(Services.from_env(), Silent(), env)
        return make_plan(context, text, tmp_path / "fleet.yaml", start=True)

    return make


@pytest.mark.parametrize(
    ("rest", "line", "message"),
    [
        ("    netwrok: {}", 4, "Did you mean network?"),
        ("    browser: true\n    browser: false", 5, "on line 4 too"),
        ("    browser: maybe", 4, "true or false"),
        ("    limits: 2G", 4, "`name: value` lines"),
        ("    limits: {memory: 1M}", 4, "Give `memory` that or more"),
        ("    budget: {daily: 2026-01-01}", 4, "`daily` needs an amount"),
        ("    agent: !env AGENT", 4, "no YAML tag"),
        ("    overrides: {mode: off}", 4, "switch or text"),
        ("    overrides: {a: <secret:ADA__A>}", 4, "ADA__A is not set"),
        ("    network: {allow: ['localhost:9123']}", 4, "private"),
        ("    network: {allow: [a.example], deny: [a.example]}", 4, "in one place"),
        ("    network: {deny: ['a.example:8443']}", 4, "Leave out the port"),
        ("    budget: {dailyTokens:2M}", 4, "Put a space after `dailyTokens:`"),
        ("  bob: {models: [{provider: opnai, model: gpt-5}]}", 4, "Did you mean openai?"),
        ("    network: {allow: [pypy]}", 4, "Did you mean the preset pypi?"),
        (f"{TELEGRAM}        botToken: BOT\nsecrets:\n  BOT: {{command: [./absent]}}", 9, "no program ./absent"),
        ("    shares:\n      - path: /", 5, "Cannot share"),
        ("    toolKeys: {MY_KEY: }", 4, "does not know where MY_KEY goes"),
        ("    toolKeys: {MY_KEY: {sentTo: [{host: 'http://a.example', header: X-Key}]}}", 4, "only over HTTPS"),
        (f"    mcp: {{a: {{url: 'https://a.example/{TOKEN}'}}}}", 4, "looks like a key"),
        ("    channels: {whatsapp: }", 4, "scanning a code"),
        ("  bob: {models: [{provider: chatgpt, model: gpt-5}]}", 4, "needs a browser"),
        ("  bob: {agent: hermes}", 4, "needs a primary model"),
        ("  Ada: {}", 4, "same name"),
        (TELEGRAM, 5, "ADA__TELEGRAM_BOT_TOKEN is not set"),
        (f"{TELEGRAM}        botToken: {TOKEN}", 7, "a secret does not belong"),
        (f"{TELEGRAM}        botToken: op://bots/ada/token", 7, "is a reference"),
        (f"{TELEGRAM}        '{TOKEN}': 1", 7, "no such setting"),
        (f"{TELEGRAM}        allowedIDs: 1", 7, "Did you mean allowedIds?"),
        (f"{TELEGRAM}        groups: {{42: }}", 7, "not the id of a Telegram group"),
    ],
)
def test_a_problem_has_its_line_and_quotes_no_secret(plan, rest, line, message):
    with pytest.raises(UsageError) as refusal:
        plan(HEAD + rest)
    assert re.search(rf"line {line}, .*{re.escape(message)}", refusal.value.text), refusal.value.text
    assert TOKEN not in refusal.value.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "is empty"),
        (f"{HEAD}<<<<<<< HEAD\n=======\n>>>>>>> main\n", "Line 4 of the fleet file is a git conflict marker"),
        ("- ada\n", "not a fleet file"),
        ("version: 2\nsandboxes: {}", "newer Portside"),
        (f"```yaml\n{HEAD}```", "Take out the ```"),
        (f"{HEAD}{TELEGRAM}        groups: {{-1001: {{members: *}}}}", "starts with an asterisk"),
        (f"{HEAD}    network:\n      allow:\n        - *.example.com\n", "starts with an asterisk"),
        ("sandboxes:\n\tada: {}", "Indent with spaces"),
        (f"{HEAD}---\n{HEAD}", "one YAML document"),
    ],
)
def test_an_unreadable_file_says_why(plan, text, message):
    with pytest.raises(UsageError) as refusal:
        plan(text)
    assert message in refusal.value.text


@pytest.mark.parametrize(("key", "is_missing"), [("allowedIDs", False), ("'allowedIds:42'", False), ("colour", True)])
def test_a_misspelt_setting_is_not_also_missing(plan, key, is_missing):
    with pytest.raises(UsageError) as refusal:
        plan(f"{HEAD}    channels:\n      telegram:\n        {key}: 42\n", ADA__TELEGRAM_BOT_TOKEN=TOKEN)
    assert "no such setting" in refusal.value.text
    assert ("It is missing" in refusal.value.text) is is_missing, refusal.value.text


@pytest.mark.parametrize(
    ("entry", "count"),
    [
        ("{models: [{provider: ollama, modle: qwen3}]}", "1 problem"),
        ("{model: [{provider: ollama, model: qwen3}]}", "1 problem"),
        ("{models: [{provider: ollama, model: qwen3}], shares: [{pth: /srv}]}", "1 problem"),
        ("{models: [{provider: ollama, model: qwen3}], browsr: true, browser: maybe}", "2 problems"),
    ],
)
def test_a_misspelt_key_is_one_problem_anywhere_and_hides_none_of_a_written_key(plan, entry, count):
    with pytest.raises(UsageError) as refusal:
        plan(f"{HEAD}  bob: {entry}")
    assert f"has {count}:" in refusal.value.text and "Did you mean" in refusal.value.text, refusal.value.text


def test_a_pasted_link_denies_its_host(plan):
    (ada,) = plan(HEAD + "    network: {deny: [https://de.wikipedia.org/wiki]}").sandboxes
    assert ada.wanted.network.deny == {"de.wikipedia.org"}


def test_yaml_keeps_its_hands_off_ids_and_anchors_work(plan):
    text = """
x-base: &base
  models: [{provider: ollama, model: 3.10}]
  browser: yes
  packages: [no, 2026-01-01]
sandboxes:
  no:
    <<: *base
    browser: off
    overrides: {day: 2026-02-30, at: 12:30, zip: 01234, on: true}
    channels:
      telegram: {botToken: $TOKEN, allowedIds: [42], groups: {-1001234567890: {mention: no}}}
      whatsapp: {allowedIds: +4915112345678, stopped: true}
  007: *base
"""
    first, second = (each.wanted for each in plan(text, TOKEN=TOKEN).sandboxes)
    assert (first.name, first.browser, second.name, second.browser) == ("no", False, "007", True)
    assert (first.models[0].model, first.packages) == ("3.10", ("2026-01-01", "no"))
    assert first.overrides == {"day": "2026-02-30", "at": "12:30", "zip": "01234", "on": True}
    assert first.channels["telegram"].groups["-1001234567890"].mention is False
    assert first.channels["whatsapp"].settings == {"allowedIds": "+4915112345678"}


@pytest.mark.parametrize(
    ("named", "message"),
    [("", "cannot be the secret of several"), (", botToken: TELEGRAM_BOT_TOKEN", "would have the same bot")],
)
def test_two_sandboxes_never_get_one_bot(plan, named, message):
    entry = f"{{models: [{{provider: ollama, model: qwen3}}], channels: {{telegram: {{allowedIds: 42{named}}}}}}}"
    assert plan(f"sandboxes:\n  ada: {entry}", TELEGRAM_BOT_TOKEN=TOKEN).sandboxes
    with pytest.raises(UsageError, match=message):
        plan(f"sandboxes:\n  ada: &bot {entry}\n  bob: *bot", TELEGRAM_BOT_TOKEN=TOKEN)


@pytest.mark.parametrize(
    "value",
    [
        {"password": "hunter2"},
        {"db": "postgres://me:hunter2@db.example/x"},
        {"url": "https://mcp.example/s/hunter2abcdefghijklmnop1234/mcp"},
        {"url": "https://mcp.example/mcp?key=hunter2"},
        {"args": ["--api-key", "hunter2"]},
        {"headers": {"Cookie": "session=hunter2"}},
        {"env": {"SERVICE": "hunter2abcdefghijklmnop1234"}},
        {"sk-hunter2abcdefghijklmnop1234": 1},
    ],
)
def test_a_secret_in_the_overrides_is_hidden(value):
    kept = {"maxTokens": 4096, "apiKey": "${MY_KEY}", "model": "claude-sonnet-4-5-20250929"}
    shown = Hider("ada").hide({"overrides": value | kept})
    assert "hunter2" not in str(shown).lower()
    assert kept.items() <= shown["overrides"].items()


def test_a_file_that_was_copied_from_a_page_means_the_same(plan):
    text = f"version: '1'\n{HEAD}    packages:\n      - jq\n"
    copied = text.replace(": ", ":\u00a0").replace("- ", "-\u00a0").replace("  ", "\u00a0\u00a0")
    assert plan(copied).sandboxes[0].wanted == plan(text).sandboxes[0].wanted


def test_a_cap_in_dollars_with_no_price_is_found_before_any_change(plan, tmp_path):
    text = "sandboxes: {ada: {models: [{provider: openai, model: unheard-of}], budget: {daily: 5}}}"
    env = {"OPENAI_API_KEY": make_secret("OPENAI")}
    assert "no known price" in plan(text, **env).sandboxes[0].warnings[0]
    assert plan(text.replace("unheard-of", "gpt-5-mini"), **env).sandboxes[0].warnings == []
    with pytest.raises(UsageError, match=r"ada.budget: .*no known price.*dailyTokens"):
        make_plan(Context(Services.from_env(), Silent(), env, verify=False), text, tmp_path / "f", start=True)


def test_network_allow_suggests_a_preset_too(plan):
    context, sandbox = Context(Services.from_env(), Silent(), {}), plan(HEAD).sandboxes[0].sandbox
    with pytest.raises(UsageError) as refusal:
        add_hosts(context, sandbox, parse_hosts(["pypy"]), private=False)
    assert refusal.value.remedy.startswith("Did you mean the preset pypi?")


def test_a_switch_is_not_a_number():
    before, after = (SandboxSpec("ada", "hermes", overrides=Overrides(a={"b": value})) for value in (0, False))
    assert [change.setting for change in list_changes(before, after)] == ["overrides.a.b"]


def test_every_problem_is_listed_and_nothing_is_created(tmp_path):
    user = User(tmp_path, lambda: [TOKEN])
    text = f"{HEAD}  bob:\n    models: [{{provider: openai, model: gpt-5}}]\n    brwoser: true\n{TELEGRAM}"
    (path := tmp_path / "fleet.yaml").write_text(f"{text}    limits: {{cpus: many}}\n")
    error = user.run("apply", path, "--yes", "--no-start", code=2, TELEGRAM_BOT_TOKEN="op://bots/bob/token").err
    assert re.findall(r"line (\d+),", error) == ["5", "6", "8", "10"]
    assert "is a reference to a secret" in error
    assert user.states() == {}
    assert "Is a directory" in user.run("apply", tmp_path, code=2).err
