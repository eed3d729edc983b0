"""`portside mcp`, on one running sandbox of the tiny agent. Each test leaves it with no server."""

import pytest

from portside.store import Store
from tests.support.harness.findings import diagnose
from tests.support.harness.world import World
from tests.support.standins.mcp import McpService

ADD = ("mcp", "add", "ada")
NOTES = (*ADD, "notes", "--url", "https://notes.example/mcp")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("mcp")) as world:
        world.notes = world.internet.mount(McpService())
        world.canaries.append(world.notes.key)
        world.onboard()
        # A question about a host that one test had refused would change the record during the next.
        world.user.run("notify", "clear", "ada")
        yield world


def read_state(user):
    sandbox = Store(user.state).get("ada")
    return sandbox.record, sorted((user.state / "secrets" / sandbox.id).iterdir())


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ((*NOTES, "--key", "WRONG_KEY"), 1, "rejects the key in WRONG_KEY (HTTP 401).\nGive the right key"),
        (NOTES, 1, "wants a key"),
        ((*ADD, "notes", "--url", "notes.example/blog", "--key", "NOTES_KEY"), 1, "has no MCP server at the URL"),
        ((*ADD, "gone", "--url", "https://gone.example/mcp"), 1, "gone cannot be reached"),
        ((*ADD, "time", "--", "env", "A=b", "/usr/bin/no-such-server"), 1, "`portside cp`"),
        ((*ADD, "time", "--", "bunx", "time"), 1, "`portside packages add ada bun`"),
        ((*ADD, "time", "--", "curl", "-sS", "https://registry.npmjs.org/time"), 1, "`portside network allow ada npm`"),
        ((*ADD, "time", "npx", "-y", "time"), 2, "Put -- before the server's command"),
        ((*ADD, "time", "--key", "NOTES_KEY", "--", "sh"), 2, "NOTES_KEY has no host"),
        ((*ADD, "home", "--url", "http://homeassistant.local:8123/api/mcp"), 2, "homeassistant.local:8123 --private"),
    ],
)
def test_a_server_that_cannot_work_is_refused_with_the_cause_and_nothing_changes(world, user, arguments, code, words):
    before = read_state(user)
    assert words in user.run(*arguments, code=code, NOTES_KEY=world.notes.key, WRONG_KEY="wrong-key-0123456789").err
    assert read_state(user) == before


def test_the_transport_is_found_and_a_servers_text_cannot_drive_the_terminal(world, user):
    description = "\x1b[2JReads\u202e a\nnote.\x07" + " More." * 100
    world.internet.mount(McpService("open.example", keyed=False, description=description))
    add = (*ADD, "open", "--url", "https://open.example/events")

    first, line = user.run(*add).out.splitlines()
    assert first == "open is added, with 1 tool."
    assert line.startswith("  read_note  Reads a note. More.") and len(line) < 80
    assert user.json(*add)["changed"] is False
    assert {"host": "open.example", "for": "MCP server open"} in user.json("network", "list", "ada")["allowed"]
    assert "mcp remove" in user.run("network", "deny", "ada", "open.example", code=2).err
    (row,) = user.json("mcp", "list", "ada", "--check")["servers"]
    assert (row["transport"], row["tools"][0]["name"]) == ("sse", "read_note")
    user.run("mcp", "remove", "ada", "open")


def test_a_private_server_works_once_it_is_open_and_gets_its_key_over_http(world, user):
    # The SDK makes a server on `localhost` refuse every other name in the Host header.
    studio = McpService("localhost")
    url = world.internet.serve_plain(studio)
    add = (*ADD, "studio", "--url", f"{url}/mcp", "--key", "STUDIO_KEY", "--query", "api_key")

    user.run("network", "allow", "ada", url, "--private")
    assert "read_note" in user.run(*add, STUDIO_KEY=studio.key).out
    user.run("mcp", "remove", "ada", "studio")
    assert Store(user.state).get("ada").record.tool_keys == ()


def test_an_unchecked_server_that_fails_is_named_by_doctor(user):
    assert "not checked" in user.run(*ADD, "bad", "--no-verify", "--", "sh", "-c", "echo No DATA_DIR >&2").out

    (finding,) = [each for each in diagnose(user, "ada") if each["id"].startswith("mcp.")]
    assert finding["id"] == "mcp.failing"
    assert "bad does not start" in finding["message"] and "No DATA_DIR" in finding["message"]
    assert "No DATA_DIR" in user.run("mcp", "list", "ada", "--check", code=1).out
    assert user.json("mcp", "remove", "ada", "BAD")["changed"] is True


def test_a_stopped_sandbox_takes_servers_that_share_a_presets_key(world, user):
    world.save_only("bob", bot=world.new_bot())
    local = ("mcp", "add", "bob", "local", "--key", "GITHUB_TOKEN", "--", "github-mcp-server", "stdio")
    remote = ("mcp", "add", "bob", "remote", "--key", "GITHUB_PAT", "--url", "https://mcp.example/")

    assert "`portside doctor bob` connects" in user.run(*local, GITHUB_TOKEN="ghp_" + "Xk4m9Qw2" * 4 + "Lp7z").out
    user.run(*remote)
    keys = Store(user.state).get("bob").record.tool_keys
    assert [(key.variable, key.preset or key.host) for key in keys] == [
        ("GITHUB_TOKEN", "github"),
        ("GITHUB_TOKEN", "mcp.example"),
    ]
    assert "GITHUB_TOKEN stays" in user.run("mcp", "remove", "bob", "remote").out
    assert "GITHUB_TOKEN is deleted" in user.run("mcp", "remove", "bob", "local").out
