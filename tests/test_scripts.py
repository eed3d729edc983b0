"""The scripts, on a machine that lacks things. Its package tools only record their calls."""

import shutil
import subprocess
import sys

import pexpect
import pytest

from tests.support.harness.namespaces import with_mounts
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import ROOT, User

BASICS = ("cat", "cksum", "cut", "dirname", "env", "readlink", "touch")
SAMPLE_TESTS = """
import subprocess, pytest
def test_plain(): assert False
def test_unmarked(): subprocess.run(["bwrap", "--version"])
def test_with_a_user(user): pass
@pytest.mark.agent
def test_agent(): assert False
"""


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def newcomer(tmp_path):
    """Not root, on Debian with no bubblewrap and no sudo."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "cli/portside").mkdir(parents=True)
    shutil.copy(ROOT / "cli/portside/constraints.txt", tmp_path / "cli/portside")
    program(tmp_path / "bin/id", "echo 1000")
    program(tmp_path / "bin/apt-get", "exit 100")
    for name in BASICS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    program(tmp_path / ".cache/uv/bin/uv", 'exit "${UV_CODE:-0}"')
    program(tmp_path / ".venv/bin/python", "")
    program(tmp_path / ".venv/bin/portside", 'echo "ran $*"; exit 3')
    user = User(tmp_path, program=[str(tmp_path / "scripts/run")])
    user.environment["PATH"] = str(tmp_path / "bin")
    return user


@pytest.mark.parametrize("sudo", ["absent", "refuses"])
def test_without_sudo_it_names_the_packages_once_and_goes_on(newcomer, sudo):
    if sudo == "refuses":
        program(newcomer.folder / "bin/sudo", "exit 1")
    first, second = (newcomer.run("list", code=3) for _ in range(2))
    assert "have root run: apt-get install bubblewrap" in first.err
    assert "not found" not in first.err
    assert (first.out, second.text) == ("ran list\n", "ran list\n")


def test_a_failed_install_gives_a_remedy_and_is_tried_again(newcomer):
    assert "set HTTPS_PROXY" in newcomer.run("list", code=1, UV_CODE=2).err
    assert "Setting up .venv" in newcomer.run("list", code=3).err


def test_onboarding_ends_by_saying_how_to_type_portside(newcomer):
    folder = newcomer.folder / ".venv/bin"
    with Terminal(newcomer, "onboard", "ada", columns=200) as terminal:
        said = terminal.finish(3)
    assert "ran onboard ada `portside` is not on your PATH" in said
    assert f'export PATH="$PATH:{folder}"' in said
    with Terminal(newcomer, "onboard", PATH=f"{newcomer.environment['PATH']}:{folder}") as terminal:
        assert terminal.finish(3) == "ran onboard"


def test_the_tested_versions_are_installed_and_again_when_they_change(newcomer):
    program(newcomer.folder / ".cache/uv/bin/uv", 'echo "uv $*" >&2')
    assert "--constraint cli/portside/constraints.txt" in newcomer.run("list", code=3).err
    (newcomer.folder / "cli/portside/constraints.txt").write_text("click==8.2.0\n")
    assert "uv pip install" in newcomer.run("list", code=3).err


@pytest.mark.parametrize(("failing", "code"), [("", 0), ("ruff", 1), ("mypy", 1), ("lint-imports", 1), ("pytest", 1)])
def test_the_quick_run_installs_no_package_and_fails_if_any_part_does(newcomer, failing, code):
    for name in ("mktemp", "rm"):
        (newcomer.folder / "bin" / name).symlink_to(shutil.which(name))
    program(newcomer.folder / "bin/sudo", 'echo "as root: $*"')
    for name in ("ruff", "mypy", "lint-imports", "pytest"):
        program(newcomer.folder / ".venv/bin" / name, f'echo "ran {name} $*"; exit {int(name == failing)}')
    newcomer.program = [str(newcomer.folder / "scripts/test")]
    said = newcomer.run("--quick", code=code).text
    assert "ran pytest -q --quick" in said and "ran ruff check" in said
    assert "as root" not in said
    assert newcomer.run("-k", "a b", "--quick", code=int(failing == "pytest")).out == "ran pytest -q --quick -k a b\n"


@pytest.mark.sandbox
@pytest.mark.parametrize("answer", ["y", ""])
def test_ubuntus_profile_for_bubblewrap_is_loaded_only_after_a_yes(newcomer, answer):
    program(newcomer.folder / "bin/bwrap", "exit 1")
    program(newcomer.folder / "bin/sudo", 'echo "as root: $*"')
    (newcomer.folder / "switch").write_text("1\n")
    switch = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    _, *ubuntu = with_mounts("--tmpfs", "/proc/sys/kernel", "--ro-bind", newcomer.folder / "switch", switch)
    session = pexpect.spawn(
        shutil.which("bwrap"), [*ubuntu, *newcomer.program, "list"], env=newcomer.environment, encoding="utf-8"
    )
    session.expect_exact("[y/N]")
    session.sendline(answer)
    said = session.read()
    assert ("as root: apparmor_parser -r" in said, "as root" in said) == (answer == "y",) * 2
    assert "ran list" in said


def run_sample_tests(folder, *arguments):
    (folder / "test_sample.py").write_text(SAMPLE_TESTS)
    options = ["-c", ROOT / "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider", "--rootdir", folder]
    options += ["--basetemp", folder / "temporary"]
    command = [sys.executable, "-m", "pytest", *options, *arguments, folder / "test_sample.py"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def test_only_a_test_of_a_real_agent_gets_a_second_try(tmp_path):
    said = run_sample_tests(tmp_path, "-k", "test_plain or test_agent")
    assert [line.split("::")[-1] for line in said.splitlines() if line.startswith("RERUN")] == ["test_agent"]
    assert "2 failed, 2 deselected, 1 rerun" in said


def test_the_quick_run_leaves_sandboxes_out_and_fails_a_test_that_starts_one(tmp_path):
    said = run_sample_tests(tmp_path, "--quick")
    assert "Failed: This test starts a sandbox" in said
    assert "2 failed, 2 deselected in" in said
