"""A program that root runs in front of bubblewrap, and that then becomes bubblewrap.

Usage: drop_root.py METHOD ROLES COUNT BWRAP OPTION... COMMAND...

COUNT is the number of words before COMMAND, and ROLES has a letter, OWN or PUBLIC, for each bind mount among them.
SWITCH runs the sandbox under an unused uid. Its own folders are ID-mapped mounts, so they stay root's on the disk.
MASK is for a kernel or a disk that cannot do that. It covers each private file of the public mounts.
"""

import ctypes
import os
import signal
import stat
import struct
import sys
from collections.abc import Iterator

SWITCH, MASK = "switch", "mask"
OWN, PUBLIC = "o", "p"
BINDS = ("--bind", "--bind-try", "--bind-fd", "--ro-bind", "--ro-bind-try", "--ro-bind-fd")
# Neither distributions nor systemd give this uid out, and a container with 65,536 uids has it.
UID = 65530

# These calls have the same numbers on every architecture but Alpha and MIPS.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP = 1, 4, 0x100000
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
# Where the sources are mounted for bubblewrap, since the new uid cannot enter /root or the state folder.
_STAGING_DIR = "/tmp"

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*arguments: int | bytes) -> int:
    return _check(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _open_id_map() -> int:
    """Return a user namespace in which root and UID have changed places."""
    with open("/proc/self/uid_map") as file:  # noqa: PTH123 - importing pathlib would slow each start
        count = max(int(first) + int(length) for first, _, length in map(str.split, file))
    ranges = [(0, UID, 1), (1, 1, UID - 1), (UID, 0, 1), (UID + 1, UID + 1, count - UID - 1)]
    if not (child := os.fork()):
        _libc.unshare(_CLONE_NEWUSER)
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    try:
        os.waitpid(child, os.WUNTRACED)
        for name in ("uid_map", "gid_map"):
            with open(f"/proc/{child}/{name}", "w") as file:  # noqa: PTH123
                file.write("".join(f"{inner} {outer} {length}\n" for inner, outer, length in ranges))
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _clone_sources(options: list[str], roles: dict[int, str]) -> dict[int, int]:
    """Return a detached copy of each mount's source, by the index of its option."""
    id_map, trees = _open_id_map(), {}
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_RECURSIVE | _AT_EMPTY_PATH
    for index, role in roles.items():
        option, source = options[index : index + 2]
        place = (int(source), b"") if option.endswith("-fd") else (_AT_FDCWD, os.fsencode(source))
        try:
            trees[index] = _syscall(_OPEN_TREE, *place, flags)
        except FileNotFoundError:
            # bubblewrap skips a missing source, or reports it.
            continue
        mapped = role == OWN
        change = struct.pack("=4Q", _MOUNT_ATTR_IDMAP * mapped, 0, _MS_SLAVE, id_map * mapped)
        _syscall(_MOUNT_SETATTR, trees[index], b"", _AT_EMPTY_PATH | _AT_RECURSIVE, change, len(change))
    return trees


def _switch_uid(options: list[str], trees: dict[int, int]) -> list[str]:
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    _check(_libc.mount(b"none", _STAGING_DIR.encode(), b"tmpfs", ctypes.c_ulong(0), b"mode=711"))
    for index, option in enumerate(options):
        if option.endswith("-try") and option in BINDS and index not in trees:
            # The new uid might be denied access to the missing source, and bubblewrap does not skip that error.
            options[index + 1] = f"{_STAGING_DIR}/absent"
    umask = os.umask(0o022)
    for index, tree in trees.items():
        # It keeps the source's name, so that `ps` and bubblewrap's errors tell which sandbox and folder this is.
        folder, _, name = f"{_STAGING_DIR}/{index}/{options[index + 1].strip('/')}".rpartition("/")
        os.makedirs(folder)  # noqa: PTH103
        staged = f"{folder}/{name}"
        (os.mkdir if stat.S_ISDIR(os.fstat(tree).st_mode) else os.mknod)(staged)
        _syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(staged), _MOVE_MOUNT_F_EMPTY_PATH)
        if options[index].endswith("-fd"):
            # An open descriptor would lead out of the sandbox.
            os.close(int(options[index + 1]))
        options[index : index + 2] = options[index].removesuffix("-fd"), staged
    os.umask(umask)
    for stream in (0, 1, 2):
        # Only its owner can open a pipe or a nameless file again, as /dev/stdout does.
        if stat.S_ISFIFO((status := os.fstat(stream)).st_mode) or not status.st_nlink:
            os.fchown(stream, UID, UID)
    os.chdir("/")
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    return options


def _find_private(root: str, *, deep: bool = True) -> Iterator[tuple[str, bool]]:
    """Yield each path that is closed to other users, as a suffix of `root`, and whether it is a folder."""
    pending = [""]
    while pending:
        suffix = pending.pop()
        try:
            mode = (os.lstat if suffix else os.stat)(root + suffix).st_mode
            folder = stat.S_ISDIR(mode)
            needed = 0o005 if folder else 0o004
            if mode & needed != needed:
                yield suffix, folder
            elif folder and (deep or not suffix):
                pending += [f"{suffix}/{name}" for name in os.listdir(root + suffix)]  # noqa: PTH208
        except (FileNotFoundError, PermissionError):
            continue


def _mask_private(options: list[str], roles: dict[int, str]) -> list[str]:
    # Each mask follows its mount at once, since a later mount may lie inside it.
    for index in reversed(range(len(options))):
        if roles.get(index) == PUBLIC:
            found, end = list(_find_private(options[index + 1])), index + 3
        elif options[index] == "--proc":
            found, end = [each for each in _find_private("/proc", deep=False) if not each[1]], index + 2
        else:
            continue
        inside = options[end - 1]
        for suffix, folder in found:
            options[end:end] = ["--tmpfs", inside + suffix] if folder else ["--ro-bind", os.devnull, inside + suffix]
    return options


def main() -> None:
    method, letters, count, *words = sys.argv[1:]
    options, command = words[: int(count)], words[int(count) :]
    roles = dict(zip((index for index, word in enumerate(options) if word in BINDS), letters, strict=True))
    try:
        trees = _clone_sources(options, roles) if method == SWITCH else None
    except OSError:
        trees = None
    try:
        program = os.open(options[0], os.O_RDONLY) if trees else options[0]
        options = _switch_uid(options, trees) if trees else _mask_private(options, roles)
        # Python ignores these, and the sandbox would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(program, [*options, *command], os.environ)
    except OSError as error:
        sys.exit(f"bwrap: cannot give up root: {error}")


if __name__ == "__main__":
    main()
