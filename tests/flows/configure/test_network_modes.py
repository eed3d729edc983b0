"""The two network modes, through the installed command and the real sandbox."""

import pytest

from portside.errors import UsageError
from portside.parsing.values import clean_host
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.packages import GitHost, Npm, PyPI
from tests.support.standins.service import wait_for

NEWS = "news.example.com"
WARNING = "can send out whatever it can read"
TOOLS = f"""set -e; cd; rm -rf greeter .local .cache .npm
curl -fsS https://{NEWS}/ http://{NEWS}/
git clone -q https://git.example.com/greeter.git; cat greeter/README
pip install -q greeter >&2; pip-greeter
npm install -g greeter >&2; npm-greeter
"""


def status_of(user, *urls):
    """For each URL, the status of the CONNECT if there was one, else that of the request."""
    script = "; ".join(f"curl -so /dev/null -w '%{{http_connect}} %{{http_code}}\\n' '{url}'" for url in urls)
    return [
        int(connect) or int(code) for connect, code in map(str.split, user.inside("ada", script, None).splitlines())
    ]


def test_curl_git_pip_and_npm_work_when_open_and_when_allowed(world, user, tmp_path):
    services = [Page(NEWS, "news\n"), GitHost(tmp_path / "repository"), PyPI(), Npm()]
    for service in services:
        world.internet.mount(service)
    greetings = "news\nnews\nhello from git\nhello from pip\nhello from npm\n"
    assert WARNING in world.onboard("ada", "--network", "open").err
    assert user.inside("ada", TOOLS) == greetings

    user.run("network", "mode", "ada", "strict")
    for command, host in (
        (f"curl -s http://{NEWS}/", NEWS),
        ("pip download --no-cache-dir --retries 1 greeter", "pypi.org"),
        ("npm view --cache /tmp/empty greeter", "registry.npmjs.org"),
    ):
        assert f"portside network allow ada {host}" in user.inside("ada", f"{command} 2>&1", None)
    assert f"portside network allow ada {NEWS}" in user.run("logs", "ada").out
    assert "portside network mode ada open" in user.run("network", "list", "ada").out
    for host in (host for service in services for host in service.hosts):
        user.run("network", "allow", "ada", host)
    assert user.inside("ada", TOOLS) == greetings


def test_the_mode_changes_under_a_running_agent_and_strict_cuts_what_is_open(world, user):
    world.internet.mount(Page(NEWS, "news"))
    world.onboard("ada")
    started = "ps -eo pid,lstart,args | grep '[p]rogram'"
    agent = user.inside("ada", started)
    assert (user.json("status", "ada")["network"], status_of(user, f"https://{NEWS}")) == ("strict", [403])

    assert WARNING in user.run("network", "mode", "ada", "open").err
    assert not user.json("network", "mode", "ada", "open")["changed"]
    assert user.json("network", "list", "ada").items() >= {"mode": "open", "refused": []}.items()
    assert "O=Stand-in company" in user.inside("ada", f"curl -sv https://{NEWS} 2>&1 | grep issuer:")
    holder = f"""import socket
link = socket.create_connection(("127.0.0.1", 3128), 30)
link.sendall(b"CONNECT {NEWS}:80 HTTP/1.1\\r\\n\\r\\n")
print(link.recv(99).split()[1].decode(), flush=True)
print(link.recv(1))"""
    holding = user.spawn("exec", "ada", "--", "python3", "-c", holder)
    assert holding.stdout.readline() == "200\n"
    user.run("network", "mode", "ada", "strict")
    assert user.finish(holding).out == "b''\n"
    assert status_of(user, f"https://{NEWS}") == [403]
    assert user.inside("ada", started) == agent


def test_open_keeps_denials_and_stops(world, user):
    world.internet.mount(Page("*.example.com", "a page"), "web.whatsapp.com", "raw.githubusercontent.com")
    world.onboard("ada", "--network", "open")
    assert "'*.news.example.com'" in user.run("network", "deny", "ada", "News.Example.com.").err
    user.run("network", "deny", "ada", "Faß.example.com")
    denied = (f"https://{NEWS}", "http://NEWS.example.com./", "https://faß.example.com", "https://a.example.com:8443")
    assert status_of(user, *denied, "https://fass.example.com") == [403, 403, 403, 403, 200]

    assert world.bot.ask(OWNER, "hi")
    path = next(each.path for each in world.telegram.requests)
    assert world.bot.token in path
    held = user.inside("ada", r"grep -rhoE '[0-9]{10}:[A-Za-z0-9_-]{20,}' /etc/portside | head -1").strip()
    call = f"curl -s https://api.telegram.org/bot{held}/getMe"
    assert world.bot.username in user.inside("ada", call)
    user.run("channels", "stop", "ada", "telegram")
    assert world.bot.username not in user.inside("ada", call)
    wait_for(lambda: held in world.telegram.refused_tokens)


def test_a_stopped_channel_whose_keys_are_inside_loses_its_own_domains(world, user):
    world.internet.mount(Page("web.whatsapp.com", "a page"), "raw.githubusercontent.com")
    world.save_only("ada")
    user.run("channels", "add", "ada", "whatsapp", "--no-verify", "--yes")
    user.run("channels", "stop", "ada", "whatsapp")
    user.run("network", "mode", "ada", "open")
    user.run("start", "ada", **world.internet.environment)
    assert status_of(user, "https://web.whatsapp.com", "https://raw.githubusercontent.com") == [403, 200]


def test_the_reports_show_keys_and_shares_and_a_keys_host_cannot_be_denied(world, user, tmp_path):
    world.save_only("ada")
    key = ("secrets", "add", "ada", "MAPS_KEY", "--host", "api.maps.example", "--header", "X-Key")
    user.run(*key, MAPS_KEY="a-key-for-the-maps-0123456789")
    assert {"host": "api.maps.example", "for": "MAPS_KEY"} in user.json("network", "list", "ada")["allowed"]
    for host in ("api.maps.example", "*.maps.example"):
        assert "portside secrets remove ada MAPS_KEY" in user.run("network", "deny", "ada", host, code=2).err
    assert user.json("network", "list", "ada")["denied"] == []

    (notes := tmp_path / "notes").mkdir()
    user.run("share", "ada", notes)
    row = {"path": str(notes), "inside": "/shared/notes", "writable": False, "problem": ""}
    assert user.json("status", "ada")["shares"] == [row]
    notes.rmdir()
    assert "/shared/notes, read-only. Not mounted: it does not exist" in user.run("status", "ada").out


def test_a_host_is_stored_as_clients_spell_it():
    typed = ("Bücher.example", "faß.example", "*.例え。テスト。")
    assert list(map(clean_host, typed)) == ["xn--bcher-kva.example", "xn--fa-hia.example", "*.xn--r8jz45g.xn--zckzah"]
    for host in ("\uff11\uff12\uff17.0.0.1", "a\ufffd.example", "é" * 70 + ".example"):
        with pytest.raises(UsageError):
            clean_host(host)
