"""A scripted `podman` or `docker` command, and answers for it to give."""

import json
import os
import shlex

from portside import engines
from portside.domain.sandbox import EngineConfig
from portside.engines import image_layout
from portside.engines.container.flavors import DOCKER, PODMAN
from portside.engines.container.settings import EngineProfile

NATIVE = EngineProfile("native", "plain", False, image_layout.USER)
KERNEL = os.uname().release
DOCKER_INFO = {"OSType": "linux", "ServerVersion": "20.10.24+dfsg1", "KernelVersion": KERNEL}
PODMAN_INFO = {"host": {"kernel": KERNEL, "security": {"rootless": True}}, "version": {"Version": "4.3.1"}}
DOWN = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"


class Program:
    """A `podman` or `docker` that gives set answers, by how its arguments begin, and fails at any other call."""

    def __init__(self, folder):
        self.folder = folder

    def answers(self, name, replies):
        script = f'#!/bin/sh\necho "$*" >> {self.folder}/calls\ncase "$*" in\n'
        for start, reply in replies.items():
            out, err, code = reply if isinstance(reply, tuple) else (reply, "", 0)
            out = out if isinstance(out, str) else json.dumps(out)
            script += f"'{start}'*) printf %s {shlex.quote(out)}; printf %s {shlex.quote(err)} >&2; exit {code};;\n"
        self.script(name, script + 'esac\necho "unexpected: $*" >&2; exit 99\n')

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def docker(self, info=(), address="unix:///run/docker.sock", version="Docker version 20.10.24"):
        context = {"context inspect --format={{.Name}}": "work\n", "context inspect": address}
        self.answers("docker", {"--version": version, "info": DOCKER_INFO | dict(info), **context})

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def engine(self, name, placed=False):
        config = EngineConfig({**NATIVE.to_settings(), "home": "ours"}, "image") if placed else None
        return engines.get(name, self.folder / "state", config)


def program_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in (*DOCKER.variables, *PODMAN.variables):
        monkeypatch.delenv(name, raising=False)
    return Program(tmp_path)


def inspected(role, owner="ours", status="running"):
    labels = {"portside.instance": "portside-1", "portside.role": role, "portside.home": owner}
    name, state = f"/portside-1-{role}", {"Status": status}
    return {"Id": f"id-{role}", "Name": name, "State": state, "Config": {"Labels": labels}}
