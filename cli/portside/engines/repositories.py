"""Finds what must be read-only in a writable share, because git on the host would run what the agent wrote there."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from portside.engines.links import find_links
from portside.paths import get_config_home

# bubblewrap takes 9,000 arguments, three for each mount.
_MAX_MOUNTS = 2000
_MAX_INCLUDES = 100
# These folders of a git directory are large, and hold no other repository.
_GIT_DATA = ("objects", "refs", "logs", "lfs")
_CONFIG_KEYS = r"^(core\.(hookspath|bare|worktree)|include\.path|includeif\..*\.path|extensions\.worktreeconfig)$"


@dataclass(frozen=True)
class GitProtection:
    """The mounts that protect one share. No path has a link in it, and a parent comes before its children."""

    # This is the share itself if nothing in it may be written.
    read_only: tuple[Path, ...] = ()
    # The folders above those. Each is mounted on itself, since a mount point cannot be renamed away and replaced.
    pinned: tuple[Path, ...] = ()
    # The reasons why more than hooks and config is read-only.
    notes: tuple[str, ...] = ()


def protect(share: Path) -> GitProtection:
    """Find the share's repositories, and create what they lack and the agent must not add."""
    scanner = _RepoScanner(share)
    scanner.scan()
    read_only = sorted(path for path in scanner.read_only if scanner.read_only.isdisjoint(path.parents))
    pinned = sorted({folder for path in read_only for folder in path.parents if share in folder.parents})
    if len(read_only) + len(pinned) > _MAX_MOUNTS:
        return GitProtection((share,), (), (f"{share} is read-only, since it holds too many git repositories.",))
    return GitProtection(tuple(read_only), tuple(pinned), tuple(dict.fromkeys(scanner.notes)))


def get_file_ids(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """Return which file each path is now. git replaces its config to change it, which ends a mount on that file."""
    found = {}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            # A replaced file's inode number is soon given out again. A folder's time changes with its content.
            found[path] = status.st_ino, 0 if path.is_dir() else status.st_mtime_ns
    return found


class _RepoScanner:
    def __init__(self, share: Path) -> None:
        self._share = share
        self._global_settings: list[tuple[str, str]] = []
        self.read_only: set[Path] = set()
        self.notes: list[str] = []

    def scan(self) -> None:
        settings = get_config_home()
        chosen = os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"
        for config in (Path("/etc/gitconfig"), settings / "git/config", Path(chosen)):
            self._global_settings += self._read_config(config, set())
        # A repository above the share may keep its hooks in it.
        for folder in self._share.parents:
            with suppress(OSError):
                self._check_folder(folder, os.listdir(folder))  # noqa: PTH208 - names are wanted
        pending = [self._share]
        while pending:
            folder = pending.pop()
            try:
                with os.scandir(folder) as scan:
                    entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in scan}
                # This fails if the folder can be listed and not entered.
                os.lstat(f"{folder}/.")
                self._check_folder(folder, entries)
            except FileNotFoundError:
                continue
            except OSError as error:
                # The agent could have closed it to hide a repository, and would open it again.
                self._protect_folder(folder, f"it cannot be searched for git repositories ({error.strerror})")
                continue
            skipped = _GIT_DATA if folder.name == ".git" else ()
            pending += [folder / name for name, is_folder in entries.items() if is_folder and name not in skipped]

    def _check_folder(self, folder: Path, listed: Iterable[str]) -> None:
        """Protect the repository, if this folder is the work tree or the git directory of one."""
        names = set(listed)
        if ".git" in names:
            if (folder / ".git").is_dir():
                self._protect_repository(folder / ".git", folder)
            elif (line := _read_line(folder / ".git")).startswith("gitdir: "):
                self._protect_path(folder / ".git")
                self._protect_repository(folder / line.removeprefix("gitdir: "), folder)
        # The agent can delete HEAD for a while, but not the files that are read-only.
        is_git_dir = {"HEAD", "objects", "refs"} <= names or {"commondir", "gitdir"} <= names
        if {"config", "hooks"} <= names and not is_git_dir:
            is_git_dir = _read_line(folder / "config") == "[core]"
        if is_git_dir and folder.name != ".git":
            self._protect_repository(folder, None)

    def _protect_repository(self, git_dir: Path, work_tree: Path | None) -> None:
        git_dir = self._resolve(git_dir)
        if not git_dir.is_dir():
            return
        common = git_dir / _read_line(git_dir / "commondir")
        self._protect_path(common / "config", b"")
        own = self._read_config(common / "config", set())
        # This file says where the config and the hooks are, and with "./" it says what git assumes without it. But git
        # then ignores core.bare and core.worktree, so it is not added where those decide the work tree.
        chosen = dict(own)
        stated = Path(os.path.realpath(git_dir / chosen["core.worktree"])) if "core.worktree" in chosen else work_tree
        is_plain = work_tree and stated == work_tree and chosen.get("core.bare", "false") == "false"
        self._protect_path(git_dir / "commondir", b"./\n" if is_plain else None)
        self._protect_path(git_dir / "gitdir")
        settings = self._global_settings + own
        per_worktree = any(key == "extensions.worktreeconfig" for key, _ in settings)
        self._protect_path(git_dir / "config.worktree", b"" if per_worktree else None)
        settings += self._read_config(git_dir / "config.worktree", set())
        self._protect_hooks(common / "hooks")
        for key, value in settings:
            if key == "core.hookspath" and value:
                hooks = (work_tree or git_dir) / os.path.expanduser(value)  # noqa: PTH111
                # Husky's hooks, in .husky/_, only run the scripts of the folder above.
                self._protect_hooks(hooks.parent if hooks.name == "_" else hooks)

    def _read_config(self, config: Path, seen: set[Path]) -> list[tuple[str, str]]:
        """Return the settings that matter here, and protect each file that it includes, whatever the condition."""
        git, real = shutil.which("git"), Path(os.path.realpath(config))
        if not git or real in seen or len(seen) > _MAX_INCLUDES or not os.path.isfile(real):  # noqa: PTH113
            return []
        seen.add(real)
        command = [git, "config", "--file", str(real), "--no-includes", "--null", "--get-regexp", _CONFIG_KEYS]
        output = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True).stdout
        settings = []
        for key, _, value in (entry.partition("\n") for entry in os.fsdecode(output).split("\0")):
            if key.startswith("include") and value:
                included = config.parent / os.path.expanduser(value)  # noqa: PTH111
                self._protect_path(included, b"")
                settings += self._read_config(included, seen)
            else:
                settings.append((key, value))
        return settings

    def _protect_hooks(self, folder: Path) -> None:
        self._protect_path(folder, folder=True)
        with suppress(OSError):
            for hook in folder.iterdir():
                if hook.is_symlink():
                    # It is in a read-only folder, so only its target can change.
                    self._protect_path(Path(os.path.realpath(folder)) / hook.readlink(), b"")

    def _protect_path(self, path: Path, content: bytes | None = None, *, folder: bool = False) -> None:
        """Make a path read-only. A missing one is first created, if `folder` or `content` is given."""
        path = self._resolve(path)
        if folder and self._share.is_relative_to(path):
            self._protect_folder(self._share, "git runs hooks from there")
        elif self._share not in path.parents:
            return
        elif os.path.lexists(path):
            self.read_only.add(path)
        elif folder or content is not None:
            try:
                _create(self._share, path, content)
                self.read_only.add(path)
            except OSError as error:
                parent = next(each for each in path.parents if os.path.lexists(each))
                self._protect_folder(parent, f"git's {path.name} cannot be created there ({error.strerror})")

    def _resolve(self, path: Path) -> Path:
        """Return the real path. A link cannot be mounted on, so the folder that holds one becomes read-only."""
        for link in find_links(path):
            if link.parent.is_relative_to(self._share):
                reason = f"git follows the link {link.name} there, which the agent could replace"
                self._protect_folder(link.parent, reason)
        return Path(os.path.realpath(path))

    def _protect_folder(self, folder: Path, reason: str) -> None:
        self.read_only.add(folder)
        self.notes.append(f"{folder} is read-only, since {reason}.")


def _read_line(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(4096).partition(b"\0")[0].rstrip(b"\r\n"))


def _create(share: Path, path: Path, content: bytes | None) -> None:
    """Create a file, or with no content a folder. No link is followed, since an agent may be running."""
    parts = path.relative_to(share).parts
    parent = os.open(share, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for depth, name in enumerate(parts, 1):
            owner, is_new = os.fstat(parent), not os.access(name, os.F_OK, dir_fd=parent, follow_symlinks=False)
            if depth == len(parts) and content is not None:
                child = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
                try:
                    os.write(child, content)
                except OSError:
                    # git refuses a repository whose commondir is empty.
                    os.close(child)
                    os.unlink(name, dir_fd=parent)
                    raise
            else:
                if is_new:
                    os.mkdir(name, 0o755, dir_fd=parent)
                child = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
            if is_new:
                # Whoever uses the repository has to read it, whatever Portside's uid and umask.
                os.fchmod(child, 0o644 if depth == len(parts) and content is not None else 0o755)
                with suppress(OSError):
                    os.fchown(child, owner.st_uid, owner.st_gid)
    finally:
        os.close(parent)
