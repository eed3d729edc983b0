"""What the NemoClaw importer takes from backups, policies and startup profiles."""

import base64
import hashlib
import io
import json
import os
import re
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from portside.agents.hermes import runtime as hermes_runtime
from portside.agents.openclaw import runtime as openclaw_runtime
from portside.legacy.importers.base import ImportCandidate
from portside.legacy.importers.nemoclaw import IMPORTER, unpack
from portside.legacy.importers.nemoclaw.agent_state import HERMES_SCHEMA
from portside.legacy.importers.openclaw.state_db import SCHEMAS as OPENCLAW_SCHEMAS
from tests.support.harness.nemoclaw import MODEL, database, row, telegram_row, write, write_backup
from tests.support.harness.old_openclaw import KEY, OTHER, TOKEN, contents
from tests.support.harness.user import CACHE

AGENT_DB, SHARED_DB = "agents/main/agent/openclaw-agent.sqlite", "state/openclaw.sqlite"
MEMORY = {"workspace/MEMORY.md": "The cat is Miso."}
LATER = "2026-10-07T09-00-00-000Z"
BOTH_FORMATS = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


def read(old, **fields):
    write(old, {"ada": telegram_row(TOKEN, **fields)}, credentials={"TELEGRAM_BOT_TOKEN": TOKEN, "OLD_KEY": KEY})
    return next(item for item in IMPORTER.read(old, {}) if isinstance(item, ImportCandidate))


def said(notes, *kinds):
    return "\n".join(note.text for note in notes if note.kind in kinds)


def pack(old, **fields):
    """The new home's files and links, by their paths below the state folder, and the notes."""
    candidate, stream = read(old, **fields), io.BytesIO()
    before = contents(old)
    notes = candidate.pack_home(stream)
    assert contents(old) == before
    assert not [secret for secret in (TOKEN, KEY, OTHER) if secret.encode() in stream.getvalue() + str(notes).encode()]
    assert "import-scratch" not in str(notes) and b"import-scratch" not in stream.getvalue()
    assert not list((old.parent / "state").iterdir())
    stream.seek(0)
    with tarfile.open(fileobj=stream) as archive:
        found = {each.name: each.linkname or archive.extractfile(each).read() for each in archive if not each.isdir()}
    return {name.removeprefix(f".{candidate.agent}/"): content for name, content in found.items()}, notes


def query(content, statement):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(content)
        return connection.execute(statement).fetchall()


def openclaw_databases(agent=OPENCLAW_SCHEMAS["agent"], state=OPENCLAW_SCHEMAS["state"], content=0):
    login = json.dumps({"profiles": {"a:b": {"type": "api_key", "key": OTHER}}})
    return {
        AGENT_DB: database(
            f"PRAGMA user_version = {agent}",
            f"CREATE TABLE auth_profile_store (store_json); INSERT INTO auth_profile_store VALUES ('{login}')",
            f"CREATE TABLE transcript_events (text); INSERT INTO transcript_events VALUES ('hello {TOKEN}')",
            "CREATE TABLE session_nodes (entry_json)",
            """INSERT INTO session_nodes VALUES ('{"cwd":"/sandbox/.openclaw/workspace"}')""",
        ),
        SHARED_DB: database(
            f"PRAGMA user_version = {state}",
            "CREATE TABLE config_machine_state (state_key, value_json)",
            f"INSERT INTO config_machine_state VALUES ('state.schema.contentVersion', '{content}')",
        ),
    }


def header(name, kind, target=""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, target
    return entry


@BOTH_FORMATS
def test_openclaws_files_come_without_secrets_or_channels(old, version):
    config = {
        "channels": {"slack": {"botToken": "[STRIPPED_BY_MIGRATION]"}},
        "skills": {"apiKey": "left-in-the-config"},
    }
    files = {
        "openclaw.json": json.dumps(config) + "   ",
        "workspace/memory/day.md": f"{KEY} {OTHER} left-in-the-config",
        "skills/tea/SKILL.md": "Run /sandbox/.openclaw/skills/tea/brew.sh",
        "identity/device.json": '{"nemoclawSanitizedDeviceIdentity": 1}',
        "credentials/whatsapp/default/creds.json": "{}",
        "extensions/nemoclaw/index.js": "",
        "extensions/mine/index.js": "",
    }
    write_backup(old, MEMORY | files | openclaw_databases(), version=version)
    home, notes = pack(old)
    assert set(home) == {*MEMORY, "workspace/memory/day.md", "skills/tea/SKILL.md", AGENT_DB, SHARED_DB}
    assert home["workspace/MEMORY.md"] == b"The cat is Miso."
    assert set(home["workspace/memory/day.md"]) == set(b"* ")
    assert home["skills/tea/SKILL.md"] == b"Run /home/agent/.openclaw/skills/tea/brew.sh"
    assert query(home[AGENT_DB], "SELECT * FROM transcript_events") == [("hello " + "*" * len(TOKEN),)]
    assert "/home/agent/.openclaw/workspace" in query(home[AGENT_DB], "SELECT * FROM session_nodes")[0][0]
    assert said(notes, "skipped", "failed").startswith("Not copied from the backup: .openclaw/extensions/mine. ")
    assert [channel.id for channel in read(old).channels] == ["telegram"]


@BOTH_FORMATS
@pytest.mark.parametrize("ahead", [0, 1])
def test_hermess_files_come_to_where_stock_hermes_has_them(old, version, ahead):
    schema = f"CREATE TABLE schema_version (version); INSERT INTO schema_version VALUES ({HERMES_SCHEMA + ahead})"
    files = {
        "runtime/state.db": database(schema),
        "memories/MEMORY.md": "The cat is Miso.",
        "SOUL.md": "Be brief.",
        "cron/jobs.json": json.dumps({"jobs": [{"workdir": "/sandbox/.hermes/workspace"}]}),
        "plugins/nemoclaw/plugin.yaml": "",
        "workspace/notes.txt": OTHER,
        ".env": f"TERMINAL_CWD={old}\nMY_TOKEN={OTHER}\nnot a line\n",
    }
    link = {"link": header("./.hermes/state.db", tarfile.SYMTYPE, "runtime/state.db")} if version == 2 else {}
    write_backup(old, files | link, version=version, agent="hermes")
    home, notes = pack(old, agent="hermes")
    made = {".env", ".clean_shutdown", "config.yaml", "state.db"}
    assert set(home) - made == {"memories/MEMORY.md", "SOUL.md", "cron/jobs.json", "workspace/notes.txt"}
    assert json.loads(home["cron/jobs.json"])["jobs"][0]["workdir"] == "/home/agent/.hermes/workspace"
    assert ("state.db" in home) != ahead
    assert [("newer than Hermes" in note.text) for note in notes if note.kind != "warning"] == [True] * ahead


@pytest.mark.parametrize("versions", [{"agent": 1}, {"state": 1}])
def test_older_databases_come_along_for_openclaw_to_convert(old, versions):
    write_backup(old, MEMORY | openclaw_databases(**versions), version=2)
    home, notes = pack(old)
    assert set(home) == {*MEMORY, AGENT_DB, SHARED_DB, ".portside-older"}
    assert query(home[AGENT_DB], "SELECT * FROM auth_profile_store") == []
    assert not said(notes, "skipped", "failed")


@pytest.mark.parametrize("versions", [{"agent": 99}, {"state": 99}, {"content": 99}, {"agent": 1, "state": 99}])
def test_databases_that_openclaw_would_refuse_stay_behind(old, versions):
    write_backup(old, MEMORY | {"workspace/key.md": OTHER} | openclaw_databases(**versions), version=2)
    home, notes = pack(old)
    assert set(home) == {*MEMORY, "workspace/key.md"}
    assert "conversations and reminders stay behind in the backup, since their database is newer" in said(
        notes, "skipped"
    )


@pytest.mark.agent
def test_the_schema_versions_are_those_of_the_pinned_agents():
    _, openclaw = openclaw_runtime.get_mounts(CACHE, openclaw_runtime.PINNED_VERSION).values()
    package = json.loads((openclaw / "node_modules/openclaw/package.json").read_text())
    assert package["openclaw"]["schemaVersions"] == OPENCLAW_SCHEMAS
    hermes = hermes_runtime.get_install_dir(CACHE, hermes_runtime.PINNED_VERSION)
    (module,) = hermes.glob("venv/lib/*/site-packages/hermes_state.py")
    assert re.search(rf"^SCHEMA_VERSION = {HERMES_SCHEMA}$", module.read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    "fault",
    [{"backupComplete": False}, {"failedBackupDirs": ["agents"]}, {"sandboxName": "bo"}, {"agentType": "hermes"}, None],
)
def test_the_newest_complete_backup_is_taken_and_its_age_is_said(old, fault):
    days_ago = {days: f"{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H-%M-%S}-000Z" for days in (9, 3, 1)}
    for days, time in days_ago.items():
        newest = write_backup(old, {"workspace/day.md": str(days)}, time, **(fault or {}) if days == 1 else {})
    if fault is None:
        (newest / "rebuild-manifest.json").unlink()
    candidate = read(old)
    assert "3 days old" in candidate.home_summary
    assert f"{newest} is not used" in said(candidate.notes, "warning")
    assert pack(old)[0] == {"workspace/day.md": b"3"}


def test_with_no_backup_the_command_that_makes_one_is_given(old):
    candidate = read(old)
    assert candidate.pack_home is None
    assert "`nemoclaw backup-all`" in said(candidate.notes, "skipped")


def test_an_archive_that_fails_its_hash_gives_way_to_an_earlier_backup(old):
    archive = write_backup(old, {"workspace/MEMORY.md": "altered"}, LATER, version=2) / "native-home.tar"
    archive.write_bytes(archive.read_bytes().replace(b"altered", b"ALTERED"))
    home, notes = pack(old)
    assert not home
    assert "does not match the hash" in said(notes, "failed")
    write_backup(old, MEMORY)
    home, notes = pack(old)
    assert home == {"workspace/MEMORY.md": b"The cat is Miso."}
    assert "backup of 2026-08-21" in said(notes, "warning")


def test_an_archive_whose_header_claims_too_much_is_refused(old):
    huge = header("./.openclaw/workspace/huge", tarfile.REGTYPE)
    huge.size = 1 << 50
    folder = write_backup(old, {}, version=2)
    (folder / "native-home.tar").write_bytes(content := huge.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    manifest = json.loads((folder / "rebuild-manifest.json").read_text())
    manifest["nativeState"]["sha256"] = hashlib.sha256(content).hexdigest()
    (folder / "rebuild-manifest.json").write_text(json.dumps(manifest))
    home, notes = pack(old)
    assert not home
    assert "cut off or malformed" in said(notes, "failed")


def test_no_name_link_or_setting_in_an_archive_leads_out_of_it(old, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private.md").write_text("private")
    inside = "./.openclaw/workspace"
    files = {
        "openclaw.json": json.dumps({"agents": {"defaults": {"workspace": str(outside)}}}),
        "~/project/notes.md": "elsewhere in the home",
        "workspace/../../../../outside/climbed": "x",
        "absolute": header(f"{outside}/absolute", tarfile.REGTYPE),
        "out": header(f"{inside}/out", tarfile.SYMTYPE, str(outside)),
        "workspace/out/through": "x",
        "up": header(f"{inside}/up", tarfile.SYMTYPE, "../../../../outside/private.md"),
        "hard": header(f"{inside}/hard", tarfile.LNKTYPE, "../../outside/private.md"),
        "skills": header("./.openclaw/skills", tarfile.SYMTYPE, str(outside)),
        "pipe": header(f"{inside}/pipe", tarfile.FIFOTYPE),
        f"workspace/{'n' * 300}": "x",
        "near": header(f"{inside}/near", tarfile.SYMTYPE, "/sandbox/.openclaw/workspace/MEMORY.md"),
        "twin": header(f"{inside}/twin", tarfile.LNKTYPE, f"{inside}/MEMORY.md"),
    }
    write_backup(old, MEMORY | files, version=2)
    home, notes = pack(old)
    kept = {"MEMORY.md": b"The cat is Miso.", "twin": b"The cat is Miso.", "near": "MEMORY.md", "out/through": b"x"}
    assert home == {f"workspace/{name}": content for name, content in kept.items()}
    assert [path.name for path in outside.iterdir()] == ["private.md"]
    assert "Not copied from the backup: .openclaw/skills, project." in said(notes, "skipped")
    assert "and 2 more" in said(notes, "skipped")


def test_no_link_in_a_folder_leads_out_of_it(old, tmp_path):
    (tmp_path / "private.md").write_text("private")
    folder = write_backup(old, MEMORY)
    for name, target in {"workspace/out": "private.md", "openclaw.json": "private.md", "skills": "."}.items():
        (folder / name).symlink_to(tmp_path / target)
    os.mkfifo(folder / "workspace/pipe")
    home, notes = pack(old)
    assert set(home) == set(MEMORY)
    assert ".openclaw/workspace/out" in said(notes, "skipped")


def test_planning_reads_only_the_headers_of_an_archive(old, monkeypatch):
    config = {"models": {"providers": {"inference": {"models": [{"id": MODEL, "contextWindow": 262_144}]}}}}
    write_backup(old, {"workspace/big": bytes(4 << 20), "openclaw.json": json.dumps(config)}, version=2)
    sizes = []

    class Counting(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(content := super().read(size)))
            return content

    monkeypatch.setattr(unpack, "_open", Counting)
    assert read(old).model.context_window == 262_144
    assert 0 < sum(sizes) < 1 << 16
    assert read(old, model="another").model.context_window == 0


@pytest.mark.parametrize(
    ("provider", "window", "expected"),
    [
        ("nvidia-prod", 262_144, 262_144),
        ("ollama-local", 131_072, 0),
        ("ollama-local", 16_384, 0),
        ("nvidia-prod", None, 0),
    ],
)
def test_the_context_window_comes_from_the_startup_profile(old, provider, window, expected):
    profile = json.dumps({"inference": {"model": MODEL}, "tuning": {"contextWindow": window}})
    workload = {"encodedProfile": base64.urlsafe_b64encode(profile.encode()).decode().rstrip("=")}
    candidate = read(old, provider=provider, workload=workload)
    assert candidate.model.context_window == expected
    assert ("too small" in said(candidate.notes, "warning")) == (window == 16_384)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_hermess_context_window_comes_from_its_config(old, encoding):
    config = f"# José's bot\nmodel:\n  default: {MODEL}\n  context_length: 65536\n"
    write_backup(old, {"config.yaml": config.encode(encoding)}, agent="hermes")
    assert read(old, agent="hermes").model.context_window == 65_536


def test_policies_give_their_hosts_and_name_what_they_cannot(old):
    endpoints = [
        {"host": "*.example.com"},
        {"host": "a.example.net", "ports": [443, 8443]},
        {"host": "192.168.1.5", "port": 81},
    ]
    custom = [{"name": "mine", "content": json.dumps({"network_policies": {"mine": {"endpoints": endpoints}}})}]
    custom += [{"name": "broken", "content": "{"}]
    candidate = read(old, policies=["npm", "github", "slack", "local-inference", "mine", "odd"], customPolicies=custom)
    hosts = ("*.example.com", "a.example.net", "a.example.net:8443", "api.github.com", "github.com", "npm")
    assert (candidate.public_hosts, candidate.private_hosts, candidate.had_web) == (hosts, ("192.168.1.5:81",), False)
    assert "policies: odd, broken." in said(candidate.notes, "skipped")
    assert read(old, policies=["personal-open-internet"]).had_web


def test_presets_that_only_a_backup_has_are_named_and_stay_closed(old):
    assert "does not say which other hosts" in said(read(old).notes, "warning")
    write_backup(old, MEMORY, policyPresets=["npm"])
    assert not read(old).public_hosts
    assert "Its backup had npm" in said(read(old).notes, "skipped")
    assert not said(read(old, policies=[]).notes, "skipped")


def test_a_rows_key_is_never_followed_as_a_path(old):
    write_backup(old, MEMORY, name="../beside")
    (candidate,) = IMPORTER.read(write(old, {"../beside": row()}), {})
    assert candidate.pack_home is None
