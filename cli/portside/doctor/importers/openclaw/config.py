"""OpenClaw's config as OpenClaw would see it: with its includes, its variables and its references to secrets."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from portside.doctor.importers.bare import as_text
from portside.doctor.importers.base import Remark
from portside.doctor.importers.reading import Expansion, read_env, read_json, read_json5
from portside.errors import BadInput, Failure
from portside.files import read_text
from portside.plan import documents

STATE_FOLDER = re.compile(r"\.(?:openclaw(?:-[\w-]+)?|clawdbot|moltbot|moldbot)")
VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_SHORTHAND = re.compile(r"(?:\$|secretref-env:)([A-Z][A-Z0-9_]*)")
_DEEPEST_INCLUDE = 10
_MOST_INCLUDES = 200


def section(document: Any, *keys: str) -> dict[str, Any]:
    """The object at these keys, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def is_reference(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and value.get("source") in ("env", "file", "exec", "store")


class Unresolved(Exception):
    """Says why a secret cannot be read."""


class Config:
    def __init__(self, file: Path, state: Path, home: Path, shell: Mapping[str, str]) -> None:
        self.file, self.state, self.home = file, state, home
        self.remarks: dict[Remark, None] = {}
        # Those that hold config or secrets, and so are never copied.
        self.private_files = {file.resolve()}
        self._includes, self._values = 0, 0
        self._expansion = Expansion(file)
        self._secret_files: dict[Path, str] = {}
        self._secret_documents: dict[str, Any] = {}
        self.written = self._included(read_json5(file), file, (file.resolve(),))
        try:
            documents.checked(self.written, documents.MOST_SETTINGS)
        except documents.Unreadable as error:
            raise error.of(f"With its includes, {file}") from None
        if not isinstance(self.written, dict):
            raise BadInput(f"{file} is not an object in {{ }}.", "Check that it is OpenClaw's config.")
        block = section(self.written, "env")
        self.variable_sets = [
            {name: value for name, value in (block | section(block, "vars")).items() if isinstance(value, str)},
            *map(self._dotenv, (home / ".config/openclaw/gateway.env", state / "gateway.systemd.env", state / ".env")),
        ]
        self.own_variables = {name: value for each in self.variable_sets for name, value in each.items() if value}
        self._shell = shell
        self.document: dict[str, Any] = self._substituted(self.written)

    def say(self, remark: Remark) -> None:
        self.remarks[remark] = None

    def variable(self, name: str) -> str:
        own, exported = self.own_variables.get(name, ""), self._shell.get(name, "")
        if own and exported and own.strip() != exported.strip():
            self.say(Remark("warning", f"{name} is taken from this shell, where it differs from the install's own."))
        return exported or ("" if VARIABLE.fullmatch(own) else own)

    def path(self, text: str) -> Path:
        """Where a path of the config lies now, also when the install was copied here from another place."""
        text = text.strip().replace("\0", "")
        path = self.home / text[2:] if text == "~" or text.startswith("~/") else self.state / text
        parts = re.split(r"[/\\]", text)
        inside = [self.state.joinpath(*parts[at:]) for at, part in enumerate(parts, 1) if STATE_FOLDER.fullmatch(part)]
        return next((each for each in (path, *inside) if exists(each)), path)

    def secret(self, value: Any, store: Mapping[str, str]) -> str:
        """Empty for one that is not set. Raises Unresolved for one that is set and cannot be read."""
        if is_reference(value):
            return self._referred(value, store)
        text = as_text(value)
        if found := VARIABLE.search(text) or _SHORTHAND.fullmatch(text):
            return self._required(found.groups()[-1])
        if text == "__OPENCLAW_REDACTED__":
            raise Unresolved("the config holds only a mask of it")
        return text

    def secret_file(self, text: str) -> str:
        path = self.path(text)
        if not exists(path) or not path.is_file():
            raise Unresolved(f"{path} is not a file")
        self.private_files.add(path.resolve())
        try:
            if path not in self._secret_files:
                self._secret_files[path] = self._expansion.of(read_text(path).strip())
            return self._secret_files[path]
        except Failure as failure:
            raise Unresolved(failure.message.rstrip(".")) from None

    def _required(self, name: str) -> str:
        if not (value := self.variable(name).strip()):
            raise Unresolved(f"{name} is not set")
        return value

    def _referred(self, reference: Mapping[str, Any], store: Mapping[str, str]) -> str:
        source, name = reference["source"], str(reference["id"])
        if source == "env":
            return self._required(name)
        if source == "exec":
            raise Unresolved("it comes from a program, which Portside never runs")
        if source == "store":
            if name not in store:
                raise Unresolved(f"OpenClaw's secret store has no {name}")
            return store[name]
        alias = reference.get("provider") or section(self.document, "secrets", "defaults").get("file") or "default"
        provider = section(self.document, "secrets", "providers", str(alias))
        if not (file := as_text(provider.get("path"))):
            raise Unresolved("its provider names no file")
        text = self.secret_file(file)
        if provider.get("mode") == "singleValue":
            return text
        try:
            if file not in self._secret_documents:
                self._secret_documents[file] = read_json(self.path(file), documents.MOST_SETTINGS)
            found = self._secret_documents[file]
            for step in name.split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except Failure as failure:
            raise Unresolved(failure.message.rstrip(".")) from None
        except (LookupError, TypeError, ValueError):
            raise Unresolved(f"{self.path(file)} has nothing at {name}") from None
        return as_json_text(found)

    def _dotenv(self, path: Path) -> dict[str, str]:
        if not path.is_file():
            return {}
        self.private_files.add(path.resolve())
        try:
            lines = read_env(path)
        except Failure as failure:
            self.say(Remark("failed", failure.text))
            return {}
        if numbers := [str(line.number) for line in lines if not line.name and line.value is not None]:
            self.say(Remark("skipped", f"These lines of {path} set no variable: {', '.join(numbers)}."))
        return {line.name: line.value for line in lines if line.name and line.value}

    def _substituted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._substituted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._substituted(item) for item in value]
        return VARIABLE.sub(self._expanded, value) if isinstance(value, str) else value

    def _expanded(self, found: re.Match[str]) -> str:
        """A variable that is not set stays as it is written, and so does an escaped one."""
        return found[0] if found[1] else self._expansion.of(self.variable(found[2])) or found[0]

    def _included(self, value: Any, file: Path, chain: tuple[Path, ...]) -> Any:
        self._values += 1
        if self._values > documents.MOST_SETTINGS:
            raise documents.OverLimit(f"{documents.MOST_SETTINGS:,} values").of(f"With its includes, {self.file}")
        if isinstance(value, list):
            return [self._included(item, file, chain) for item in value]
        if not isinstance(value, dict):
            return value
        own = {key: self._included(item, file, chain) for key, item in value.items() if key != "$include"}
        parts = [self._include(str(name), file, chain) for name in listed(value.get("$include"))]
        whole: Any = {}
        for part in (*parts, *([own] if own else [])):
            whole = _joined(whole, part)
        return whole

    def _include(self, name: str, file: Path, chain: tuple[Path, ...]) -> Any:
        def refusal(reason: str) -> BadInput:
            return BadInput(f"An $include in {file} {reason}.", "Mend it, or put what it includes in its place.")

        self._includes += 1
        path = file.parent / name
        if not exists(path):
            raise refusal(f"names {name!r}, which is not there")
        path = path.resolve()
        if not any(path.is_relative_to(root) for root in (self.file.parent, self.file.resolve().parent)):
            raise refusal("leads out of the config's folder")
        if path in chain:
            raise refusal("goes round in a circle")
        if len(chain) > _DEEPEST_INCLUDE or self._includes > _MOST_INCLUDES:
            raise refusal(f"is over the limit of {_DEEPEST_INCLUDE} levels or {_MOST_INCLUDES} files")
        self.private_files.add(path)
        self._expansion.spend(path.stat().st_size)
        return self._included(read_json5(path), path, (*chain, path))


def _joined(base: Any, over: Any) -> Any:
    """Unlike overrides, includes add their lists together."""
    if isinstance(base, list) and isinstance(over, list):
        return base + over
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _joined(base.get(key), item) for key, item in over.items()}
    return over


def as_json_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict) else as_text(value)


def exists(path: Path) -> bool:
    """Also for a path that is too long, or that lies in somebody else's folder."""
    return os.path.exists(path)  # noqa: PTH110


def leaves(value: Any) -> Iterator[Any]:
    """Each plain value and each reference."""
    if isinstance(value, dict | list) and not is_reference(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
