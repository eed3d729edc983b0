"""The everyday commands."""

import json
import os
import shlex
import subprocess

import pexpect

from portside.spec import RUNS_VIEW
from tests.support.contract.engine_world import replies, tell_new_word
from tests.support.harness.browser import dashboard
from tests.support.harness.findings import diagnose, faults
from tests.support.harness.talk import recalls
from tests.support.harness.user import ENGINE
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.github import KeyedApi
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for


def agent_process(user):
    """Its id and when it began."""
    return user.inside("ada", "cut -d' ' -f1,22 /proc/$(cat /tmp/pid)/stat")


def test_status_logs_and_doctor_report_a_healthy_sandbox(user, platform, instance):
    status = user.json("status", "ada")
    assert (status["engine"], status["state"], status["channels"][0]["connected"]) == (ENGINE, "running", True)
    assert len(platform.agents(instance)) == 1
    wait_for(lambda: "tiny 1.0 booted" in user.run("logs", "ada").out)
    findings = diagnose(user)
    assert faults(findings) == [*platform.standing_faults]
    assert {"engine.ok", "sandbox.ok", "agent.ok", "proxy.ok", "channel.ok"} <= {each["id"] for each in findings}


def test_a_followed_log_shows_what_the_agent_prints_later(user):
    with user.spawn("logs", "ada", "-f", "-n", "1") as following:
        try:
            following.stdout.readline()
            user.inside("ada", "echo printed later > /proc/$(cat /tmp/pid)/fd/1")
            assert any("agent: printed later" in line for line in following.stdout)
        finally:
            following.kill()


def test_exec_passes_on_the_exit_code_and_any_bytes(user):
    result = user.run("exec", "ada", "--", "sh", "-c", "cat; echo oops >&2; exit 7", code=7, input="typed")
    assert (result.out, result.err) == ("typed", "oops\n")
    assert "No such file" in user.run("exec", "ada", "--", "no-such-program", code=127).err
    data = bytes(range(256)) + os.urandom(3 << 20)
    command = [*user.program, "exec", "ada", "--", "cat"]
    assert subprocess.run(command, env=user.environment, input=data, capture_output=True, check=True).stdout == data


def test_exec_gives_a_terminal(user):
    arguments = ["exec", "ada", "--", "env", "PS1=ready> ", "sh"]
    with pexpect.spawn(user.program[0], arguments, env=user.environment, dimensions=(24, 80), timeout=60) as shell:
        shell.expect("ready> ")
        shell.sendline("stty size; until [ \"$(stty size)\" = '30 99' ]; do sleep 0.05; done; echo re''sized")
        shell.expect("24 80")
        shell.setwinsize(30, 99)
        shell.expect("resized")
        shell.sendline("exit 5")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 5


def test_cp_carries_a_folder_in_and_out(user, tmp_path):
    data = os.urandom(1 << 20)
    (tmp_path / "parcel").mkdir()
    (tmp_path / "parcel" / "two words").write_bytes(data)

    user.run("cp", tmp_path / "parcel", "ada:")
    user.run("cp", "ada:parcel", tmp_path / "back")

    assert (tmp_path / "back" / "two words").read_bytes() == data
    assert user.inside("ada", "cat parcel/two* | wc -c; rm -r parcel") == f"{len(data)}\n"


def test_a_share_is_seen_read_only_or_the_engine_says_why_not(user, platform, bot):
    (folder := user.folder / "notes").mkdir(exist_ok=True)
    (folder / "note").write_text("hello")
    # So that only the mount stands in the way, whoever the agent runs as.
    (folder / "note").chmod(0o666)
    if platform.is_cluster:
        assert "cluster" in user.run("share", "ada", folder, code=2).err
        assert user.json("status", "ada")["shares"] == []
        return

    user.run("share", "ada", folder)
    said = user.inside("ada", "cd /shared/notes; cat note; touch note 2>&1", code=1)
    user.run("share", "ada", folder, "--remove")

    assert said.startswith("hello")
    assert "Read-only" in said
    user.inside("ada", "test ! -e /shared/notes/note")
    assert replies(bot)


def test_channel_changes_take_effect_with_no_restart(world, user, bot):
    before = agent_process(user)
    held = json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["channels"]["telegram"]["botToken"]
    assert bot.username in world.fetch(f"https://api.telegram.org/bot{held}/getMe")

    user.run("channels", "stop", "ada", "telegram")
    calls = len(bot.calls)
    assert "403" in world.fetch(f"https://api.telegram.org/bot{held}/getMe")
    assert (bot.polling, len(bot.calls)) == (False, calls)

    user.run("channels", "start", "ada", "telegram")
    user.run("channels", "set", "ada", "telegram", f"TELEGRAM_ALLOWED_IDS={OWNER},{STRANGER}")
    assert replies(bot, STRANGER)

    world.canaries.append(token := bot.reissue())
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=token)
    assert replies(bot)
    assert agent_process(user) == before


def test_network_rules_take_effect_at_once(world, user):
    page = world.internet.mount(Page("docs.example", "a page"))
    assert "403" in world.fetch("https://docs.example/")
    assert not page.requests
    wait_for(lambda: "docs.example" in [row["host"] for row in user.json("network", "list", "ada")["refused"]])

    user.run("network", "allow", "ada", "docs.example")
    assert world.fetch("https://docs.example/") == "a page"
    user.run("network", "deny", "ada", "docs.example")
    assert "403" in world.fetch("https://docs.example/")


def test_a_tool_key_is_real_only_on_its_way_out(world, user, platform, instance):
    api = world.internet.mount(KeyedApi("X-Key", "api.notes.example"))
    world.canaries.append(api.key)

    user.run("secrets", "add", "ada", "NOTES_KEY", "--host", api.hosts[0], "--header", "X-Key", NOTES_KEY=api.key)

    placeholder = user.inside("ada", "printenv NOTES_KEY").strip()
    assert world.fetch("https://api.notes.example/", f"X-Key: {placeholder}") == f"you sent {placeholder}"
    assert api.last == api.key
    assert api.key not in platform.describe(instance)


def test_config_edit_is_checked_by_the_agent_and_applied(user):
    def edit(text, code):
        editor = shlex.join(["sh", "-c", f'echo {shlex.quote(text)} > "$1"', "editor"])
        return user.run("config", "edit", "ada", code=code, EDITOR=editor)

    assert "invalid: no such setting" in edit('{"invalid": 1}', 1).err
    edit('{"tone": "dry"}', 0)
    assert json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["overrides"] == {"tone": "dry"}


def test_the_dashboard_reaches_a_port_inside(user):
    with dashboard(user) as served:
        assert served.request(Cookie=served.cookie()).body == b"<h1>Tiny UI</h1>"


def test_the_agent_sees_a_run_as_it_ends(user):
    run_id = user.json("doctor", "ada", "--offline", "--background")["run"]["id"]

    wait_for(lambda: f"{run_id} doctor succeeded" in user.inside("ada", f"cat {RUNS_VIEW}"), 60)


def test_a_backup_restores_on_the_same_engine_and_destroy_leaves_nothing(world, user, platform, instance, bot):
    word, file = tell_new_word(bot), user.folder / "ada.backup"
    user.inside("ada", "echo mine > diary")
    user.run("backup", "ada", file)
    assert replies(bot)

    user.run("destroy", "ada", "--yes")

    assert (platform.resources(instance), user.supervisors(), bot.polling) == ([], [], False)
    assert [path for path in user.state.rglob("*") if instance.removeprefix("portside-") in str(path)] == []

    # A cluster is used only by name.
    user.run("restore", file, *["--engine", ENGINE] * platform.is_cluster, **world.answers())
    file.unlink()
    user.run("start", "ada", *platform.flags, **world.answers(), NOTES_KEY="a-key-that-no-backup-holds")
    assert user.json("status", "ada")["engine"] == ENGINE
    assert recalls(bot, word)
    assert user.inside("ada", "cat diary") == "mine\n"
