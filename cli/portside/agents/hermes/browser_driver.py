"""Installs agent-browser, through which Hermes drives Chromium. Its npm package holds a program that needs no Node."""

import base64
import hashlib
import io
import os
import platform
import tarfile
from pathlib import Path
from urllib.parse import urljoin

from portside.agents import registry_settings
from portside.agents.cache import AgentCache
from portside.agents.hermes.runtime import DRIVER_VERSION, get_driver_dir
from portside.errors import Failure
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings, read_certificates

_LABEL = f"agent-browser {DRIVER_VERSION}"
_TARBALL = f"agent-browser/-/agent-browser-{DRIVER_VERSION}.tgz"
_SHA512 = "mmHzVsYFVA6nshNNGJzg83aVMgKpf4h98ytY3pvtJB1Cot0ZyA2bfnkbSngGD56Azkj+GlhVH6qx9DfKOVE0yg=="
# These are linked statically, so they run on any distribution.
_PROGRAMS = {"x86_64": "agent-browser-linux-musl-x64", "aarch64": "agent-browser-linux-musl-arm64"}
_DEFAULT_REGISTRY = "https://registry.npmjs.org/"
_TIMEOUT = 900
_MAX_BYTES = 64 << 20
_MAX_REDIRECTS = 3
_REMEDY = "Check that npm's registry can be reached (HTTPS_PROXY, SSL_CERT_FILE, ~/.npmrc), then try again."


def install(cache: AgentCache, timeout: float = _TIMEOUT) -> None:
    def build(folder: Path) -> None:
        if not (program := _PROGRAMS.get(platform.machine())):
            raise Failure(f"{_LABEL} has no build for this processor.", "Use OpenClaw, whose browser tool needs none.")
        package = _download(cache, timeout)
        if base64.b64encode(hashlib.sha512(package).digest()).decode() != _SHA512:
            raise Failure(f"The download of {_LABEL} is not the package that Portside pins.", _REMEDY)
        with tarfile.open(fileobj=io.BytesIO(package)) as archive:
            for member, name in ((f"bin/{program}", "agent-browser"), ("LICENSE", "LICENSE")):
                content = archive.extractfile(f"package/{member}")
                assert content
                (folder / name).write_bytes(content.read())
        (folder / "agent-browser").chmod(0o755)

    cache.ensure(get_driver_dir(cache.root).name, _LABEL, build)


def _read_npm_settings() -> dict[str, str]:
    settings = registry_settings.read_npm()
    # The user's own file comes first, and wins.
    files = (registry_settings.read_npmrc(path) for path in reversed(settings.paths) if path.is_file())
    options = {key: os.path.expandvars(value) for file in files for key, value in file.items()}
    return options | {name[len("npm_config_") :].lower(): value for name, value in settings.variables.items()}


def _download(cache: AgentCache, timeout: float) -> bytes:
    """Fetch the package from the registry that npm would use, with its token if it has one."""
    npm = _read_npm_settings()
    url = f"{(npm.get('registry') or _DEFAULT_REGISTRY).rstrip('/')}/{_TARBALL}"
    headers = {}
    for key, value in npm.items():
        prefix, _, kind = key.rpartition(":")
        if kind in ("_authToken", "_auth") and url.partition(":")[2].startswith(prefix.rstrip("/") + "/"):
            headers = {"Authorization": f"{'Basic' if kind == '_auth' else 'Bearer'} {value}"}
    files = filter(None, (os.environ.get("SSL_CERT_FILE"), npm.get("cafile")))
    cas = "".join([cache.ca_bundle, *(read_certificates(Path(file)) for file in files)])
    proxy = cache.env.get("HTTPS_PROXY") or cache.env.get("https_proxy", "")
    http = Http(ProxySettings(proxy, cache.env.get("NO_PROXY", ""), cas), timeout, _MAX_BYTES)
    try:
        reply = http.request("GET", url, headers=headers)
        for _ in range(_MAX_REDIRECTS):
            if location := reply.headers.get("Location"):
                reply = http.request("GET", url := urljoin(url, location))
    except Failure as failure:
        raise Failure(f"Installing {_LABEL} failed.", _REMEDY, detail=failure.message) from None
    if reply.status != 200:
        raise Failure(f"Installing {_LABEL} failed.", _REMEDY, detail=f"{reply.route} answered HTTP {reply.status}.")
    return reply.body
