"""What a container can see and do: the arguments of `run`."""

import csv
import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from portside.engines import layout
from portside.engines.container.dialects import Dialect
from portside.engines.container.inventory import name_of
from portside.engines.container.settings import Nature
from portside.engines.repositories import Protection
from portside.spec import HOME, SETTINGS, VIEW, SharedFolder

# Volumes, each by the last part of its name.
HOME_VOLUME = {"home": HOME}
FURNISHED = {"settings": SETTINGS, "view": VIEW, "egress": layout.EGRESS}
PRIVATE = {"private": layout.PRIVATE}

_MOST_PROCESSES = 4096
_FRESH_TMP = "--tmpfs=/tmp:rw,exec,nosuid,nodev,mode=1777,size=4g"


@dataclass(frozen=True)
class Walls:
    dialect: Dialect
    nature: Nature
    instance: str
    image: str

    def agent(self, shares: Mapping[str, SharedFolder], protections: Mapping[str, Protection] = {}) -> list[str]:
        arguments = [*self._lasting(), "--network=none", "--hostname=sandbox"]
        arguments += self._volumes(HOME_VOLUME) + self._volumes(FURNISHED, "ro=true")
        for inside, share in sorted(shares.items()):
            protection = protections.get(inside, Protection())
            writable = {share.outside: share.writable} | dict.fromkeys(protection.pinned, True)
            for path, may_write in sorted((writable | dict.fromkeys(protection.read_only, False)).items()):
                target = inside / path.relative_to(share.outside)
                options = [] if may_write else ["ro=true"]
                arguments.append(_mount("type=bind", f"source={path}", f"target={target}", *options))
        # The other way past SELinux would be to relabel the user's own files.
        arguments.append("--security-opt=label=disable" if shares else self._selinux_level())
        return arguments + self._running(layout.AGENT_COMMAND)

    def proxy(self) -> list[str]:
        arguments = [*self._lasting(), self._selinux_level(), *self._volumes(FURNISHED | PRIVATE)]
        if self.nature.sees_host(self.dialect):
            # It listens on no port, and this is the only way to a model or a company proxy on the loopback.
            return [*arguments, "--network=host", *self._running(layout.proxy_command())]
        command = layout.proxy_command(loopback=self.dialect.host_name)
        # Docker Desktop has the name already, and its host-gateway may be the virtual machine.
        naming = self.dialect.naming_host if self.nature.where != "vm" else ()
        return [*arguments, *naming, *self._running(command)]

    def passing(self, command: Sequence[str], *, home: bool) -> list[str]:
        # With no log, since the agent's files pass through its output.
        arguments = [*self._confined(), "--rm", "--interactive", "--log-driver=none", "--network=none"]
        arguments += ["--hostname=sandbox", self._selinux_level(), _throwaway(SETTINGS)]
        arguments += self._volumes(HOME_VOLUME) if home else [_throwaway(HOME)]
        return arguments + self._running(command)

    def _confined(self) -> list[str]:
        arguments = ["--pull=never", "--cap-drop=ALL", "--read-only"]
        # AppArmor lets the snap start no container that has either of these. See `command_for`.
        arguments += [] if self.nature.snap else ["--security-opt=no-new-privileges", "--init"]
        arguments += [f"--user={self.nature.user}", f"--pids-limit={_MOST_PROCESSES}", "--ulimit=core=0:0"]
        arguments += ["--no-healthcheck", "--workdir=/", _FRESH_TMP]
        arguments += [*self.dialect.no_proxy_variables, *self.dialect.no_extra_mounts]
        return arguments + ([self.dialect.keep_id.format(uid=layout.UID)] if self.nature.ids == "kept" else [])

    def _lasting(self) -> list[str]:
        lasting = ["--detach", f"--restart={self.dialect.restart}", f"--stop-timeout={layout.FLUSH_SECONDS}"]
        return [*self._confined(), *lasting, *self.dialect.bounded_log]

    def _volumes(self, folders: Mapping[str, str], *options: str) -> list[str]:
        return [
            _mount("type=volume", f"source={name_of(self.instance, part)}", f"target={folder}", *options)
            for part, folder in folders.items()
        ]

    def _selinux_level(self) -> str:
        """One for the whole sandbox, or its agent could not connect to its proxy. Without SELinux it is ignored."""
        digest = hashlib.sha256(self.instance.encode()).digest()
        low, high = (int.from_bytes(digest[at : at + 2]) % 512 for at in (0, 2))
        return f"--security-opt=label=level:s0:c{low},c{512 + high}"

    def _running(self, command: Sequence[str]) -> list[str]:
        program, *arguments = command_for(self.nature, command)
        return [f"--entrypoint={program}", self.image, *arguments]


def command_for(nature: Nature, command: Sequence[str]) -> list[str]:
    """Under the snap, each process that enters a container sets no-new-privileges itself, which AppArmor allows."""
    return [*(["/usr/bin/setpriv", "--no-new-privs"] if nature.snap else []), *command]


def _throwaway(folder: str) -> str:
    """A volume with no name, which goes with its container. A tmpfs here would be root's, whatever mode is asked."""
    return _mount("type=volume", f"target={folder}")


def _mount(*fields: str) -> str:
    """Both engines read this as CSV, so a comma in a folder's name adds no option."""
    text = io.StringIO()
    csv.writer(text).writerow(fields)
    return "--mount=" + text.getvalue().removesuffix("\r\n")
