"""Autostart on hosts with no systemd, which are imitated."""

import os
import sys
from types import SimpleNamespace

import pytest

from portside.errors import Failure
from portside.supervisor.client import systemd

SANDBOX = SimpleNamespace(name="ada")


@pytest.mark.parametrize(
    ("platform", "kernel", "systemd_runs", "remedy"),
    [
        ("darwin", "24.1.0", False, "launchd"),
        ("linux", "6.6.87.2-microsoft-standard-WSL2", False, "systemd=true"),
        ("linux", "6.12.0-lts", False, "your service manager"),
        ("linux", "6.6.87.2-microsoft-standard-WSL2", True, "not by su"),
    ],
)
def test_the_remedy_fits_the_host(tmp_path, monkeypatch, platform, kernel, systemd_runs, remedy):
    monkeypatch.setattr(systemd, "is_available", lambda: False)
    monkeypatch.setattr(systemd, "_SYSTEMD_RUNNING", tmp_path if systemd_runs else tmp_path / "absent")
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=kernel))
    with pytest.raises(Failure) as raised:
        systemd.install(None, SANDBOX)
    assert remedy in raised.value.remedy
