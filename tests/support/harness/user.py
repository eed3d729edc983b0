"""Somebody at a shell, with a home of their own and the installed `portside`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jsonschema
import referencing

from portside.commands import BUG

ROOT = Path(__file__).resolve().parents[3]
PORTSIDE = str(Path(sys.executable).with_name("portside"))
PLUGINS = Path(__file__).with_name("plugins")
# Real agents are installed once, by scripts/test.
CACHE = Path(os.environ.get("PORTSIDE_TEST_CACHE") or ROOT / ".cache" / "agents")
# A rig names its engine, and the variables by which that is reached.
ENGINE = os.environ.get("PORTSIDE_TEST_ENGINE") or "bubblewrap"
PASSED = os.environ.get("PORTSIDE_TEST_PASS", "").replace(",", " ").split()
# The rigs that bring an engine of each kind. The cluster's builds with Docker.
SOCKETS = {"CONTAINER_HOST": ("podman",), "DOCKER_HOST": ("docker", "kubernetes")}
REPORTS = {
    ("usage",): "usage",
    ("list",): "list",
    ("describe",): "fleet",
    ("apply",): "apply",
    ("status",): "status",
    ("plan",): "plan",
    ("logs",): "logs",
    ("limits",): "limits",
    ("activity",): "activity",
    ("channels", "list"): "channels",
    ("model", "list"): "models",
    ("mcp", "list"): "mcp",
    ("network", "list"): "network",
    ("notify", "list"): "notify",
    ("packages", "list"): "packages",
    ("agents",): "agents",
    ("agents", "prune"): "prune",
    ("runs", "list"): "runs",
    ("runs", "show"): "run",
    ("secrets", "list"): "secrets",
    ("channels", "invite"): "invite",
    ("groups", "allow"): "invite",
    ("groups", "list"): "groups",
    ("budget",): "budget",
    ("backup",): "backup",
    ("eject",): "eject",
    ("cp",): "copy",
    ("chat",): "chat",
    ("manifests",): "manifests",
    ("doctor",): "doctor",
    ("doctor", "migrate"): "migrate",
}


def no_other_engines(folder):
    """No test may find an engine that this machine has for its own use."""
    return {name: f"unix://{folder}/no-engine.sock" for name, rigs in SOCKETS.items() if ENGINE not in rigs}


def refuse_shared_cache(arguments, environment):
    """Fail a test that would prune or uninstall the cache that all tests share."""
    words = [word for word in map(str, arguments) if not word.startswith("-")]
    if (words[:1] == ["uninstall"] or words[:2] == ["agents", "prune"]) and "--help" not in arguments:
        used = Path(environment.get("PORTSIDE_CACHE") or environment["HOME"]).resolve()
        shared = used.is_relative_to(CACHE.resolve()) or CACHE.resolve().is_relative_to(used)
        assert not shared, "This command deletes from the cache, so give it a PORTSIDE_CACHE of the test's own."


def read_parent_id(folder):
    """`folder` is a process's own, under /proc."""
    return int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])


@cache
def validator(name):
    documents = {path.name: json.loads(path.read_text()) for path in (ROOT / "schemas").glob("*.json")}
    resources = [(key, referencing.Resource.from_contents(document)) for key, document in documents.items()]
    return jsonschema.Draft202012Validator(
        documents[f"{name}.json"], registry=referencing.Registry().with_resources(resources)
    )


def schema_of(arguments, document):
    if "error" in document and "sandboxes" not in document:
        return "error"
    if "--all" in arguments and arguments[0] in ("rebuild", "backup"):
        return "batch"
    if "--background" in arguments:
        return "run"
    if arguments[0] == "rebuild" and "--dry-run" in arguments:
        return "dry-run"
    return REPORTS.get(tuple(arguments[:2])) or REPORTS.get(tuple(arguments[:1]), "change")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


class User:
    """Every command's output is searched for a traceback and for `secrets`, and every JSON document is validated."""

    def __init__(self, folder, secrets=list, program=(PORTSIDE,)):
        self.folder = Path(folder)
        self.state = self.folder / "state"
        self.secrets = secrets
        self.program = list(program)
        self.patience = 400
        (self.folder / "home").mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.folder / "home"),
            "PORTSIDE_HOME": str(self.state),
            "PORTSIDE_CACHE": str(CACHE),
            "PYTHONPATH": str(PLUGINS),
        }
        self.environment |= no_other_engines(self.folder)
        self.environment |= {name: os.environ[name] for name in PASSED if name in os.environ}

    def spawn(self, *arguments, stdin=subprocess.DEVNULL, **variables):
        refuse_shared_cache(arguments, self.environment | variables)
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, code=0, input=None):
        """Wait for a spawned command. `code=None` takes any exit code."""
        try:
            out, err = process.communicate(input, timeout=self.patience)
        finally:
            process.kill()
        result = Result(process.returncode, out, err)
        assert "Traceback" not in result.text and BUG not in result.text, result.text
        assert not [secret for secret in self.secrets() if secret in result.text], (
            f"a secret was printed: {result.text}"
        )
        assert code is None or result.code == code, f"{process.args[1:]} exited {result.code}:\n{result.text}"
        return result

    def run(self, *arguments, code=0, input=None, **variables):
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        return self.finish(self.spawn(*arguments, stdin=stdin, **variables), code, input)

    def json(self, *arguments, code=0, **variables):
        document = json.loads(self.run(*arguments, "--json", code=code, **variables).out)
        validator(schema_of(arguments, document)).validate(document)
        return document

    def inside(self, name, script, code=0):
        return self.run("exec", name, "--", "sh", "-c", script, code=code).out

    def states(self):
        return {row["name"]: row["state"] for row in self.json("list")["sandboxes"]}

    def files(self):
        """To compare before and after. A supervisor writes the runs view and the journal in its own time."""
        kept = {path: content for path, content in self._contents().items() if path.parent.name != "view"}
        return {path: content for path, content in kept.items() if not path.name.startswith("journal.db")}

    def _contents(self):
        found = {}
        for path in self.state.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    found[path] = path.read_bytes()
        # Any reader of the database, a supervisor too, makes an index and an empty log for as long as it reads.
        found.pop(self.state / "portside.db-shm", None)
        return {path: content for path, content in found.items() if content or path.name != "portside.db-wal"}

    def leaks(self):
        """Files outside the secret store, and command lines, that hold a secret."""
        places = {
            path: content for path, content in self._contents().items() if self.state / "secrets" not in path.parents
        }
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                places[path] = path.read_bytes()
        return [path for path, content in places.items() if any(each.encode() in content for each in self.secrets())]

    def processes(self):
        """The command line of each process that was started for this user's state folder, by id.

        A child shows its parent's command line until it runs its own program, so it does not count until then.
        """
        found, parents = {}, {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"PORTSIDE_HOME={self.state}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                    pid = int(folder.name)
                    parents[pid] = read_parent_id(folder)
                    found[pid] = (folder / "cmdline").read_text().replace("\0", " ")
        return {pid: command for pid, command in found.items() if found.get(parents[pid]) != command}

    def supervisors(self):
        return [pid for pid, command in self.processes().items() if "portside.supervisor" in command]

    def close(self):
        while remaining := self.processes():
            for pid in remaining:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
