"""Puts an image where a cluster can pull it."""

import contextlib
import http.client
import re

from portside.engines.image import errors
from portside.engines.image.build_env import is_loopback
from portside.engines.image.client import ImageCli
from portside.errors import UsageError

_PUSH_TIMEOUT = 3600
_PREFIX = re.compile(r"(\[::1\]|[A-Za-z0-9][A-Za-z0-9.-]*)(:[0-9]{1,5})?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*")
_MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


def build_reference(name: str, registry: str) -> str:
    prefix = re.sub(r"^https?://", "", registry.strip()).rstrip("/")
    if not _PREFIX.fullmatch(prefix):
        raise UsageError(
            "PORTSIDE_REGISTRY is not a registry's address.",
            "Give its host and any path in lower case, with no password, such as registry.example.com/team.",
        )
    return f"{prefix}/{name.rpartition('/')[2]}"


def has_image(client: ImageCli, reference: str) -> bool:
    """False too where it will not say. A push then sends only the layers that it lacks."""
    host, _, path = reference.partition("/")
    if is_loopback(host):
        repository, _, tag = path.rpartition(":")
        with (
            contextlib.suppress(OSError, OverflowError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(host, timeout=10)) as connection,
        ):
            connection.request(
                "HEAD", f"/v2/{repository}/manifests/{tag}", headers={"Accept": ", ".join(_MANIFEST_TYPES)}
            )
            if (status := connection.getresponse().status) in (200, 404):
                return status == 200
    outcome = client.run(["manifest", "inspect", reference])
    # Podman 4 fetches the manifest, and then objects that it is not a list.
    return outcome.exit_code == 0 or "single images as manifest lists" in outcome.stderr


def push(client: ImageCli, name: str, reference: str) -> None:
    # Docker allows plain HTTP on localhost by itself, and has no such option.
    plain = is_loopback(reference.partition("/")[0]) and "--tls-verify" in client.run(["push", "--help"]).stdout
    for arguments in (["tag", name, reference], ["push", *(["--tls-verify=false"] if plain else []), reference]):
        outcome = client.run(arguments, _PUSH_TIMEOUT)
        if outcome.exit_code:
            raise errors.explain_push(reference, outcome.stderr or outcome.stdout)
