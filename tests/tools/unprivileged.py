"""Run by root, this runs the tests that make namespaces as `nobody`. Its arguments go to pytest.

It is also the pytest plugin that selects them.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.harness.namespaces import with_mounts
from tests.support.harness.user import CACHE, ROOT

NOBODY = 65534
# A test is selected if it calls one of these, or if it has one of the names below.
HELPERS = {"run_apart", "with_mounts"}
SANDBOX_TESTS = {
    "test_an_old_install_works_with_a_private_cache_until_it_gains_the_shared_one",
    "test_hooks_and_config_are_read_only_and_commits_work",
    "test_a_script_sees_neither_the_home_nor_the_store_nor_the_rest_of_the_cache",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def wanted(item):
        return item.originalname in SANDBOX_TESTS or HELPERS.intersection(item.function.__code__.co_names)

    items[:] = [item for item in items if wanted(item) and not item.get_closest_marker("agent")]


def find_files():
    """Return the files that have such tests, since collecting the whole suite takes long."""
    texts = {path: path.read_text() for path in sorted(ROOT.glob("tests/**/test_*.py"))}
    return [str(path) for path, text in texts.items() if any(name in text for name in HELPERS | SANDBOX_TESTS)]


def make_reachable(*folders):
    """Return mounts that show these folders, and nothing else, where a closed folder such as /root holds them."""
    closed = {each: [up for up in each.parents if not up.stat().st_mode & 0o001] for each in sorted(set(folders))}
    covers = [word for top in {ups[-1] for ups in closed.values() if ups} for word in ("--tmpfs", top)]
    return covers + [word for each, ups in closed.items() if ups for word in ("--dir", each, "--ro-bind", each, each)]


def main(arguments):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        # It installs the tiny agent for itself, and reads the rest from root's cache.
        (cache := home / "cache").mkdir(0o755)
        for folder in CACHE.glob("[!.]*"):
            if not folder.name.startswith("tiny-"):
                (cache / folder.name).symlink_to(folder)
        for folder in (home, cache):
            os.chown(folder, NOBODY, NOBODY)
        path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        variables = {"PATH": path, "HOME": name, "LANG": "C.UTF-8", "PORTSIDE_TEST_CACHE": str(cache)}
        mounts = make_reachable(ROOT, CACHE.resolve(), Path(sys.base_prefix), Path(sys.base_prefix).resolve())
        drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        options = ["-p", "tests.tools.unprivileged", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        command = [*with_mounts(*mounts), *drop, "scripts/test-offline", *options, *arguments, *find_files()]
        return subprocess.run(command, cwd=ROOT, env=variables | {"PYTHONPATH": str(ROOT)}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
