"""Loads OpenClaw's config as OpenClaw does, with its includes, variables and secret references resolved."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from portside.errors import Failure, UsageError
from portside.files import read_text
from portside.legacy.importers.base import NoteCollector
from portside.legacy.importers.reading import ExpansionBudget, read_env, read_json, read_json5
from portside.legacy.importers.values import map_scalars, to_list, to_text
from portside.parsing.documents import MAX_SETTINGS, ParseError, ParseLimitError, enforce_limits
from portside.parsing.json_fields import get_dict

STATE_FOLDER = re.compile(r"\.(?:openclaw(?:-[\w-]+)?|clawdbot|moltbot|moldbot)")
VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_SHORTHAND = re.compile(r"(?:\$|secretref-env:)([A-Z][A-Z0-9_]*)")
_MAX_INCLUDE_DEPTH = 10
_MAX_INCLUDES = 200


def is_secret_ref(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and value.get("source") in ("env", "file", "exec", "store")


class UnresolvedSecret(Exception):
    """A secret is set but cannot be read. The message gives the reason."""


class OpenClawConfig(NoteCollector):
    def __init__(self, file: Path, state_dir: Path, home: Path, shell_env: Mapping[str, str]) -> None:
        super().__init__()
        self.file, self.state_dir, self.home, self._shell_env = file, state_dir, home, shell_env
        # These files hold config or secrets, so they are never copied.
        self.private_files = {file.resolve()}
        self._include_count, self._value_count = 0, 0
        self._budget = ExpansionBudget(file)
        # OpenClawState fills this from the database.
        self.secret_store: dict[str, str] = {}
        self._secret_files: dict[Path, str] = {}
        self._secret_documents: dict[str, Any] = {}
        self.raw = self._resolve_includes(read_json5(file), file, (file.resolve(),))
        try:
            enforce_limits(self.raw, MAX_SETTINGS)
        except ParseError as error:
            raise error.to_usage_error(f"With its includes, {file}") from None
        if not isinstance(self.raw, dict):
            raise ParseError("is not an object in { }", "Check that it is OpenClaw's config.").to_usage_error(file)
        block = get_dict(self.raw, "env")
        inline = {name: value for name, value in (block | get_dict(block, "vars")).items() if isinstance(value, str)}
        env_files = (home / ".config/openclaw/gateway.env", state_dir / "gateway.systemd.env", state_dir / ".env")
        self.variable_sets = [inline, *map(self._read_dotenv, env_files)]
        self.own_variables = {name: value for group in self.variable_sets for name, value in group.items() if value}
        self.document: dict[str, Any] = map_scalars(self.raw, self._substitute)

    def get_variable(self, name: str) -> str:
        own, exported = self.own_variables.get(name, ""), self._shell_env.get(name, "")
        if own and exported and own.strip() != exported.strip():
            self.warn(f"{name} is taken from this shell, where it differs from the install's own.")
        return exported or ("" if VARIABLE.fullmatch(own) else own)

    def resolve_path(self, text: str) -> Path:
        """Resolve a path from the config, even if the install was copied here from another place."""
        text = text.strip().replace("\0", "")
        path = self.home / text[2:] if text == "~" or text.startswith("~/") else self.state_dir / text
        parts = re.split(r"[/\\]", text)
        moved = [self.state_dir.joinpath(*parts[i:]) for i, part in enumerate(parts, 1) if STATE_FOLDER.fullmatch(part)]
        return next(filter(exists, (path, *moved)), path)

    def resolve_secret(self, value: Any) -> str:
        """Return the secret, or "" if it is not set. Raise UnresolvedSecret if it is set but cannot be read."""
        if is_secret_ref(value):
            return self._resolve_ref(value)
        text = to_text(value)
        if found := VARIABLE.search(text) or _SHORTHAND.fullmatch(text):
            return self._require_variable(found.groups()[-1])
        if text == "__OPENCLAW_REDACTED__":
            raise UnresolvedSecret("the config holds only a mask of it.")
        return text

    def read_secret_file(self, text: str) -> str:
        path = self.resolve_path(text)
        if not exists(path) or not path.is_file():
            raise UnresolvedSecret(f"{path} is not a file.")
        self.private_files.add(path.resolve())
        try:
            if path not in self._secret_files:
                self._secret_files[path] = self._budget.charge(read_text(path).strip())
            return self._secret_files[path]
        except Failure as failure:
            raise UnresolvedSecret(failure.detail) from None

    def _require_variable(self, name: str) -> str:
        if not (value := self.get_variable(name).strip()):
            raise UnresolvedSecret(f"{name} is not set.")
        return value

    def _resolve_ref(self, reference: Mapping[str, Any]) -> str:
        source, name = reference["source"], str(reference["id"])
        if source == "env":
            return self._require_variable(name)
        if source == "exec":
            raise UnresolvedSecret("it comes from a program, which Portside never runs.")
        if source == "store":
            if name not in self.secret_store:
                raise UnresolvedSecret(f"OpenClaw's secret store has no {name}.")
            return self.secret_store[name]
        alias = reference.get("provider") or get_dict(self.document, "secrets", "defaults").get("file") or "default"
        provider = get_dict(self.document, "secrets", "providers", str(alias))
        if not (file := to_text(provider.get("path"))):
            raise UnresolvedSecret("its provider names no file.")
        text = self.read_secret_file(file)
        if provider.get("mode") == "singleValue":
            return text
        try:
            if file not in self._secret_documents:
                self._secret_documents[file] = read_json(self.resolve_path(file), MAX_SETTINGS)
            found = self._secret_documents[file]
            for step in name.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except Failure as failure:
            raise UnresolvedSecret(failure.detail) from None
        except (LookupError, TypeError, ValueError):
            raise UnresolvedSecret(f"{self.resolve_path(file)} has nothing at {name}.") from None
        return to_json_text(found)

    def _read_dotenv(self, path: Path) -> dict[str, str]:
        if not path.is_file():
            return {}
        self.private_files.add(path.resolve())
        try:
            lines = read_env(path)
        except Failure as failure:
            self.fail(failure.text)
            return {}
        if numbers := [str(line.number) for line in lines if not line.name and line.value is not None]:
            self.skip(f"These lines of {path} set no variable: {', '.join(numbers)}.")
        return {line.name: line.value for line in lines if line.name and line.value}

    def _substitute(self, value: Any) -> Any:
        return VARIABLE.sub(self._expand_match, value) if isinstance(value, str) else value

    def _expand_match(self, found: re.Match[str]) -> str:
        """Return the variable's value. An unset or escaped variable stays as it is written."""
        return found[0] if found[1] else self._budget.charge(self.get_variable(found[2])) or found[0]

    def _resolve_includes(self, value: Any, file: Path, chain: tuple[Path, ...]) -> Any:
        self._value_count += 1
        if self._value_count > MAX_SETTINGS:
            raise ParseLimitError(f"{MAX_SETTINGS:,} values").to_usage_error(f"With its includes, {self.file}")
        if isinstance(value, list):
            return [self._resolve_includes(item, file, chain) for item in value]
        if not isinstance(value, dict):
            return value
        own = {key: self._resolve_includes(item, file, chain) for key, item in value.items() if key != "$include"}
        parts = [self._read_include(str(name), file, chain) for name in to_list(value.get("$include"))]
        return reduce(_merge_includes, (*parts, own) if own else parts, {})

    def _read_include(self, name: str, file: Path, chain: tuple[Path, ...]) -> Any:
        def refusal(reason: str) -> UsageError:
            error = ParseError(reason, "Fix the $include, or replace it with the text that it includes.")
            return error.to_usage_error(f"An $include in {file}")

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
    """Merge two included  Lists are concatenated, whereas overrides replace them."""
    if isinstance(base, list) and isinstance(over, list):
        return base + over
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge_includes(base.get(key), item) for key, item in over.items()}
    return over


def to_json_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict) else to_text(value)


def exists(path: Path) -> bool:
    """Return whether the path exists. Unlike `Path.exists`, this does not raise for a long or forbidden path."""
    return os.path.exists(path)  # noqa: PTH110


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield each scalar and each secret reference."""
    if isinstance(value, dict | list) and not is_secret_ref(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item)
    else:
        yield value
