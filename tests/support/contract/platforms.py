"""All that the contract suite does differently on each engine, by that engine's own tools and none of Portside's."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from portside.spec import PROXY_PORT
from tests.support import rigs
from tests.support.harness.user import read_parent_id
from tests.support.standins.internet import ADDRESS
from tests.support.standins.service import random_text, wait_for

INSTANCE, ROLE, HOME = "portside.instance", "portside.role", "portside.home"
ASK_PROXY = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 20) as line:
    print("connected", flush=True)
    line.sendall(f"CONNECT {sys.argv[3]} HTTP/1.1\\r\\nHost: {sys.argv[3]}\\r\\n\\r\\n".encode())
    try:
        print(line.recv(100))
    except OSError:
        pass
"""


class Platform:
    """`resources` and `agents` list what carries an instance's label. `plant_*` copy the labels of a real instance."""

    # The engine runs the bot, and not the supervisor.
    keeps_running = True
    is_cluster = False
    # It keeps the agent off the network.
    isolates = True
    flags = ()
    standing_faults = ()
    orphan_finding = "engine.orphan"
    # The program that holds the images that this host builds.
    builder = "docker"

    def __init__(self, user):
        self.user = user
        self._planted = []

    def reboot(self):
        rigs.reboot()

    def unreachable(self):
        return rigs.unreachable()

    def ask_proxy_from_outside(self, instance, target):
        """Its proxy has only a unix socket."""
        with socket.socket() as line:
            return "200" if line.connect_ex((ADDRESS, PROXY_PORT)) == 0 else "refused"

    def images(self):
        """The names of Portside's images on this host."""
        if not self.builder:
            return set()
        names = self._call(self.builder, "images", "--format={{.Repository}}:{{.Tag}}").split()
        return {name for name in names if "/portside:" in name}

    @contextmanager
    def sparing_images(self):
        """Give each image a second name, and its own back afterwards, since the other tests need them."""
        spares = {name: f"localhost/spare:{number}" for number, name in enumerate(self.images())}
        for name, spare in spares.items():
            self._call(self.builder, "tag", name, spare)
        try:
            yield
        finally:
            for name, spare in spares.items():
                self._call(self.builder, "tag", spare, name)
                self._call(self.builder, "rmi", spare)

    def _call(self, *command, input=None):
        done = subprocess.run(command, env=self.user.environment, input=input, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def _new_name(self):
        return f"planted-{random_text(8).lower()}"


class Bubblewrap(Platform):
    keeps_running = False
    builder = None
    orphan_finding = "store.orphans"

    def _folder(self, instance):
        return self.user.state / "instances" / instance

    def _outer_processes(self, instance):
        """The outer process of each sandbox. The inner one has the same command line."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                line, parent = (folder / "cmdline").read_text(errors="replace"), read_parent_id(folder)
            except OSError:
                continue
            if f"{self._folder(instance)}/home" in line and "guest.init" in line:
                found[int(folder.name)] = parent, line
        return {pid: line for pid, (parent, line) in found.items() if parent not in found}

    def agents(self, instance):
        return list(self._outer_processes(instance))

    def resources(self, instance):
        return [*self.agents(instance), *filter(Path.exists, [self._folder(instance)])]

    def describe(self, instance):
        return "".join(self._outer_processes(instance).values())

    def kept(self, instance):
        return "".join(path.read_text(errors="replace") for path in self._folder(instance).rglob("*") if path.is_file())

    def kill_proxy(self, instance):
        """It is a thread of the supervisor."""
        for pid in self.user.supervisors():
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not self.user.supervisors())

    def reboot(self):
        """Then do what the unit of `autostart` does."""
        self.user.close()
        for name in self.user.states():
            self.user.run("start", name, "--unless-stopped")

    @contextmanager
    def unreachable(self):
        before = self.user.environment
        self.user.environment = before | {"PATH": str(self.user.folder)}
        try:
            yield
        finally:
            self.user.environment = before

    def plant_storage(self, like, instance, foreign=False):
        folder = (self.user.folder / "other-state" if foreign else self.user.state) / "instances" / instance
        (folder / "home").mkdir(0o700, parents=True)
        (folder / "home" / "diary").write_text("the only copy")
        self._planted.append(folder)
        return instance

    def planted(self):
        return [folder.name for folder in self._planted if (folder / "home" / "diary").exists()]

    def remove_planted(self):
        while self._planted:
            shutil.rmtree(self._planted.pop(), ignore_errors=True)

    def remove(self, instance):
        shutil.rmtree(self._folder(instance), ignore_errors=True)


class Containers(Platform):
    def __init__(self, program, user):
        super().__init__(user)
        self.builder, self._run = program, partial(self._call, program)

    def _containers(self, instance, role=None, *, running=False):
        labels = [f"{INSTANCE}={instance}", *([f"{ROLE}={role}"] if role else [])]
        return self._run(
            "ps", "-q", *([] if running else ["-a"]), *(f"--filter=label={each}" for each in labels)
        ).split()

    def _volumes(self, instance):
        return self._run("volume", "ls", "-q", f"--filter=label={INSTANCE}={instance}").split()

    def _agent(self, instance):
        return json.loads(self._run("inspect", *self._containers(instance, "agent")))[0]

    def agents(self, instance):
        return self._containers(instance, "agent")

    def resources(self, instance):
        return self._containers(instance) + self._volumes(instance)

    def describe(self, instance):
        image = self._agent(instance)["Image"]
        lasting = self._containers(instance, "agent") + self._containers(instance, "proxy")
        return "".join(
            [
                self._run("inspect", *lasting),
                self._run("volume", "inspect", *self._volumes(instance)),
                self._run("image", "inspect", image),
                self._run("history", "--no-trunc", image),
            ]
        )

    def kept(self, instance):
        mounts = [f"--volume={name}:/kept/{name}:ro" for name in self._volumes(instance)]
        reading = ["sh", "-c", "find /kept -type f -exec cat {} + | tr -cd '[:print:]'"]
        return self._run("run", "--rm", "--network=none", *mounts, os.environ["PORTSIDE_BASE_IMAGE"], *reading)

    def kill_proxy(self, instance):
        """By a signal, since an engine restarts nothing that it was itself tell_new_word to kill."""
        (proxy,) = self._containers(instance, "proxy", running=True)
        os.kill(int(self._run("inspect", "--format={{.State.Pid}}", proxy)), signal.SIGKILL)

    def delete_part(self, instance, role):
        self._delete(self._containers(instance, role), [])

    def remove_image(self, name):
        self._run("rmi", name)

    def _labels(self, like, changes):
        labels = {key: self._agent(like)["Config"]["Labels"][key] for key in (INSTANCE, ROLE, HOME)} | changes
        return [f"--label={key}={value}" for key, value in labels.items()]

    def plant_storage(self, like, instance, foreign=False):
        labels = self._labels(like, {INSTANCE: instance, ROLE: "home"} | ({HOME: "another"} if foreign else {}))
        self._planted.append(name := self._new_name())
        self._run("volume", "create", *labels, name)
        return name

    def plant_agent(self, like):
        self._planted.append(name := self._new_name())
        options = ["--detach", "--network=none", "--init", f"--name={name}", *self._labels(like, {})]
        self._run("run", *options, os.environ["PORTSIDE_BASE_IMAGE"], "sleep", "3600")
        return name

    def planted(self):
        return [name for name in self._run("volume", "ls", "-q").split() if name in self._planted]

    def remove_planted(self):
        if self._planted:
            containers = self._run("ps", "-a", "--format={{.Names}}").split()
            self._delete([name for name in containers if name in self._planted], self.planted())
            self._planted.clear()

    def remove(self, instance):
        self._delete(self._containers(instance), self._volumes(instance))

    def _delete(self, containers, volumes):
        if containers:
            self._run("rm", "--force", *containers)
        if volumes:
            self._run("volume", "rm", "--force", *volumes)


class Cluster(Platform):
    """The rig's cluster accepts a NetworkPolicy, and does not enforce it."""

    is_cluster = True
    isolates = False
    flags = ("--accept-unenforced-network",)
    standing_faults = ("sandbox.network-unenforced",)
    KINDS = "statefulsets,pods,services,secrets,configmaps,persistentvolumeclaims,networkpolicies"

    def _run(self, *arguments, input=None):
        chosen = {"context": "PORTSIDE_KUBE_CONTEXT", "namespace": "PORTSIDE_KUBE_NAMESPACE"}
        flags = [f"--{flag}={os.environ[name]}" for flag, name in chosen.items() if os.environ.get(name)]
        return self._call("kubectl", *flags, *arguments, input=input)

    def _find(self, kinds, instance, role=None):
        selector = f"{INSTANCE}={instance}" + (f",{ROLE}={role}" if role else "")
        return json.loads(self._run("get", kinds, "-l", selector, "-o", "json"))["items"]

    def agents(self, instance):
        return [pod["metadata"]["uid"] for pod in self._find("pods", instance, "agent")]

    def resources(self, instance):
        return [f"{each['kind']}/{each['metadata']['name']}" for each in self._find(self.KINDS, instance)]

    def describe(self, instance):
        """Of the Secret too, all but its data. Only the proxy may mount that."""
        found = self._find(self.KINDS, instance)
        (pod,) = self._find("pods", instance, "agent")
        assert not [volume for volume in pod["spec"]["volumes"] if volume.keys() & {"secret", "projected"}]
        return json.dumps([each | {"data": None} if each["kind"] == "Secret" else each for each in found])

    def kept(self, instance):
        values = [value for secret in self._find("secrets", instance) for value in secret.get("data", {}).values()]
        return "".join(base64.b64decode(value).decode() for value in values)

    def kill_proxy(self, instance):
        self._run("delete", "pods", "-l", f"{INSTANCE}={instance},{ROLE}=proxy", "--grace-period=1")

    def delete_part(self, instance, role):
        self._run("delete", "statefulsets,pods", "-l", f"{INSTANCE}={instance},{ROLE}={role}", "--grace-period=1")

    def accepted_kinds(self, manifests):
        flags = ["--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-o", "json"]
        return {each["kind"] for each in json.loads(self._run("apply", *flags, "-f", "-", input=manifests))["items"]}

    def ask_proxy_from_outside(self, instance, target):
        (proxy,) = self._find("pods", instance, "proxy")
        (container,) = proxy["spec"]["containers"]
        name = self._plant_pod({}, container["image"])
        address = proxy["status"]["podIP"], str(container["ports"][0]["containerPort"])
        said = self._run("exec", name, "--", "python3", "-c", ASK_PROXY, *address, target)
        assert said.startswith("connected")
        return said

    def _labels(self, like):
        labels = self._find("pods", like, "agent")[0]["metadata"]["labels"]
        return {key: labels[key] for key in (INSTANCE, ROLE, HOME)}

    def _plant(self, kind, labels, spec):
        name = self._new_name()
        self._planted.append(f"{kind}/{name}")
        wanted = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec}
        self._run("create", "-f", "-", input=json.dumps(wanted))
        return name

    def _plant_pod(self, labels, image):
        container = {
            "name": "idle",
            "image": image,
            "command": ["sleep", "3600"],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 1000,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        spec = {"containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
        name = self._plant("Pod", labels, spec)
        self._run("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=120s")
        return name

    def plant_storage(self, like, instance, foreign=False):
        labels = self._labels(like) | {INSTANCE: instance, ROLE: "storage"} | ({HOME: "another"} if foreign else {})
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
        return self._plant("PersistentVolumeClaim", labels, spec)

    def plant_agent(self, like):
        image = self._find("pods", like, "agent")[0]["spec"]["containers"][0]["image"]
        return self._plant_pod(self._labels(like), image)

    def planted(self):
        listing = "jsonpath={.metadata.name} {.metadata.deletionTimestamp}"
        found = [self._run("get", each, "--ignore-not-found", "-o", listing).split() for each in self._planted]
        return [words[0] for words in found if len(words) == 1]

    def remove_planted(self):
        while self._planted:
            self._run("delete", self._planted.pop(), "--ignore-not-found")

    def remove(self, instance):
        self._run("delete", self.KINDS, "-l", f"{INSTANCE}={instance}", "--grace-period=1")


PLATFORMS = {
    "bubblewrap": Bubblewrap,
    "podman": partial(Containers, "podman"),
    "docker": partial(Containers, "docker"),
    "kubernetes": Cluster,
}
