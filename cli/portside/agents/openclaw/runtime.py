"""Which Node and OpenClaw run, and where they are."""

from pathlib import Path

from portside.spec import SETTINGS_DIR

PINNED_VERSION = "2026.9.6"
NODE_VERSION = "24.19.0"
LOCKS = Path(__file__).with_name("lock")

NODE_FOLDER = "/opt/node"
FOLDER = "/opt/openclaw"
COMPILE_CACHE = "/opt/compile-cache"
NODE = f"{NODE_FOLDER}/bin/node"
CORE = f"{FOLDER}/node_modules/openclaw"
ENTRY = f"{CORE}/openclaw.mjs"
# Runs Node with a check that refuses any OpenClaw that Portside's patches do not fit.
CHECKED_NODE = (NODE, "--import", f"{SETTINGS_DIR}/check_patches.mjs")


def get_mounts(root: Path, version: str) -> dict[str, Path]:
    return {NODE_FOLDER: root / f"node-{NODE_VERSION}", FOLDER: root / f"openclaw-{version}"}


def get_compile_cache(root: Path, version: str) -> Path:
    return root / f"openclaw-{version}-compiled-{NODE_VERSION}"
