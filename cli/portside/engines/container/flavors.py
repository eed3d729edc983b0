"""All that differs between Podman and Docker."""

from collections.abc import Mapping
from dataclasses import dataclass

from portside.engines.image_layout import STOP_TIMEOUT

# Docker adds these from its client's config.json. A name with no value unsets one.
PROXY_VARIABLES = [
    case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all", "no") for case in (str.lower, str.upper)
]


@dataclass(frozen=True)
class EngineProduct:
    """One way to have the engine installed, with the remedies that fit it."""

    # Searched for in `sys.platform`, the kernel's release, the program's path, and the engine's context and address.
    pattern: str
    start_remedy: str
    # How to give its virtual machine more memory.
    memory_remedy: str = ""


@dataclass(frozen=True)
class CliFlavor:
    program: str
    title: str
    min_version: tuple[int, int]
    # How long a query may take before the engine counts as unreachable.
    timeout: float
    # The variables that choose which engine the program talks to. The first holds its address.
    variables: tuple[str, ...]
    # The folder in which an engine with no daemon keeps each user's data and settings. Empty if it has a daemon.
    user_folder: str
    # A container's name for the host, where the engine runs in a virtual machine, and what makes it resolve.
    host_alias: str
    add_host_args: tuple[str, ...]
    # These make the guest the DNS server of a container with no network.
    dns_args: tuple[str, ...]
    restart_policy: str
    log_args: tuple[str, ...]
    # These turn off what the engine would add to a container unasked.
    no_proxy_args: tuple[str, ...]
    no_extra_mounts: tuple[str, ...]
    # Maps the user to the sandbox's uid when the engine is rootless. Empty if it cannot.
    keep_id: str
    # Whether a rootless engine's `--network host` is the host's network.
    rootless_sees_host: bool
    # The commands that end and remove a container, with time to flush. `--volumes` spares those with a name.
    remove_commands: tuple[tuple[str, ...], ...]
    # What makes `events` print the exit code of each container that ended, and then end itself.
    exit_event_args: tuple[str, ...]
    # By `sys.platform`, with "" for any other.
    install_remedies: Mapping[str, str]
    # The first that matches is the one in use.
    products: tuple[EngineProduct, ...]
    access_remedy: str


PODMAN = CliFlavor(
    program="podman",
    title="Podman",
    # The first version whose keep-id takes a uid.
    min_version=(4, 3),
    # While Podman loads or copies any image, it holds a lock that every other command waits for.
    timeout=120,
    variables=(
        "CONTAINER_HOST",
        "CONTAINER_CONNECTION",
        "CONTAINER_SSHKEY",
        "CONTAINERS_CONF",
        "CONTAINERS_STORAGE_CONF",
        "CONTAINERS_REGISTRIES_CONF",
    ),
    user_folder="containers",
    host_alias="host.containers.internal",
    add_host_args=(),
    # Podman refuses --dns there, and keeps the image's resolv.conf, which names the guest.
    dns_args=(),
    # podman-restart.service starts only containers with this policy.
    restart_policy="always",
    log_args=("--log-driver=k8s-file", "--log-opt=max-size=10mb"),
    no_proxy_args=("--http-proxy=false",),
    no_extra_mounts=("--read-only-tmpfs=false", "--systemd=false"),
    keep_id="--userns=keep-id:uid={uid},gid={uid}",
    rootless_sees_host=True,
    # In one step, since a container that is only stopped would come back at the next boot.
    remove_commands=(("rm", "--force", "--volumes", f"--time={STOP_TIMEOUT}"),),
    exit_event_args=("--stream=false", "--filter=event=died", "--format={{.ContainerExitCode}}"),
    install_remedies={
        "linux": "Install it: sudo apt install podman catatonit uidmap",
        "": "Install it from podman.io.",
    },
    products=(
        EngineProduct(
            "^linux",
            "See what `podman info` says. If it uses a socket, start that: systemctl --user start podman.socket",
        ),
        EngineProduct(
            "",
            "Start its virtual machine: podman machine start",
            "Give it more: podman machine stop && podman machine set --memory 4096 && podman machine start",
        ),
    ),
    access_remedy="Use an account that may open Podman's socket, or unset CONTAINER_HOST to run it as yourself.",
)

DOCKER = CliFlavor(
    program="docker",
    title="Docker",
    # The first version that has host-gateway.
    min_version=(20, 10),
    timeout=20,
    variables=("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY"),
    user_folder="",
    host_alias="host.docker.internal",
    add_host_args=("--add-host=host.docker.internal:host-gateway",),
    dns_args=("--dns=127.0.0.1", "--dns-search=.", "--dns-option=ndots:1"),
    restart_policy="unless-stopped",
    log_args=("--log-driver=json-file", "--log-opt=max-size=5m", "--log-opt=max-file=2"),
    no_proxy_args=tuple(f"--env={name}" for name in PROXY_VARIABLES),
    no_extra_mounts=(),
    keep_id="",
    rootless_sees_host=False,
    remove_commands=(("stop", "-t", str(STOP_TIMEOUT)), ("rm", "--force", "--volumes")),
    exit_event_args=("--until={now}", "--filter=event=die", "--format={{.Actor.Attributes.exitCode}}"),
    install_remedies={
        "linux": "Install it: sudo apt install docker.io",
        "": "Install Docker Desktop, OrbStack or Colima.",
    },
    products=(
        EngineProduct("colima", "Start Colima: colima start", "Give it more: colima stop && colima start --memory 4"),
        EngineProduct("orbstack", "Start OrbStack: orb start", "Raise the memory limit in OrbStack's settings."),
        EngineProduct(
            r"rancher-desktop|/\.rd/", "Start Rancher Desktop.", "Raise it in Rancher Desktop's preferences."
        ),
        EngineProduct(
            "microsoft",
            "Start Docker Desktop in Windows, with its WSL integration on. For a Docker that is installed in WSL "
            "itself: sudo service docker start",
            r"Raise `memory` under [wsl2] in %UserProfile%\.wslconfig, then run `wsl --shutdown`.",
        ),
        EngineProduct(
            r"desktop-linux|/\.docker/(run|desktop)/",
            "Start Docker Desktop.",
            "Raise the memory limit in Docker Desktop, under Settings, Resources.",
        ),
        EngineProduct("rootless|/run/user/", "Start its daemon: systemctl --user start docker"),
        EngineProduct("/snap/bin/", "Start its daemon: sudo snap start docker"),
        EngineProduct("^linux", "Start its daemon: sudo systemctl start docker"),
        EngineProduct(
            "", "Start the app that runs Docker here: Docker Desktop, OrbStack (orb start) or Colima (colima start)."
        ),
    ),
    access_remedy="Join its group, then log in again: sudo usermod -aG docker $USER",
)

BY_ID = {flavor.program: flavor for flavor in (PODMAN, DOCKER)}
