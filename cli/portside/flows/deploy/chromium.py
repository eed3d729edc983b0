"""Gets a Chromium for a sandbox on this host. Where the host has none, its distribution's is unpacked, without root."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from portside import agents
from portside.agents.cache import AgentCache
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.files import remove_tree
from portside.flows.core import cache_users, host, shell_env
from portside.flows.core.context import Context
from portside.launch import browser

_LABEL = "Chromium"
# Debian has Chromium's data in a second package, which apt would not fetch for a host that has kept it.
_PACKAGES = ("chromium", "?exact-name(chromium-common)?installed", "fonts-liberation")
# The packages and what they unpack to, on a host that has none of Chromium's libraries.
_PEAK_DISK_MB = 1200
_APT_PATHS = (Path("/etc/apt"), Path("/etc/dpkg"), Path("/var/lib/dpkg"))
# Links to absolute paths would lead out of the folder, and Chromium needs none of them.
_UNPACK = """set -e
for package in apt/archives/*.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --no-same-owner -C root; done
find root -type l -lname '/*' -delete"""
_FONTS = """<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir prefix="relative">usr/share/fonts</dir>
  <dir>/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
"""
# By a distribution's id, or the id of one that it is like.
_INSTALL_COMMANDS = {
    "linuxmint": "apt install chromium",
    "debian": "apt install chromium",
    "fedora": "dnf install chromium",
    "suse": "zypper install chromium",
    "arch": "pacman -S chromium",
    "alpine": "apk add chromium",
}


def _list_distributions() -> list[str]:
    release = browser.read_os_release()
    return [release.get("ID", ""), *release.get("ID_LIKE", "").split()]


def _has_only_snap() -> bool:
    distributions = _list_distributions()
    return "ubuntu" in distributions and "linuxmint" not in distributions


def suggest_install(name: str) -> str:
    """Return a remedy that names the package for this distribution."""
    again = f"run `portside browser {name} on`."
    if _has_only_snap():
        return (
            "Ubuntu's Chromium is a snap, which cannot run in a sandbox. Install the package google-chrome-stable, "
            f"or move to Podman or Docker with `portside rebuild {name} --engine ENGINE`. Then {again}"
        )
    command = next((_INSTALL_COMMANDS[each] for each in _list_distributions() if each in _INSTALL_COMMANDS), "")
    return f"Run `sudo {command}`, then {again}" if command else f"Install the package chromium, then {again}"


def ensure(context: Context, sandbox: Sandbox, *, renew: bool = False) -> None:
    """Install what is missing of Chromium and the agent's driver. `renew` replaces one unpacked in an earlier month."""
    cache_users.join(context)
    found, agent = browser.find_on_host(context.services.cache), agents.get(sandbox.agent)
    name = browser.get_cache_prefix() + time.strftime("%Y-%m")
    is_stale = bool(renew and found and found.source == "cache" and not (context.services.cache / name).is_dir())
    if found and not is_stale and agent.is_browser_driver_installed(context.services.cache):
        return
    if not found and (_has_only_snap() or not shutil.which("apt-get")):
        raise Failure("This host has no Chromium that a sandbox can run.", suggest_install(sandbox.name))
    with context.prompter.working("Installing") as show:
        cache = replace(shell_env.make_cache(context, sandbox), on_progress=show)
        agent.install_browser_driver(cache)
        if is_stale or not found:
            host.require_space(cache.root, _PEAK_DISK_MB, "PORTSIDE_CACHE")
            try:
                cache.ensure(name, _LABEL, lambda folder: _unpack(cache, folder))
            except Failure as failure:
                explained = failure.reword(remedy=suggest_install(sandbox.name))
                if not found:
                    raise explained from None
                context.warn(explained.reword(prefix="The older Chromium stays in use. "))


def reinstall(context: Context, sandbox: Sandbox) -> None:
    """Bring back the browser of a sandbox that was restored or moved. Without it, the agent still starts."""
    try:
        if sandbox.record.browser:
            ensure(context, sandbox)
    except Failure as failure:
        context.warn(failure.reword(prefix="The agent will have no browser. "))


def _unpack(cache: AgentCache, folder: Path) -> None:
    """Download Chromium and the packages that this host lacks for it, with the host's sources and keys."""
    state, root = folder / "apt", folder / "root"
    for each in (state / "lists/partial", state / "archives/partial", root):
        each.mkdir(parents=True)
    # The host's own lists may be stale, and only root can update them. Its hooks expect root too.
    (state / "apt.conf").write_text(
        f'Dir::State::lists "{state}/lists"; Dir::Cache "{state}"; Debug::NoLocking "true";\n'
        'Acquire::Languages "none"; APT::Update::Error-Mode "any"; APT::Install-Recommends "false";\n'
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    trust = '${SSL_CERT_FILE:+-o Acquire::https::CAInfo="$SSL_CERT_FILE"}'
    apt = ["sh", "-c", f'exec apt-get -qq -c apt/apt.conf {trust} "$@"', "apt-get"]
    # apt reads its own variable for a source at an http:// address, which most are.
    proxy = {"http_proxy": cache.env["https_proxy"]} if "https_proxy" in cache.env else {}
    for arguments in (["update"], ["install", "--download-only", "--reinstall", *_PACKAGES]):
        cache.run(_LABEL, [*apt, *arguments], folder, _APT_PATHS, None, **proxy)
    cache.run(_LABEL, ["sh", "-c", _UNPACK], folder)
    if not (root / browser.DEBIAN_PROGRAM).is_file():
        raise Failure("This distribution's package holds no Chromium that a sandbox can run.", "")
    _keep_needed(root, folder)
    remove_tree(root)
    remove_tree(state)


def _keep_needed(root: Path, folder: Path) -> None:
    """Keep the program, the fonts and the libraries. `lib` gets a link to each library, for LD_LIBRARY_PATH."""
    kept = {"usr/lib": "usr/lib", "lib": "base", "usr/share/fonts": "usr/share/fonts"}
    for source, target in kept.items():
        if (root / source).is_dir():
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            (root / source).rename(folder / target)
    (folder / "lib").mkdir()
    for pattern in ("usr/lib/*-linux-*/*.so*", "usr/lib/*-linux-*/pulseaudio/*.so", "base/*-linux-*/*.so*"):
        for library in folder.glob(pattern):
            if not os.path.lexists(link := folder / "lib" / library.name):
                link.symlink_to(".." / library.relative_to(folder))
    (folder / "fonts.conf").write_text(_FONTS)
