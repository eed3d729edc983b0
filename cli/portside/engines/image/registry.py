"""Puts an image where a cluster can pull it."""

import contextlib
import http.client
import re

from portside.engines.container.cli import EngineCli
from portside.engines.image import errors
from portside.engines.image.build_env import is_loopback
from portside.errors import UsageError

_PUSH_TIMEOUT = 3600
_PREFIX = re.compile(r"(\[::1\]|[A-Za-z0-9][A-Za-z0-9.-]*)(:[0-9]{1,5})?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*")
_MEDIA_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


def build_reference(name: str, registry: str) -> str:
    prefix = re.sub(r"^https?://", "", registry.strip()).rstrip("/")
    if not _PREFIX.fullmatch(prefix):
        remedy = "Give its host and any path in lower case, with no password, such as registry.example.com/team."
        raise UsageError("PORTSIDE_REGISTRY is not a registry's address.", remedy)
    return f"{prefix}/{name.rpartition('/')[2]}"


def has_image(client: EngineCli, reference: str) -> bool:
    """Return True if the registry confirms that it has the image. A needless push sends only the missing layers."""
    host, _, path = reference.partition("/")
    if is_loopback(host):
        repository, _, tag = path.rpartition(":")
        with (
            contextlib.suppress(OSError, OverflowError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(host, timeout=10)) as connection,
        ):
            connection.request("HEAD", f"/v2/{repository}/manifests/{tag}", headers={"Accept": ", ".join(_MEDIA_TYPES)})
            if (status := connection.getresponse().status) in (200, 404):
                return status == 200
    result = client.capture("manifest", "inspect", reference)
    # Podman 4 fetches the manifest, and then objects that it is not a list.
    return result.exit_code == 0 or "single images as manifest lists" in result.stderr


def push(client: EngineCli, name: str, reference: str) -> None:
    # Docker allows plain HTTP on localhost by itself, and has no such option.
    plain = is_loopback(reference.partition("/")[0]) and "--tls-verify" in client.capture("push", "--help").stdout
    for arguments in (["tag", name, reference], ["push", *(["--tls-verify=false"] if plain else []), reference]):
        result = client.capture(*arguments, timeout=_PUSH_TIMEOUT)
        if result.exit_code:
            raise errors.explain_push(reference, result.stderr or result.stdout)
