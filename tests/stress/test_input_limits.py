"""Input past a limit is refused by the limit's name, and costly input under it is read, both under caps.

An ordinary run takes the cases of QUICK, and `--long` takes them all.
"""

import base64
import gzip
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from tests.support.harness import nemoclaw
from tests.support.harness.archives import archive, member
from tests.support.harness.capped import capped_user

pytestmark = pytest.mark.long

MIB = 1 << 20
TOKEN = "7001:" + "canary" * 6
REGISTRY, CREDENTIALS = ".nemoclaw/sandboxes.json", ".nemoclaw/credentials.json"
OPENCLAW, YAML, ENV = ".openclaw/openclaw.json", ".hermes/config.yaml", ".hermes/.env"


def oversized(path):
    path.write_bytes(b"")
    os.truncate(path, 64 * MIB + 1)


def endless(path):
    path.symlink_to("/dev/zero")


def nested(levels):
    return "[" * levels + "]" * levels


def doubling(first, step):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {step.replace('*', f'*a{n}')}\n" for n in range(40))


def telegram(**block):
    return json.dumps({"channels": {"telegram": {"botToken": TOKEN} | block}})


def numbers(start, count):
    return [str(number) for number in range(start, start + count)]


def bomb():
    """32 GiB of zeros."""
    return zstandard.compress(bytes(16 * MIB)) * 2048


def database_with_a_bomb(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE messages AS SELECT ? AS body", [bomb()])


# Each gives the files, as text or as a function that makes the file, and what the report must say.
PAST = {
    "nemoclaw-size": lambda: ({REGISTRY: oversized}, "64 MiB"),
    "nemoclaw-depth": lambda: ({REGISTRY: f'{{"a": {nested(64)}}}'}, "64 levels"),
    "nemoclaw-far-deeper": lambda: ({REGISTRY: nested(MIB)}, "64 levels"),
    "nemoclaw-values": lambda: ({REGISTRY: "[" + "{}," * (20 * MIB) + "0]"}, "5,000,000 values"),
    "nemoclaw-digits": lambda: ({REGISTRY: "9" * (10 * MIB)}, "1,000 digits"),
    "nemoclaw-rows": lambda: ({REGISTRY: json.dumps({"sandboxes": dict.fromkeys(range(100_001))})}, "100,000 sand"),
    "nemoclaw-channels": lambda: (
        {REGISTRY: json.dumps({"sandboxes": {"ada": nemoclaw.flat(numbers(0, 50_000), numbers(0, 50_000))}})},
        "256 channels",
    ),
    "nemoclaw-secrets": lambda: (
        {REGISTRY: "{}", CREDENTIALS: json.dumps(dict.fromkeys(range(2001)))},
        "2,000 secrets",
    ),
    "nemoclaw-secret": lambda: (
        {
            REGISTRY: json.dumps({"sandboxes": {"ada": nemoclaw.row()}}),
            CREDENTIALS: json.dumps({"NVIDIA_API_KEY": "k" * 16385}),
        },
        "16 KiB",
    ),
    "nemoclaw-pipe": lambda: ({REGISTRY: os.mkfifo}, "not an ordinary file"),
    "nemoclaw-device": lambda: ({REGISTRY: endless}, "not an ordinary file"),
    "openclaw-size": lambda: ({OPENCLAW: oversized}, "64 MiB"),
    "openclaw-depth": lambda: ({OPENCLAW: f"{{a: {nested(64)}}}"}, "64 levels"),
    "openclaw-far-deeper": lambda: ({OPENCLAW: f"{{a: {nested(MIB)}}}"}, "64 levels"),
    "openclaw-included-depth": lambda: (
        {OPENCLAW: "{a: {$include: 'a.json5'}}", ".openclaw/a.json5": nested(64)},
        "64 levels",
    ),
    "openclaw-values": lambda: ({OPENCLAW: "{a: [" + "0," * 200_000 + "]}"}, "200,000 values"),
    "openclaw-digits": lambda: ({OPENCLAW: "{a: 0x" + "f" * MIB + "}"}, "1,000 digits"),
    "openclaw-cut-off": lambda: ({OPENCLAW: '{"a": "' + "x" * (60 * MIB) + '",\n"b": ['}, "line 2, column 7"),
    "openclaw-secret": lambda: ({OPENCLAW: telegram(botToken="k" * 16385)}, "16 KiB"),
    "openclaw-secrets": lambda: ({OPENCLAW: json.dumps({"token": numbers(10**9, 2001)})}, "2,000 secrets"),
    "openclaw-includes": lambda: (
        {OPENCLAW: json.dumps({"$include": ["a.json"] * 200}), ".openclaw/a.json": json.dumps(["x" * (8 * MIB)])},
        "64 MiB",
    ),
    "openclaw-variables": lambda: (
        {OPENCLAW: json.dumps({"env": {"A": "x" * MIB}, "a": "${A}" * 100_000})},
        "64 MiB",
    ),
    "openclaw-env": lambda: ({OPENCLAW: "{}", ".openclaw/.env": "A=1\n" * MIB}, "1 MiB"),
    "openclaw-pipe": lambda: ({OPENCLAW: os.mkfifo}, "not an ordinary file"),
    "hermes-size": lambda: ({YAML: oversized}, "64 MiB"),
    "hermes-depth": lambda: ({YAML: f"a: {nested(64)}"}, "64 levels"),
    "hermes-far-deeper": lambda: ({YAML: "- " * MIB}, "64 levels"),
    "hermes-circle": lambda: ({YAML: "a: &a [*a]"}, "64 levels"),
    "hermes-values": lambda: ({YAML: "a:\n" + "- 1\n" * (10 * MIB)}, "200,000 values"),
    "hermes-aliases": lambda: ({YAML: doubling("[x]", "[*, *]")}, "200,000 values"),
    "hermes-merges": lambda: ({YAML: doubling("{k: v}", "{<<: [*, *]}")}, "200,000 values"),
    "hermes-long-aliases": lambda: ({YAML: f"a: &a {'x' * MIB}\nb: [{'*a,' * 50_000}]"}, "64 MiB"),
    "hermes-digits": lambda: ({YAML: "a: 1" + ":1" * MIB}, "1,000 digits"),
    "hermes-variables": lambda: ({ENV: f"A={'x' * 16_000}", YAML: "a: " + "${A}" * MIB}, "64 MiB"),
    "hermes-secret": lambda: ({ENV: f"TELEGRAM_BOT_TOKEN={'k' * 16385}"}, "16 KiB"),
    "hermes-secrets": lambda: ({ENV: "".join(f"A{n}_KEY={n}\n" for n in numbers(10**9, 2001))}, "2,000 secrets"),
    "hermes-env": lambda: ({ENV: f'A="{"x" * (60 * MIB)}"'}, "1 MiB"),
    "hermes-pipe": lambda: ({YAML: "", ENV: os.mkfifo}, "not an ordinary file"),
    "hermes-packed-cell": lambda: (
        {ENV: f"TELEGRAM_BOT_TOKEN={TOKEN}", ".hermes/state.db": database_with_a_bomb},
        "100 times its size",
    ),
}
UNDER = {
    "nemoclaw-size": lambda: (
        {REGISTRY: json.dumps({"sandboxes": {"ada": nemoclaw.telegram_row(TOKEN, note="x" * (63 * MIB))}})},
        "needs TELEGRAM_BOT_TOKEN",
    ),
    "nemoclaw-values": lambda: (
        {REGISTRY: '{"sandboxes": {"ada": {"a": [' + "{}," * 2_400_000 + "0]}}}"},
        "no model",
    ),
    "openclaw-size": lambda: ({OPENCLAW: f"/* {'x' * (60 * MIB)} */ {telegram()}"}, "with its token"),
    "openclaw-depth": lambda: ({OPENCLAW: f"{{a: {nested(63)}, {telegram()[1:]}"}, "with its token"),
    "openclaw-senders": lambda: (
        {OPENCLAW: telegram(allowFrom=numbers(1, 40_000), groupAllowFrom=numbers(10**6, 40_000), groups={"*": {}})},
        "No longer answered in groups: 1000000, ",
    ),
    "openclaw-remarks": lambda: ({OPENCLAW: telegram(allowFrom=[f"a {n}" for n in range(20_000)])}, "is not an id"),
    "openclaw-packed-file": lambda: (
        {OPENCLAW: telegram(), ".openclaw/workspace/a.zst": bomb(), ".openclaw/workspace/b.gz": gzip.compress(b"b")},
        "100 times its size",
    ),
    "hermes-size": lambda: ({ENV: f"TELEGRAM_BOT_TOKEN={TOKEN}", YAML: f"# {'x' * 78}\n" * 750_000}, "with its token"),
    "hermes-depth": lambda: ({YAML: "a: " + "{a: " * 63 + "1" + "}" * 63}, "settings as overrides"),
    "hermes-senders": lambda: (
        {ENV: f"TELEGRAM_BOT_TOKEN={TOKEN}", YAML: json.dumps({"telegram": {"allow_from": numbers(1, 40_000)}})},
        "with its token",
    ),
}
BACKUPS = {
    "values": lambda: ({"text": b"[" + b"{}," * (20 * MIB) + b"0]"}, "5,000,000 values"),
    "depth": lambda: ({"text": nested(MIB).encode()}, "64 levels"),
    "size": lambda: ({"text": b" " * (64 * MIB + 1)}, "64 MiB"),
    "secret": lambda: ({"secrets": ["k" * 16385]}, "16 KiB"),
    "bomb": lambda: ({"home": [member("home/a", bytes(32 * MIB))], "homeBytes": 1}, "more than its manifest says"),
    "sparse-map": lambda: (
        {
            "home": [
                member(
                    "home/a",
                    b"%d\n" % 10**12 + b"1000\n" * (30 * MIB),
                    pax_headers={"GNU.sparse.major": "1", "GNU.sparse.minor": "0"},
                )
            ]
        },
        "cannot be restored",
    ),
}
OVERRIDES = {
    "overrides-size": lambda: (OPENCLAW, oversized, "64 MiB"),
    "overrides-json-depth": lambda: (OPENCLAW, f"{{a: {nested(64)}}}", "64 levels"),
    "overrides-json-values": lambda: (OPENCLAW, "{a: [" + "0," * MIB + "]}", "200,000 values"),
    "overrides-yaml-depth": lambda: (YAML, f"a: {nested(MIB)}", "64 levels"),
    "overrides-yaml-aliases": lambda: (YAML, doubling("{k: v}", "{<<: [*, *]}"), "an alias"),
}
STAGED = "PORTSIDE_MESSAGING_PLAN_B64"
ENV_FILES = {
    "size": lambda: (oversized, "64 MiB"),
    "device": lambda: (endless, "64 MiB"),
    "lines": lambda: ("A=1\n" * (15 * MIB), "1 MiB"),
    "blanks": lambda: (f"A=a{' ' * (MIB - 9)}b", "1,000 spaces"),
    "secret": lambda: (f"PORTSIDE_MODEL_KEY={'k' * 16385}", "16 KiB"),
    "staged-depth": lambda: (f"{STAGED}={base64.b64encode(nested(65).encode()).decode()}", "64 levels"),
    "staged-far-deeper": lambda: (f"{STAGED}={base64.b64encode(b'[' * 500_000).decode()}", "64 levels"),
}
QUICK = {
    *("nemoclaw-size", "nemoclaw-rows", "nemoclaw-channels", "nemoclaw-pipe", "openclaw-cut-off"),
    *("openclaw-variables", "hermes-far-deeper", "hermes-merges", "hermes-digits"),
    *("hermes-packed-cell", "openclaw-depth", "values", "blanks", "staged-depth", "overrides-json-depth"),
}


def pytest_generate_tests(metafunc):
    if cases := getattr(metafunc.function, "cases", None):
        metafunc.parametrize("case", [name for name in cases if metafunc.config.getoption("--long") or name in QUICK])


def over(cases):
    def marked(test):
        test.cases = cases
        return test

    return marked


@pytest.fixture
def user(tmp_path):
    user = capped_user(tmp_path, lambda: [TOKEN])
    yield user
    user.close()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def imported(user, files, code):
    home = Path(user.environment["HOME"])
    for name, content in files.items():
        write(home / name, content)
    report = json.loads(user.run("doctor", "migrate", "--yes", "--json", code=code).out)
    for name in files:
        (home / name).unlink()
    return report


@pytest.mark.sandbox
@over(PAST)
def test_an_import_past_a_limit_names_it(user, case):
    files, limit = PAST[case]()
    assert [item for item in imported(user, files, 1)["items"] if item["outcome"] == "failed" and limit in item["note"]]


@pytest.mark.sandbox
@over(UNDER)
def test_a_costly_import_under_the_limits_is_read(user, case):
    files, words = UNDER[case]()
    assert words in json.dumps(imported(user, files, 0))


@over(BACKUPS)
def test_a_backup_past_a_limit_is_refused(user, case):
    options, limit = BACKUPS[case]()
    write(user.folder / "ada.backup", archive(**options))
    assert limit in user.run("restore", "ada.backup", code=2).err
    assert not user.files()


def test_a_secret_that_is_mostly_spaces_costs_no_more_than_another():
    cleaning = """
from contextlib import suppress
from portside.errors import UsageError
from portside.parsing.tokens import TokenFormat, clean_token
for _ in range(50):
    with suppress(UsageError):
        clean_token("a" + " " * 16_000 + "b", TokenFormat("key"))
"""
    subprocess.run(["prlimit", "--cpu=5", "--core=0", sys.executable, "-c", cleaning], check=True)


@pytest.mark.sandbox
@over(OVERRIDES)
def test_overrides_past_a_limit_name_it(user, case):
    config, content, limit = OVERRIDES[case]()
    settings = {OPENCLAW: "{}", YAML: "agent: {max_turns: 9}"}
    name = imported(user, {config: settings[config]}, 0)["items"][0]["sandbox"]
    (path,) = user.state.glob("sandboxes/*/overrides.*")
    write(path, content)
    assert limit in user.run("backup", name, "ada.backup").err


@over(ENV_FILES)
def test_an_env_file_past_a_limit_names_it(user, case):
    content, limit = ENV_FILES[case]()
    write(user.folder / "answers.env", content)
    imported(user, {REGISTRY: json.dumps({"sandboxes": {"ada": nemoclaw.row()}})}, 0)
    before = user.json("plan", "ada")
    command = ("rebuild", "ada", "--dry-run") if "staged" in case else ("model", "set", "ada", "--no-verify")
    assert limit in user.run(*command, "--env-file", "answers.env", code=2).err
    assert user.json("plan", "ada") == before
