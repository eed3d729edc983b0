"""Finds a Python for Hermes when Portside's own is too new for it."""

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from portside.agents import cache_modes, registry_settings
from portside.agents.cache import AgentCache
from portside.agents.hermes import runtime
from portside.agents.hermes.runtime import Interpreter
from portside.agents.install_sandbox import NoSandbox
from portside.errors import Failure
from portside.files import write_private

_SUPPORTED_PYTHONS = "cpython>=3.11,<3.14"
# The same as in the default base image.
_DOWNLOAD_VERSION = "3.12"
_LABEL = "a Python for Hermes"
_PROBE_SCRIPT = """\
import json, os, sys, sysconfig
name, libraries = "python%d.%d" % sys.version_info[:2], os.path.dirname(sysconfig.get_path("stdlib"))
with open(sys.argv[1], "w") as file:
    json.dump([name, os.path.realpath(sys.executable), libraries, sys.platlibdir], file)
"""


def ensure_python(cache: AgentCache) -> Interpreter:
    """Return Portside's own Python if it suits Hermes, else one of the host's, else one that uv downloads."""
    if found := runtime.find_interpreter(cache.root):
        return found
    cache.on_progress(_LABEL)
    cache_modes.make_root(cache.root)
    try:
        found = _find(cache)
    except Failure:
        found = _download(cache)
    write_private(cache.root / runtime.INTERPRETER_FILE, json.dumps(asdict(found)).encode())
    return found


def _find(cache: AgentCache, **variables: str) -> Interpreter:
    """Let uv choose a Python for a scratch environment, then ask that Python where its files are."""
    from uv import find_uv_bin

    # This runs only the user's own Pythons, which may be anywhere, and nothing from a registry.
    cache = replace(cache, sandboxed=False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [find_uv_bin(), "venv", "--no-project", "--no-python-downloads", "--python", _SUPPORTED_PYTHONS]
        cache.run(_LABEL, [*command, "venv"], folder, (), registry_settings.read_uv(), **variables)
        cache.run(_LABEL, [folder / "venv/bin/python", "-I", "-c", _PROBE_SCRIPT, "answer.json"], folder)
        return Interpreter(*json.loads((folder / "answer.json").read_text()))


def _download(cache: AgentCache) -> Interpreter:
    (folder := cache.root / "pythons").mkdir(0o755, exist_ok=True)
    variables = {"UV_PYTHON_INSTALL_DIR": str(folder)}
    try:
        cache.run_uv(_LABEL, ["python", "install", "--no-bin", _DOWNLOAD_VERSION], folder, (), **variables)
        cache_modes.restrict_tree(folder)
        return _find(cache, **variables)
    except NoSandbox:
        raise
    except Failure as failure:
        raise Failure(
            f"Hermes needs Python 3.11 to 3.13, and none is installed. {failure.summary}",
            "Install one of those versions, or let uv download it from github.com (HTTPS_PROXY, "
            "UV_PYTHON_INSTALL_MIRROR). For an image, PORTSIDE_BASE_IMAGE must have one.",
            detail=failure.detail,
        ) from None
