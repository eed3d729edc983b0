"""OpenClaw's config as OpenClaw would see it: with its includes, its variables and its references to secrets."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from portside.errors import Failure, UsageError
from portside.files import read_text
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.reading import ExpansionBudget, read_env, read_json, read_json5
from portside.legacy.importers.unsandboxed import to_text
from portside.parsing import documents

STATE_FOLDER = re.compile(r"\.(?:openclaw(?:-[\w-]+)?|clawdbot|moltbot|moldbot)")
VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_SHORTHAND = re.compile(r"(?:\$|secretref-env:)([A-Z][A-Z0-9_]*)")
_MAX_INCLUDE_DEPTH = 10
_MAX_INCLUDES = 200


def get_section(document: Any, *keys: str) -> dict[str, Any]:
    """The object at these keys, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def is_secret_ref(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and value.get("source") in ("env", "file", "exec", "store")


class UnresolvedSecret(Exception):
    """Says why a secret cannot be read."""


class OpenClawConfig:
    def __init__(self, file: Path, state_dir: Path, home: Path, shell_env: Mapping[str, str]) -> None:
        self.file, self.state_dir, self.home = file, state_dir, home
        self.notes: dict[ImportNote, None] = {}
        # Those that hold config or secrets, and so are never copied.
        self.private_files = {file.resolve()}
        self._include_count, self._value_count = 0, 0
        self._budget = ExpansionBudget(file)
        self._secret_files: dict[Path, str] = {}
        self._secret_documents: dict[str, Any] = {}
        self.raw = self._resolve_includes(read_json5(file), file, (file.resolve(),))
        try:
            documents.enforce_limits(self.raw, documents.MAX_SETTINGS)
        except documents.ParseError as error:
            raise error.to_usage_error(f"With its includes, {file}") from None
        if not isinstance(self.raw, dict):
            raise UsageError(f"{file} is not an object in {{ }}.", "Check that it is OpenClaw's config.")
        block = get_section(self.raw, "env")
        self.variable_sets = [
            {name: value for name, value in (block | get_section(block, "vars")).items() if isinstance(value, str)},
            *map(
                self._read_dotenv,
                (home / ".config/openclaw/gateway.env", state_dir / "gateway.systemd.env", state_dir / ".env"),
            ),
        ]
        self.own_variables = {name: value for each in self.variable_sets for name, value in each.items() if value}
        self._shell_env = shell_env
        self.document: dict[str, Any] = self._substitute(self.raw)

    def add_note(self, note: ImportNote) -> None:
        self.notes[note] = None

    def get_variable(self, name: str) -> str:
        own, exported = self.own_variables.get(name, ""), self._shell_env.get(name, "")
        if own and exported and own.strip() != exported.strip():
            self.add_note(
                ImportNote("warning", f"{name} is taken from this shell, where it differs from the install's own.")
            )
        return exported or ("" if VARIABLE.fullmatch(own) else own)

    def resolve_path(self, text: str) -> Path:
        """Where a path of the config lies now, also when the install was copied here from another place."""
        text = text.strip().replace("\0", "")
        path = self.home / text[2:] if text == "~" or text.startswith("~/") else self.state_dir / text
        parts = re.split(r"[/\\]", text)
        inside = [
            self.state_dir.joinpath(*parts[at:]) for at, part in enumerate(parts, 1) if STATE_FOLDER.fullmatch(part)
        ]
        return next((each for each in (path, *inside) if exists(each)), path)

    def resolve_secret(self, value: Any, store: Mapping[str, str]) -> str:
        """Empty for one that is not set. Raises Unresolved for one that is set and cannot be read."""
        if is_secret_ref(value):
            return self._resolve_ref(value, store)
        text = to_text(value)
        if found := VARIABLE.search(text) or _SHORTHAND.fullmatch(text):
            return self._require_variable(found.groups()[-1])
        if text == "__OPENCLAW_REDACTED__":
            raise UnresolvedSecret("the config holds only a mask of it")
        return text

    def read_secret_file(self, text: str) -> str:
        path = self.resolve_path(text)
        if not exists(path) or not path.is_file():
            raise UnresolvedSecret(f"{path} is not a file")
        self.private_files.add(path.resolve())
        try:
            if path not in self._secret_files:
                self._secret_files[path] = self._budget.charge(read_text(path).strip())
            return self._secret_files[path]
        except Failure as failure:
            raise UnresolvedSecret(failure.message.rstrip(".")) from None

    def _require_variable(self, name: str) -> str:
        if not (value := self.get_variable(name).strip()):
            raise UnresolvedSecret(f"{name} is not set")
        return value

    def _resolve_ref(self, reference: Mapping[str, Any], store: Mapping[str, str]) -> str:
        source, name = reference["source"], str(reference["id"])
        if source == "env":
            return self._require_variable(name)
        if source == "exec":
            raise UnresolvedSecret("it comes from a program, which Portside never runs")
        if source == "store":
            if name not in store:
                raise UnresolvedSecret(f"OpenClaw's secret store has no {name}")
            return store[name]
        alias = reference.get("provider") or get_section(self.document, "secrets", "defaults").get("file") or "default"
        provider = get_section(self.document, "secrets", "providers", str(alias))
        if not (file := to_text(provider.get("path"))):
            raise UnresolvedSecret("its provider names no file")
        text = self.read_secret_file(file)
        if provider.get("mode") == "singleValue":
            return text
        try:
            if file not in self._secret_documents:
                self._secret_documents[file] = read_json(self.resolve_path(file), documents.MAX_SETTINGS)
            found = self._secret_documents[file]
            for step in name.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except Failure as failure:
            raise UnresolvedSecret(failure.message.rstrip(".")) from None
        except (LookupError, TypeError, ValueError):
            raise UnresolvedSecret(f"{self.resolve_path(file)} has nothing at {name}") from None
        return to_json_text(found)

    def _read_dotenv(self, path: Path) -> dict[str, str]:
        if not path.is_file():
            return {}
        self.private_files.add(path.resolve())
        try:
            lines = read_env(path)
        except Failure as failure:
            self.add_note(ImportNote("failed", failure.text))
            return {}
        if numbers := [str(line.number) for line in lines if not line.name and line.value is not None]:
            self.add_note(ImportNote("skipped", f"These lines of {path} set no variable: {', '.join(numbers)}."))
        return {line.name: line.value for line in lines if line.name and line.value}

    def _substitute(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._substitute(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._substitute(item) for item in value]
        return VARIABLE.sub(self._expand_match, value) if isinstance(value, str) else value

    def _expand_match(self, found: re.Match[str]) -> str:
        """A variable that is not set stays as it is written, and so does an escaped one."""
        return found[0] if found[1] else self._budget.charge(self.get_variable(found[2])) or found[0]

    def _resolve_includes(self, value: Any, file: Path, chain: tuple[Path, ...]) -> Any:
        self._value_count += 1
        if self._value_count > documents.MAX_SETTINGS:
            raise documents.ParseLimitError(f"{documents.MAX_SETTINGS:,} values").to_usage_error(
                f"With its includes, {self.file}"
            )
        if isinstance(value, list):
            return [self._resolve_includes(item, file, chain) for item in value]
        if not isinstance(value, dict):
            return value
        own = {key: self._resolve_includes(item, file, chain) for key, item in value.items() if key != "$include"}
        parts = [self._read_include(str(name), file, chain) for name in to_list(value.get("$include"))]
        whole: Any = {}
        for part in (*parts, *([own] if own else [])):
            whole = _merge_includes(whole, part)
        return whole

    def _read_include(self, name: str, file: Path, chain: tuple[Path, ...]) -> Any:
        def refusal(reason: str) -> UsageError:
            return UsageError(f"An $include in {file} {reason}.", "Mend it, or put what it includes in its place.")

        self._include_count += 1
        path = file.parent / name
        if not exists(path):
            raise refusal(f"names {name!r}, which is not there")
        path = path.resolve()
        if not any(path.is_relative_to(root) for root in (self.file.parent, self.file.resolve().parent)):
            raise refusal("leads out of the config's folder")
        if path in chain:
            raise refusal("goes round in a circle")
        if len(chain) > _MAX_INCLUDE_DEPTH or self._include_count > _MAX_INCLUDES:
            raise refusal(f"is over the limit of {_MAX_INCLUDE_DEPTH} levels or {_MAX_INCLUDES} files")
        self.private_files.add(path)
        self._budget.spend(path.stat().st_size)
        return self._resolve_includes(read_json5(path), path, (*chain, path))


def _merge_includes(base: Any, over: Any) -> Any:
    """Unlike overrides, includes add their lists together."""
    if isinstance(base, list) and isinstance(over, list):
        return base + over
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge_includes(base.get(key), item) for key, item in over.items()}
    return over


def to_json_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict) else to_text(value)


def exists(path: Path) -> bool:
    """Also for a path that is too long, or that lies in somebody else's folder."""
    return os.path.exists(path)  # noqa: PTH110


def iter_leaves(value: Any) -> Iterator[Any]:
    """Each plain value and each reference."""
    if isinstance(value, dict | list) and not is_secret_ref(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item)
    else:
        yield value
