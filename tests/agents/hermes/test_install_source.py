"""Which Hermes a sandbox gets: a wheel or checkout that the user names, and the channels that it has."""

import os
import zipfile

import pytest

from portside.agents.cache import AgentCache
from portside.agents.hermes import AGENT, source
from portside.errors import Failure
from portside.store import Store

PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "hermes-agent"
version = "0.20.0"
dependencies = ["certifi"]
[tool.setuptools]
py-modules = ["cli"]
packages = ["plugins"]
"""
# Like upstream's, it builds only for a packager. It also tells whether it could see a file of the user's.
SETUP = """
import os, pathlib, setuptools
if os.environ.get("HERMES_NIX_BUILD") != "1":
    raise RuntimeError("no wheels")
pathlib.Path("cli.py").write_text(f"SAW = {{os.path.exists({diary!r}) or os.path.exists('.env')}}")
setuptools.setup()
"""
LEFT_OUT_OF_THE_WHEEL = ("plugins/platforms/telegram/plugin.yaml", "locales/en.yaml", "skills/notes/SKILL.md")


@pytest.fixture(autouse=True)
def own_cache(user, tmp_path):
    user.environment["PORTSIDE_CACHE"] = str(tmp_path / "cache")


def wheel(folder, content="one"):
    path = folder / "hermes_agent-0.20.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("hermes_agent-0.20.0.dist-info/RECORD", f"cli.py,sha256={content},1\n")
    return path


def test_a_wheel_is_named_by_its_content(tmp_path):
    cache = AgentCache(tmp_path / "cache")
    first, again, other = (AGENT.import_build(cache, wheel(tmp_path, content)) for content in ("one", "one", "two"))
    assert first == again != other
    assert AGENT.parse_version(first).startswith("0.20.0+sha.")
    with pytest.raises(Failure, match="no longer has it"):
        source.find_build(AgentCache(tmp_path / "emptied"), first)


def test_later_commands_do_not_need_the_path(world, user, tmp_path):
    world.onboard("ada", "--no-verify", "--no-start", "--agent-version", wheel(tmp_path), agent="hermes")
    wheel(tmp_path).unlink()
    version = Store(user.state).get("ada").record.first_version
    assert user.json("rebuild", "ada", "--dry-run")["changes"] == [f"Hermes: first build, at {version}"]
    assert source.find_build(AgentCache(tmp_path / "cache"), version).is_file()


def test_a_dry_run_keeps_no_wheel(world, user, tmp_path):
    world.save_only(agent="hermes")
    assert "0.20.0+sha." in user.run("rebuild", "ada", "--dry-run", "--agent-version", wheel(tmp_path)).out
    assert not list(tmp_path.glob("cache/hermes*"))


@pytest.mark.parametrize(
    ("agent", "path", "words"),
    [
        ("hermes", "./absent.whl", "nor a path that exists"),
        ("hermes", "./notes.txt", "not a wheel of Hermes"),
        ("hermes", "./home", "no pyproject.toml"),
        ("openclaw", "./home", "cannot be installed from a path"),
    ],
)
def test_a_wrong_path_is_refused(user, agent, path, words):
    (user.folder / "notes.txt").write_text("no wheel")
    assert words in user.run("agents", "install", agent, "--agent-version", path, code=2).err


def checkout_in(folder):
    files = dict.fromkeys(("cli.py", ".env", "plugins/__init__.py", *LEFT_OUT_OF_THE_WHEEL), "")
    (folder / "diary").write_text("private")
    files |= {"pyproject.toml": PROJECT, "setup.py": SETUP.format(diary=str(folder / "diary"))}
    for name, text in files.items():
        (folder / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "checkout" / name).write_text(text)
    return folder / "checkout"


def test_a_checkout_is_named_by_its_content_with_no_sandbox_and_no_build(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    checkout, cache = checkout_in(tmp_path), AgentCache(tmp_path / "cache")
    first = AGENT.import_build(cache, checkout)
    (checkout / ".env").write_text("KEY=1")
    (checkout / "link").symlink_to(tmp_path / "diary")
    assert AGENT.import_build(cache, checkout) == first
    (checkout / LEFT_OUT_OF_THE_WHEEL[0]).write_text("name: telegram")
    assert AGENT.import_build(cache, checkout) != first
    assert first.startswith("0.20.0+sha.")


@pytest.mark.registry
def test_a_checkout_is_built_whole_in_a_sandbox_and_left_as_it_was(user, tmp_path):
    checkout = checkout_in(tmp_path)
    before = sorted(checkout.rglob("*"))
    registry = {name: value for name, value in os.environ.items() if not name.startswith("PORTSIDE_")}

    user.run("agents", "install", "hermes", "--agent-version", checkout, **registry)

    (packages,) = tmp_path.glob("cache/*/venv/lib/*/site-packages")
    assert (packages / "cli.py").read_text() == "SAW = False"
    assert [name for name in LEFT_OUT_OF_THE_WHEEL if not (packages / name).is_file()] == []
    assert sorted(checkout.rglob("*")) == before


def test_a_wheel_without_plugin_manifests_is_refused(tmp_path, monkeypatch):
    def install_wheels(_cache, _label, _arguments, target, _reads):
        (target / "plugins/platforms/telegram").mkdir(parents=True)

    monkeypatch.setattr(AgentCache, "install_wheels", install_wheels)
    cache = AgentCache(tmp_path / "cache")
    with pytest.raises(Failure, match=r"no plugin\.yaml"):
        AGENT.install(cache, AGENT.import_build(cache, wheel(tmp_path)), [])


def test_a_channel_that_hermes_lacks_is_refused_before_any_question(user):
    refusal = user.run("onboard", "ada", "--agent", "hermes", "--channel", "whatsapp", code=2).err
    assert "Hermes" in refusal and "WhatsApp" in refusal and "MODEL_KEY" not in refusal
    assert user.states() == {}
