"""Programs whose dynamic loader is outside /usr. Each is a copy of the host's `echo` that names another loader."""

import shutil
import tempfile
from pathlib import Path

import pytest

from portside import engines
from portside.bwrap import host, loaders
from portside.errors import Failure
from portside.spec import LaunchSpec

ECHO = Path("/bin/echo")
LOADER = loaders._read_loader(ECHO)


def relinked(folder, loader):
    old = bytes(LOADER) + b"\0"
    assert len(bytes(loader)) < len(old)
    program = folder / "echo"
    program.write_bytes(ECHO.read_bytes().replace(old, bytes(loader).ljust(len(old), b"\0"), 1))
    program.chmod(0o755)
    return program


@pytest.fixture
def prefix():
    """Its path is short, so that a loader's in it fits in the place of the usual one."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.mark.sandbox
def test_a_program_of_homebrew_runs_and_its_settings_stay_outside(prefix, tmp_path):
    for folder in ("Cellar/glibc", "lib", "etc"):
        (prefix / folder).mkdir(parents=True)
    shutil.copy(LOADER, prefix / "Cellar/glibc/ld.so")
    (prefix / "lib/ld.so").symlink_to("../Cellar/glibc/ld.so")
    launch = LaunchSpec((), {}, {"/opt/echo": relinked(tmp_path, prefix / "lib/ld.so")}, {"config": ""})
    command = ["/bin/sh", "-c", f"/opt/echo $(/bin/ls {prefix})"]

    result = engines.get("bubblewrap", tmp_path / "state").run_isolated("a", launch, command, 30)

    assert (result.stdout, result.stderr) == ("Cellar lib\n", "")


@pytest.mark.parametrize(
    ("loader", "needed"),
    [
        ("/nix/store/a/lib/ld.so", "/nix/store"),
        ("/opt/libc/lib64/ld.so", "/opt/libc/lib64"),
        ("/home/a/ld", "/home/a/ld"),
    ],
)
def test_only_what_belongs_to_a_loader_is_mounted(tmp_path, loader, needed):
    assert loaders.find_paths(relinked(tmp_path, Path(loader))) == [Path(needed)]
    assert loaders.find_paths(Path(__file__)) == []


def test_a_python_that_cannot_start_is_not_blamed_on_namespaces(tmp_path):
    (tmp_path / "switch").write_text("1\n")
    failure = host.explain_error("bwrap: execvp /opt/portside/python/bin/python: No such file", tmp_path / "switch")
    assert "cannot run in a sandbox" in failure.message
    assert "the system's Python" in failure.remedy


def test_nixos_is_sent_to_a_container_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_NIXOS_MARKER", tmp_path)
    with pytest.raises(Failure, match="NixOS") as raised:
        engines.get("bubblewrap", tmp_path).check_host()
    assert "--engine podman" in raised.value.remedy
