"""A host that cannot run the sandbox is told so before any question, and nothing is written."""

import ssl
from pathlib import Path

import pexpect
import pytest

from portside.bwrap import host as bubblewrap_host
from tests.support.harness.namespaces import with_mounts


def refusal(user, prefix=(), **variables):
    """In a terminal, where a question would wait for its answer."""
    program, *arguments = [*prefix, *user.program, "onboard", "--agent", "openclaw"]
    session = pexpect.spawn(program, arguments, env=user.environment | variables, encoding="utf-8", timeout=20)
    shown = session.read()
    assert session.wait() == 1, shown
    assert not user.state.exists()
    return " ".join(shown.split())


def test_no_bubblewrap(user, tmp_path):
    assert "sudo apt install bubblewrap" in refusal(user, PATH=str(tmp_path))


def test_ubuntu_gets_its_own_remedy(user, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "switch").write_text("1\n")
    switch = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    ubuntu = with_mounts("--tmpfs", "/proc/sys/kernel", "--ro-bind", tmp_path / "switch", switch)
    shown = refusal(user, [*ubuntu, "--setenv", "PATH", str(tmp_path)])
    assert "uid map: Permission denied" in shown
    assert "sudo apparmor_parser" in shown
    assert "max_user_namespaces" in bubblewrap_host.explain_error("denied", tmp_path / "absent").remedy


@pytest.mark.parametrize("limit", ["memory.max", "memory/memory.limit_in_bytes"])
def test_too_little_memory(user, tmp_path, limit):
    (tmp_path / "limit").write_text(f"{200 << 20}\n")
    (tmp_path / "meminfo").write_text("SwapTotal: 51200 kB\n")
    mounts = ["--tmpfs", "/sys/fs/cgroup", "--ro-bind", tmp_path / "limit", f"/sys/fs/cgroup/{limit}"]
    # Its own /proc is bound in afresh, since a sandbox cannot be made where part of that is covered.
    (tmp_path / "proc").mkdir()
    mounts += ["--ro-bind", tmp_path / "meminfo", "/proc/meminfo", "--bind", "/proc", tmp_path / "proc"]
    assert "this host has 250 MB" in refusal(user, with_mounts(*mounts))


@pytest.mark.parametrize("variable", ["PORTSIDE_HOME", "PORTSIDE_CACHE"])
def test_too_little_disk(user, tmp_path, variable):
    (tmp_path / "small").mkdir()
    small = with_mounts("--size", 5 << 20, "--tmpfs", tmp_path / "small")
    shown = refusal(user, small, **{variable: str(tmp_path / "small" / "portside")})
    assert "and has 5 MB" in shown
    assert f"set {variable}" in shown


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HTTPS_PROXY", "ftp://127.0.0.1:1"),
        ("TZ", "Mars/Base"),
        ("HTTPS_PROXY", "127.0.0.1:port"),
        ("SSL_CERT_FILE", "/no/such.pem"),
    ],
)
def test_an_unusable_proxy_ca_or_time_zone_is_named(world, user, variable, value):
    assert variable in world.onboard(code=2, **{variable: value}).err
    assert not user.state.exists()


def test_no_root_certificates(user):
    paths = ssl.get_default_verify_paths()
    folders = {Path(paths.openssl_capath).resolve(), Path(paths.openssl_cafile).resolve().parent}
    bare = with_mounts(*(part for folder in folders for part in ("--tmpfs", folder)))
    assert "Install the ca-certificates package" in refusal(user, bare)
