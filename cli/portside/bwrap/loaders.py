"""Finds the host paths that a program needs when its dynamic loader is outside /usr, as with Homebrew, Nix and Guix."""

import struct
from pathlib import Path

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_INTERP = 3
# Every user may read these, and a package there finds its libraries in other packages.
_STORES = (Path("/nix/store"), Path("/gnu/store"))
# Homebrew's programs and libraries. Its etc and var hold the user's settings and databases.
_HOMEBREW_FOLDERS = ("Cellar", "opt", "lib")


def find_paths(program: Path) -> list[Path]:
    """Return the paths that must be the same inside a sandbox for this program to start."""
    loader = _read_loader(program)
    if loader is None:
        return []
    if stores := [store for store in _STORES if loader.is_relative_to(store)]:
        return stores
    if ((prefix := loader.parent.parent) / "Cellar").is_dir():
        return [prefix / name for name in _HOMEBREW_FOLDERS]
    # A loader's own C library lies beside it.
    return [loader.parent if loader.parent.name.startswith("lib") else loader]


def _read_loader(program: Path) -> Path | None:
    with program.open("rb") as file:
        header = file.read(64)
        if not header.startswith(_ELF_64_LITTLE_ENDIAN):
            return None
        table, entry_size, entries = struct.unpack_from("<Q14xHH", header, 32)
        for index in range(entries):
            file.seek(table + index * entry_size)
            kind, offset, size = struct.unpack("<I4xQ16xQ", file.read(40))
            if kind == _PT_INTERP:
                file.seek(offset)
                return Path(file.read(size).partition(b"\0")[0].decode(errors="surrogateescape"))
    return None
