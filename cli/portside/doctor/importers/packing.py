"""Packs files of an old install for the agent's new home, without the secrets that they hold."""

import codecs
import io
import os
import re
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Self

from portside.doctor.importers.base import Remark
from portside.doctor.importers.needles import UNPACKING_LIMIT, ZSTD, Needles, Unsearchable, chunks_of, unpacked
from portside.errors import Failure
from portside.store import ForeignDatabase

_DATABASE_PARTS = re.compile(r"-(wal|shm|journal)$")
_NAMED = 5


class Packer:
    """Targets are relative to the home. A source that is missing is passed over, and one that fails is reported."""

    def __init__(self, sink: IO[bytes], secrets: Iterable[str]) -> None:
        self._sink = sink
        self._needles = Needles(secrets)
        self._unsearched_cell = False
        self._folders: set[PurePosixPath] = set()
        self._blanked: list[str] = []
        self._left: dict[str, list[str]] = {}
        self._failures: list[Remark] = []

    def __enter__(self) -> Self:
        self._archive = tarfile.open(fileobj=self._sink, mode="w|", format=tarfile.PAX_FORMAT)
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    @property
    def remarks(self) -> list[Remark]:
        blanked = [Remark("warning", f"A secret was blanked out in the copy of {self._few(self._blanked)}.")]
        left = [Remark("skipped", f"Left out, {why}: {self._few(paths)}.") for why, paths in self._left.items()]
        return [*(blanked if self._blanked else []), *left, *self._failures]

    def add_tree(self, source: Path, target: str, skip: Callable[[Path], bool] = lambda _: False) -> None:
        """`skip` is given each path under `source`, whole. Only `source` itself may be a link to elsewhere."""
        waiting = [(source, PurePosixPath(target))] if source.is_dir() else []
        while waiting:
            folder, inside = waiting.pop()
            self._add_folder(inside)
            try:
                children = sorted(folder.iterdir())
            except OSError as error:
                self._leave(folder, f"unreadable ({error.strerror})")
                continue
            for path in children:
                if skip(path) or _belongs_to_database(path):
                    continue
                if self._needles.held_by(os.fsencode(path.name)):
                    self._leave(path, "for holding a secret")
                elif path.is_symlink():
                    self._add_link(path, inside / path.name, source)
                elif path.is_dir():
                    waiting.append((path, inside / path.name))
                else:
                    self.add_file(path, str(inside / path.name))

    def add_file(self, source: Path, target: str) -> None:
        if not self._is_ordinary(source):
            return
        with self._opened(source) as file:
            if file is None:
                return
            if ForeignDatabase.recognises(source):
                self.add_database(source, target)
                return
            try:
                holds_secret = self._needles.found_in(chunks_of(file)) or self._needles.found_in(unpacked(file))
            except Unsearchable:
                self._leave(source, f"for unpacking past {UNPACKING_LIMIT}")
                return
            if not holds_secret:
                self._write(target, file, source.stat())
            elif _is_text(file):
                with tempfile.TemporaryFile() as copy:
                    copy.writelines(self._needles.blanked(chunks_of(file)))
                    self._write(target, copy, source.stat())
                self._blanked.append(str(source))
            else:
                self._leave(source, "for holding a secret")

    def add_text(self, target: str, text: str) -> None:
        content = text.encode(errors="replace")
        if self._needles.held_by(content):
            self._blanked.append(target)
        self._write(target, io.BytesIO(self._needles.blank(content)))

    def add_database(self, source: Path, target: str, clean: Callable[[ForeignDatabase], None] | None = None) -> None:
        if not self._is_ordinary(source):
            return
        self._unsearched_cell = False
        try:
            with ForeignDatabase.copy_of(source) as database:
                if clean:
                    clean(database)
                if blanked := database.rewrite([*self._needles.forms, ZSTD], self.blanked):
                    database.rebuild_indexes()
                if self._unsearched_cell:
                    raise Failure(f"{source} holds a value that unpacks past {UNPACKING_LIMIT}.", "It was left out.")
                with database.compacted().open("rb") as file:
                    if self._needles.found_in(chunks_of(file)):
                        raise Failure(f"{source} holds a secret that cannot be blanked out.", "It was left out.")
                    self._write(target, file)
            self._blanked += [str(source)] if blanked else []
        except Failure as failure:
            self._failures.append(Remark("failed", failure.text))

    def blanked(self, cell: bytes) -> bytes:
        """A database cell without its secrets. SQLite would swallow an exception, so `add_database` gets a note."""
        try:
            return self._needles.blank_cell(cell)
        except Unsearchable:
            self._unsearched_cell = True
            return cell

    def _is_ordinary(self, source: Path) -> bool:
        if source.is_symlink():
            self._leave(source, "as links to elsewhere")
        elif source.exists() and not source.is_file():
            self._leave(source, "as not ordinary files")
        return source.is_file() and not source.is_symlink()

    @contextmanager
    def _opened(self, source: Path) -> Iterator[IO[bytes] | None]:
        try:
            descriptor = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            self._leave(source, f"unreadable ({error.strerror})")
            yield None
        else:
            with os.fdopen(descriptor, "rb") as file:
                yield file

    def _add_link(self, path: Path, target: PurePosixPath, root: Path) -> None:
        end = Path(os.path.realpath(path))
        relative = os.path.relpath(end, path.parent.resolve())
        if not end.is_relative_to(root.resolve()) or self._needles.held_by(os.fsencode(relative)):
            self._leave(path, "as links to elsewhere")
            return
        entry = _entry(str(target), 0o777, tarfile.SYMTYPE)
        entry.linkname = relative
        self._archive.addfile(entry)

    def _add_folder(self, path: PurePosixPath) -> None:
        for folder in (*reversed(path.parents), path):
            if folder.name and folder not in self._folders:
                self._folders.add(folder)
                self._archive.addfile(_entry(str(folder), 0o700, tarfile.DIRTYPE))

    def _write(self, target: str, file: IO[bytes], like: os.stat_result | None = None) -> None:
        self._add_folder(PurePosixPath(target).parent)
        entry = _entry(target, 0o700 if like and like.st_mode & stat.S_IXUSR else 0o600, tarfile.REGTYPE)
        entry.mtime = int(like.st_mtime) if like else entry.mtime
        entry.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._archive.addfile(entry, file)

    def _leave(self, path: Path, why: str) -> None:
        self._left.setdefault(why, []).append(str(path))

    def _few(self, paths: list[str]) -> str:
        more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
        return self._needles.blank(os.fsencode(", ".join(paths[:_NAMED]))).decode(errors="replace") + more


def _is_text(file: IO[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        return all("\0" not in decoder.decode(chunk) for chunk in chunks_of(file))
    except UnicodeDecodeError:
        return False


def _belongs_to_database(path: Path) -> bool:
    main = path.with_name(_DATABASE_PARTS.sub("", path.name) or path.name)
    return main != path and main.is_file() and os.access(main, os.R_OK) and ForeignDatabase.recognises(main)


def _entry(name: str, mode: int, kind: bytes) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.type, entry.mtime = mode, kind, int(time.time())
    return entry
