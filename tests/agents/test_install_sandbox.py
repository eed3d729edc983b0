"""What an install can see and leave, and who may write to the cache."""

import base64
import os
import stat

import pytest
from aiohttp import web

from portside.agents import registry_settings
from portside.agents.cache import AgentCache
from portside.agents.openclaw import installer
from portside.errors import Failure
from tests.support.harness.user import CACHE
from tests.support.standins.packages import Npm, PyPI


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("UV_", "NPM_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def install(cache, script, **options):
    cache.ensure("agent", "Agent", lambda folder: cache.run("Agent", ["/bin/sh", "-ec", script], folder, **options))
    return cache.root / "agent"


@pytest.mark.sandbox
def test_a_script_sees_neither_the_home_nor_the_store_nor_the_rest_of_the_cache(home, tmp_path):
    cache = AgentCache(home / ".cache/portside")
    files = [home / "diary", home / ".npmrc", tmp_path / "state/portside.db", cache.root / "other/program"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("private")
    script = f"cat {' '.join(map(str, files))} > seen 2>/dev/null || true; echo x > ~/.bashrc; touch ../planted"
    assert (install(cache, script) / "seen").read_text() == ""
    assert sorted(path.name for path in home.iterdir()) == [".cache", ".npmrc", "diary"]
    assert sorted(path.name for path in cache.root.iterdir()) == [".agent.lock", "agent", "other"]


@pytest.mark.sandbox
def test_a_link_to_the_users_files_is_refused(home, tmp_path):
    with pytest.raises(Failure, match=r"leads out of its folder\. pyvenv\.cfg"):
        install(AgentCache(tmp_path / "cache"), "ln -s ~/.bashrc pyvenv.cfg")


@pytest.mark.sandbox
def test_a_setting_that_names_the_whole_home_is_refused(home, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(home))
    with pytest.raises(Failure, match="holds your home"):
        install(AgentCache(tmp_path / "cache"), "true", settings=registry_settings.read_uv())


class CompanyPyPI(PyPI):
    hosts = ("pypi.corp.example", *PyPI.hosts)

    def __init__(self):
        super().__init__()
        self.documents["pypi.corp.example/simple/greeter/"] = self.documents.pop("pypi.org/simple/greeter/")

    async def handle(self, request):
        login = "Basic " + base64.b64encode(b"ada:own").decode()
        if request.url.host == "pypi.corp.example" and request.headers.get("Authorization") != login:
            return web.Response(status=401)
        return await super().handle(request)


def test_the_users_registry_settings_apply(world, home, tmp_path):
    world.internet.mount(CompanyPyPI())
    npm = world.internet.mount(Npm())
    (home / ".config/uv").mkdir(parents=True)
    (home / ".config/uv/uv.toml").write_text('[[index]]\nurl = "https://pypi.corp.example/simple"\ndefault = true\n')
    (home / ".netrc").write_text("machine pypi.corp.example login ada password own\nmachine bank login a password b\n")
    (home / "company ca.pem").write_bytes(world.internet.ca_file.read_bytes())
    (home / ".npmrc").write_text(f"cafile={home}/company ca.pem\n//{Npm.hosts[0]}/:_authToken=npms-own\n")
    proxy = {"HTTPS_PROXY": world.internet.proxy_url}

    cache = AgentCache(tmp_path / "cache", proxy, world.internet.ca_file.read_text())
    cache.install_wheels("greeter", ["greeter"], tmp_path / "by-uv")
    assert (tmp_path / "by-uv/greeter.py").is_file()
    assert "bank" not in registry_settings.read_uv().netrc_text

    (tmp_path / "by-npm").mkdir()
    installer.npm_install(AgentCache(CACHE, proxy), "greeter", tmp_path / "by-npm", {"greeter": "*"})
    assert (tmp_path / "by-npm/node_modules/greeter/main.js").is_file()
    assert npm.requests[0].headers["Authorization"] == "Bearer npms-own"


@pytest.mark.parametrize("bwrap", ["", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"])
def test_with_no_sandbox_nothing_runs_unless_the_user_says_so(user, tmp_path, monkeypatch, bwrap):
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}\n")
        (tmp_path / "bwrap").chmod(0o755)
    refusal = user.run("agents", "install", "hermes", code=1, PATH=tmp_path, PORTSIDE_CACHE=tmp_path / "cache").err
    assert "bubblewrap" in refusal and "PORTSIDE_UNSANDBOXED_INSTALL=1" in refusal
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PORTSIDE_UNSANDBOXED_INSTALL", "1")
    assert (install(AgentCache(tmp_path / "cache"), "echo ran > note") / "note").read_text() == "ran\n"


def open_to_others(root):
    return [path for path in (root, *root.rglob("*")) if path.lstat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)]


def test_the_cache_is_closed_to_others_whatever_the_umask(user, tmp_path):
    root = tmp_path / "new/cache"
    user.program[:0] = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    user.environment["PORTSIDE_CACHE"] = str(root)
    user.run("agents", "install", "tiny")
    assert open_to_others(root.parent) == []

    # An earlier release left either the whole cache open, or only files deep inside it.
    for opened in ([root, *root.rglob("*")], [root / "tiny-1.0/version"]):
        for path in opened:
            path.chmod(0o777)
        user.run("agents", "install", "tiny")
        assert open_to_others(root) == []

    root.chmod(0o1777)
    assert "every user may write there" in " ".join(user.run("agents", "install", "tiny", code=1).err.split())
    assert stat.S_IMODE(root.stat().st_mode) == 0o1777
