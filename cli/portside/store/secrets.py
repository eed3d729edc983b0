"""Each secret is one immutable 0600 file, named by sandbox and hash.

Write it, commit the entry that refers to it, then sweep. A kill between any two leaves both in agreement.
"""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from portside.files import private_folder, remove_tree, write_private
from portside.plan.types import hash_of
from portside.redact import remember


class Secrets:
    def __init__(self, home: Path) -> None:
        self._root = home / "secrets"
        self._retained: dict[str, str] | None = None

    def retain(self) -> None:
        """For a supervisor: a secret that it has read outlasts its file, so that a lost file silences no bot."""
        self._retained = {}

    def put(self, sandbox_id: str, secret: str) -> str:
        digest = hash_of(remember(secret))
        if self.get(sandbox_id, digest) is None:
            write_private(private_folder(self._root / sandbox_id) / digest, secret.encode())
        return digest

    def get(self, sandbox_id: str, digest: str | None) -> str | None:
        """A file that no longer matches its hash counts as missing, so the user is asked for it again."""
        if not digest:
            return None
        secret = None
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            secret = (self._root / sandbox_id / digest).read_bytes().decode(errors="replace")
        if secret is None or hash_of(secret) != digest:
            return self._retained.get(digest) if self._retained else None
        if self._retained is not None:
            self._retained[digest] = secret
        return remember(secret)

    def sweep(self, sandbox_id: str, needed: Set[str]) -> None:
        folder = self._root / sandbox_id
        if not needed:
            remove_tree(folder)
        elif folder.is_dir():
            for path in folder.iterdir():
                if path.name not in needed:
                    path.unlink()
