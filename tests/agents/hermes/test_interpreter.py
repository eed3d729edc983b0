"""Hermes's Python, when Portside's own is too new for it."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from portside import engines
from portside.agents.cache import AgentCache
from portside.agents.hermes import AGENT, interpreter, runtime
from portside.errors import Failure
from portside.spec import LaunchSpec


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Portside's own Python does not suit, and Debian's is the host's only other one."""
    monkeypatch.setattr(runtime, "OWN_PYTHON_SUPPORTED", False)
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "no-pythons"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return AgentCache(tmp_path / "cache")


@pytest.fixture
def no_wheels(monkeypatch):
    """Records the Python that each install is for."""
    pythons = []

    def install_wheels(cache, _label, _arguments, target):
        pythons.append(cache.python)
        (target / "certifi").mkdir(parents=True)
        (target / "certifi/cacert.pem").touch()

    monkeypatch.setattr(AgentCache, "install_wheels", install_wheels)
    return pythons


def test_an_install_for_portsides_own_python_keeps_its_place_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "OWN_PYTHON_SUPPORTED", True)
    folder = tmp_path / f"hermes-0.19.0-python3.{sys.version_info.minor}"
    assert runtime.get_mounts(tmp_path, "0.19.0", []) == {"/opt/hermes": folder}


@pytest.mark.sandbox
def test_hermes_runs_on_another_python_of_the_host(cache, no_wheels, tmp_path):
    AGENT.install(cache, runtime.PINNED_VERSION, [])
    assert AGENT.is_installed(cache, runtime.PINNED_VERSION, [])
    assert set(no_wheels) == {str(Path("/usr/bin/python3").resolve())}

    prelude = Path(runtime.__file__).with_name("guest").joinpath("prelude.py").read_text()
    launch = LaunchSpec((), {}, AGENT.get_mounts(cache.root, runtime.PINNED_VERSION, []), {"guest/prelude.py": prelude})
    program = "import certifi, os, sqlite3, ssl, sys; print(sys.base_prefix, os.environ.get('LD_LIBRARY_PATH'))"
    result = engines.get("bubblewrap", tmp_path / "state").run_isolated(
        "a", launch, [runtime.PYTHON, "-c", program], 30
    )
    assert (result.stdout, result.stderr) == ("/opt/hermes-python None\n", "")


def test_a_python_that_was_uninstalled_is_replaced(cache, no_wheels):
    AGENT.install(cache, runtime.PINNED_VERSION, [])
    chosen = runtime.find_interpreter(cache.root)
    gone = replace(chosen, executable=str(cache.root / "gone"))
    (cache.root / runtime.INTERPRETER_FILE).write_text(json.dumps(vars(gone)))
    assert not AGENT.is_installed(cache, runtime.PINNED_VERSION, [])

    AGENT.install(cache, runtime.PINNED_VERSION, [])
    assert runtime.find_interpreter(cache.root) == chosen
    assert AGENT.is_installed(cache, runtime.PINNED_VERSION, [])


@pytest.mark.sandbox
def test_with_no_python_and_no_download_the_error_names_the_versions(cache, tmp_path, monkeypatch):
    (tmp_path / "bwrap").symlink_to("/usr/bin/bwrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", (tmp_path / "empty-mirror").as_uri())
    # uv also looks beside its own program, which is in this environment.
    monkeypatch.setattr(interpreter, "_SUPPORTED_PYTHONS", "cpython==3.8.1")
    with pytest.raises(Failure, match=r"(?s)Hermes needs Python 3\.11 to 3\.13.*empty-mirror") as raised:
        AGENT.install(cache, runtime.PINNED_VERSION, [])
    assert "Install one of those versions" in raised.value.remedy
    assert not list(cache.root.glob("*hermes*"))
