"""Which Hermes a sandbox gets: a wheel or checkout that the user names, and the channels that it has."""

import zipfile

import pytest

from portside.agents.cache import Cache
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
"""


@pytest.fixture(autouse=True)
def own_cache(user, tmp_path):
    user.environment["PORTSIDE_CACHE"] = str(tmp_path / "cache")


def wheel(folder, content="one"):
    path = folder / "hermes_agent-0.20.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("hermes_agent-0.20.0.dist-info/RECORD", f"cli.py,sha256={content},1\n")
    return path


def test_a_wheel_is_named_by_its_content(tmp_path):
    cache = Cache(tmp_path / "cache")
    first, again, other = (AGENT.adopt(cache, wheel(tmp_path, content)) for content in ("one", "one", "two"))
    assert first == again != other
    assert AGENT.clean_version(first).startswith("0.20.0+sha.")
    with pytest.raises(Failure, match="no longer has it"):
        source.requirement(Cache(tmp_path / "emptied"), first)


def test_later_commands_do_not_need_the_path(world, user, tmp_path):
    world.onboard("ada", "--no-verify", "--no-start", "--agent-version", wheel(tmp_path), agent="hermes")
    wheel(tmp_path).unlink()
    version = Store(user.state).get("ada").record.first_version
    assert user.json("rebuild", "ada", "--dry-run")["changes"] == [f"Hermes: first build, at {version}"]
    assert "file://" in source.requirement(Cache(tmp_path / "cache"), version)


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


@pytest.mark.registry
def test_a_checkout_is_built_and_left_as_it_was(tmp_path):
    checkout, cache = tmp_path / "checkout", Cache(tmp_path / "cache")
    checkout.mkdir()
    (checkout / "pyproject.toml").write_text(PROJECT)
    (checkout / "cli.py").write_text("NEW = True\n")

    version = AGENT.adopt(cache, checkout)
    AGENT.install(cache, version, [])

    assert AGENT.installed(cache, version, [])
    assert [path.read_text() for path in cache.root.glob("*/venv/lib/*/site-packages/cli.py")] == ["NEW = True\n"]
    assert sorted(path.name for path in checkout.iterdir()) == ["cli.py", "pyproject.toml"]


def test_a_channel_that_hermes_lacks_is_refused_before_any_question(user):
    refusal = user.run("onboard", "ada", "--agent", "hermes", "--channel", "whatsapp", code=2).err
    assert "Hermes" in refusal and "WhatsApp" in refusal and "MODEL_KEY" not in refusal
    assert user.states() == {}
