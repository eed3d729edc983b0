"""Checks a folder before `share` accepts it: for credentials, for files that run automatically, and for sockets."""

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from portside.launch.shares import contains_path, find_link_within

# Relative paths start at the user's home.
_CREDENTIAL_PATHS = """
    .ssh .gnupg .password-store .pki .netrc .git-credentials .npmrc .pypirc .pgpass .vault-token
    .aws .azure .kube .docker .oci .terraform.d .cargo/credentials.toml .m2/settings.xml .gem/credentials
    .openclaw .clawdbot .moltbot .hermes .nemoclaw .claude .codex .gemini .cache/huggingface/token
    .config/gh .config/glab-cli .config/gcloud .config/doctl .config/rclone .config/op .config/sops .config/containers
    .config/openshell .config/github-copilot .config/git/credentials .config/1Password .config/Bitwarden
    .local/share/keyrings .local/share/kwalletd .local/share/uv/credentials .local/share/TelegramDesktop
    .mozilla .thunderbird .config/mozilla .config/google-chrome .config/chromium .config/BraveSoftware
    .config/microsoft-edge .config/Signal .config/Slack .config/discord .var/app snap/firefox snap/chromium
    Library/Keychains Library/Cookies
    /etc/shadow /etc/ssh /etc/ssl/private /etc/letsencrypt /etc/wireguard /etc/kubernetes /run/secrets /run/user
"""
_AUTO_RUN_PATHS = """
    bin .local/bin .cargo/bin go/bin .local/lib .pyenv .nvm .asdf .rbenv .local/share/mise .local/share/uv
    .local/share/pipx .local/pipx .profile .bashrc .bash_profile .bashrc.d .zshrc .zshenv .zprofile .oh-my-zsh
    .xprofile .xinitrc .config/fish .config/zsh .config/direnv .local/share/bash-completion
    .config/autostart .config/autostart-scripts .config/environment.d .config/plasma-workspace .config/hypr
    .config/i3 .config/sway .local/share/applications .local/share/dbus-1 .local/share/gnome-shell/extensions
    .gitconfig .config/git .vimrc .vim .config/nvim .local/share/nvim .emacs.d .config/emacs .tmux.conf .config/tmux
    .vscode/extensions .config/Code Library/LaunchAgents
    /etc /boot /bin /sbin /lib /usr/bin /usr/sbin /usr/lib /usr/local/bin /usr/local/sbin /usr/local/lib
    /var/spool/cron /opt/homebrew /home/linuxbrew /Library/LaunchAgents /Library/LaunchDaemons
"""
_XDG_BASES = {".config/": "XDG_CONFIG_HOME", ".local/share/": "XDG_DATA_HOME", ".cache/": "XDG_CACHE_HOME"}
# These name further places that hold credentials.
_PATH_VARIABLES = """
    GNUPGHOME PASSWORD_STORE_DIR KUBECONFIG DOCKER_CONFIG AWS_SHARED_CREDENTIALS_FILE CLOUDSDK_CONFIG GH_CONFIG_DIR
    OPENCLAW_STATE_DIR HERMES_HOME XDG_RUNTIME_DIR
"""
# These hold keys wherever they are, as in another user's home or a backup.
_KEY_FOLDERS = (".ssh", ".gnupg")


@dataclass(frozen=True)
class ShareRisk:
    reason: str
    # Whether it goes away when the share is read-only.
    needs_write: bool = False


def find_risk(folder: Path, *, writable: bool) -> ShareRisk | None:
    if risk := find_known_risk(folder, writable=writable):
        return risk
    if key_folder := next((entry.path for entry in _walk(folder) if entry.name in _KEY_FOLDERS), None):
        return ShareRisk(f"it holds {key_folder}, which is where credentials are kept")
    return None


def find_known_risk(folder: Path, *, writable: bool) -> ShareRisk | None:
    """Compare the folder with the well-known paths, without reading what is in it."""
    named = (each for name in _PATH_VARIABLES.split() for each in os.environ.get(name, "").split(os.pathsep) if each)
    keys = [each for each in (folder, *folder.parents) if each.name in _KEY_FOLDERS]
    for path in (*_expand(_CREDENTIAL_PATHS), *map(Path, named), *keys):
        if relation := _describe_overlap(folder, path):
            return ShareRisk(f"{relation} where credentials are kept")
    for path in _expand(_AUTO_RUN_PATHS) if writable else ():
        link = find_link_within(folder, path)
        if relation := _describe_overlap(folder, path) or (f"it holds {link}, a link to" if link else ""):
            return ShareRisk(f"{relation} where this host finds code to run", needs_write=True)
    return None


def find_socket(folder: Path) -> str | None:
    """Return the path of a socket or named pipe in the folder."""
    for entry in _walk(folder):
        with suppress(OSError):
            if not (entry.is_file() or entry.is_dir()):
                mode = entry.stat(follow_symlinks=False).st_mode
                if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
                    return entry.path
    return None


def _expand(names: str) -> Iterator[Path]:
    homes = [Path.home()]
    # Under sudo, the person's own home is not $HOME.
    with suppress(KeyError):
        homes.append(Path(pwd.getpwnam(os.environ["SUDO_USER"]).pw_dir))
    for name in names.split():
        yield from (home / name for home in homes)
        for usual, variable in _XDG_BASES.items():
            if name.startswith(usual) and os.environ.get(variable):
                yield Path(os.environ[variable], name.removeprefix(usual))


def _describe_overlap(folder: Path, path: Path) -> str:
    """Return how the folder overlaps a path, as the start of a sentence, or an empty string if it does not."""
    real = Path(os.path.realpath(path))
    if contains_path(folder, real):
        return "it is" if contains_path(real, folder) else f"it holds {real}, which is"
    return f"it lies within {real}, which is" if contains_path(real, folder) else ""


def _walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    waiting = [str(folder)]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                yield entry
