"""Each secret is one immutable 0600 file, named by sandbox and hash.

Write it, commit the entry that refers to it, then sweep. A kill between any two leaves both in agreement.
A login's file is swept with them, but it changes, so `portside.logins` reads and writes it.
"""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from portside.domain.secret import Secret
from portside.files import make_private_dir, remove_tree, write_private
from portside.plan.types import hash_text
from portside.redact import register_secret


class SecretStore:
    def __init__(self, home: Path) -> None:
        self._root = home / "secrets"
        self._cache: dict[str, str] | None = None

    def enable_cache(self) -> None:
        """Keep each secret that is read in memory, so that a lost file does not stop a supervisor's bot."""
        self._cache = {}

    def get_folder(self, sandbox_id: str) -> Path:
        return self._root / sandbox_id

    def put(self, sandbox_id: str, secret: Secret | str) -> str:
        text = secret.reveal() if isinstance(secret, Secret) else register_secret(secret)
        digest = hash_text(text)
        if self.get(sandbox_id, digest) is None:
            write_private(make_private_dir(self._root / sandbox_id) / digest, text.encode())
        return digest

    def get(self, sandbox_id: str, digest: str | None) -> str | None:
        """Return the secret. A file that does not match its hash counts as missing, so the user is asked again."""
        if not digest:
            return None
        secret = None
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            secret = (self._root / sandbox_id / digest).read_bytes().decode(errors="replace")
        if secret is None or hash_text(secret) != digest:
            return self._cache.get(digest) if self._cache else None
        if self._cache is not None:
            self._cache[digest] = secret
        return register_secret(secret)

    def sweep(self, sandbox_id: str, needed: Set[str]) -> None:
        # Imported late, since the reports load this module and need no login.
        from portside.domain.logins import FILE_SUFFIX

        folder = self._root / sandbox_id
        if not needed:
            remove_tree(folder)
        elif folder.is_dir():
            for path in folder.iterdir():
                if path.name.removesuffix(FILE_SUFFIX) not in needed:
                    path.unlink()
