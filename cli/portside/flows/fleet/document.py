"""Loads a fleet file, checks it against its schema, and collects its problems by line. None quotes a value."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from portside import schema
from portside.domain.wording import pluralize
from portside.errors import Failure, UsageError
from portside.flows.fleet.hidden import looks_random
from portside.flows.fleet.spec import VERSION, Location
from portside.parsing import documents

_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "value", "map", "seq")}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+][0-9]{1,3})?)?")
_SPACING = re.compile(r"^(?:[^\x21-\x7e\n]|-(?=\s))+|(?<=:)[\u00a0\u2007\u202f]", re.MULTILINE)
_TRUE = ("true", "yes", "on")
_TYPE_NAMES = {"object": "`name: value` lines", "array": "a list", "boolean": "true or false", "string": "one value"}
_EXAMPLE = "`portside describe` prints a fleet file to start from."
# The flags that the single commands' messages name, as the file's keys.
_FLAG = re.compile(r"`[^`]*`|: portside .*|--(?!no-|yes|env-|accept-|qr-)([a-z]+(?:-[a-z]+)*)")
_KEY_OF_FLAG = {"model-url": "url", "key": "keys", "read-write": "readOnly: false", "force": "force: true"}


class Document:
    """A fleet file's values. `typed` has them as YAML types them, and `text` has each scalar as it was written.

    A value that the schema refuses is None in `text`, so that the rest of the file can still be checked.
    """

    def __init__(self, source: str, name: str) -> None:
        self._name = name
        self._lines: dict[Location, int] = {}
        self._problems: dict[Location, str] = {}
        self._faulty: set[Location] = set()
        # The absent keys that a misspelt one stands for. Their problems follow from that one, so none is listed.
        self._misspelt: set[Location] = set()
        self.typed, self.text = self._convert(_compose(source, name), ())
        if not isinstance(self.typed, dict):
            raise UsageError("That is not a fleet file.", _EXAMPLE, detail=f"{name} has no `sandboxes:` line.")
        if type(version := self.typed.get("version")) is int and version > VERSION:
            raise UsageError("The fleet file is for a newer Portside.", "Upgrade Portside.")
        self._check_schema()

    def report(self, location: Location, message: str) -> None:
        """Note a problem. Only the first at a location is kept, since any other follows from it."""
        self._problems.setdefault(location, message)
        self._faulty.update(location[:end] for end in range(len(location) + 1))

    def report_unknown(self, location: Location, known: Iterable[str]) -> None:
        by_fold = {key.lower(): key for key in known}
        close = difflib.get_close_matches(str(location[-1]).lower(), by_fold, 1)
        meant = by_fold[close[0]] if close else ""
        hint = f"Did you mean {meant}?" if meant else f"Use one of: {', '.join(by_fold.values())}."
        if (name := str(location[-1]).partition(":")[0]) != location[-1] and name in by_fold.values():
            meant, hint = name, f"Put a space after `{name}:`."
        self.report(location, f"There is no such setting. {hint}")
        if meant and (intended := (*location[:-1], meant)) not in self._lines:
            self._misspelt.add(intended)

    @contextmanager
    def checking(self, location: Location) -> Iterator[None]:
        """Note a failure of the block as a problem at the location, and go on after the block."""
        try:
            yield
        except Failure as failure:
            self.report(location, name_keys(failure.text).strip())

    def has_problem(self, location: Location) -> bool:
        return location in self._faulty

    def raise_problems(self) -> None:
        if not self._problems:
            return
        listed = self._problems.keys() - self._misspelt
        found = sorted((self._find_line(each), _format(each), self._problems[each]) for each in listed)
        lines = "".join(f"\n  line {line}, {where}: {text}" for line, where, text in found)
        count = pluralize(len(found), "problem")
        raise UsageError(f"{self._name} has {count}:{lines}", "Nothing was changed. Correct that, and apply it again.")

    def _find_line(self, location: Location) -> int:
        known = (self._lines.get(location[:end]) for end in range(len(location), 0, -1))
        return next(filter(None, known), 1)

    def _convert(self, node: yaml.Node, location: Location) -> tuple[Any, Any]:
        if node.tag not in _KNOWN_TAGS:
            self.report(location, "A fleet file takes no YAML tag. Put a value that starts with ! in quotes.")
            return None, None
        if isinstance(node, yaml.ScalarNode):
            return self._convert_scalar(node, location)
        is_list = isinstance(node, yaml.SequenceNode)
        items = {at: (each, each) for at, each in enumerate(node.value)} if is_list else self._merge(node, location)
        typed, text = {}, {}
        for key, (start, inner) in items.items():
            self._lines[(*location, key)] = start.start_mark.line + 1
            typed[key], text[key] = self._convert(inner, (*location, key))
        return (list(typed.values()), list(text.values())) if is_list else (typed, text)

    def _convert_scalar(self, node: yaml.ScalarNode, location: Location) -> tuple[Any, Any]:
        kind, written = node.tag.removeprefix(_TAG), node.value
        if kind == "null":
            return None, None
        if kind == "bool":
            if location[2:3] == ("overrides",) and written.lower() not in ("true", "false"):
                self.report(location, "That word may be a switch or text. Write true or false, or put it in quotes.")
            return written.lower() in _TRUE, written
        # YAML would also make numbers of 0123, +4915 and 12:30, which are ids, phone numbers and times here.
        if kind in ("int", "float") and _NUMBER.fullmatch(written):
            number = float(written) if "." in written else int(written)
            return number if number - number == 0 else written, written
        return written, written

    def _merge(self, node: yaml.Node, location: Location) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        """Return each key's node and its value's, with those that `<<` brings in."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == f"{_TAG}merge":
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                if not all(isinstance(each, yaml.MappingNode) for each in sources):
                    self.report(location, f"`<<` on line {line} takes the anchor of `name: value` lines.")
                    continue
                for source in sources:
                    merged = self._merge(source, location) | merged
            elif not isinstance(key, yaml.ScalarNode):
                self.report(location, f"The name on line {line} is not plain text. Put it in quotes.")
            else:
                if key.value in own:
                    first = own[key.value][0].start_mark.line + 1
                    self.report((*location, key.value), f"It is on line {first} too. Keep one of them.")
                own[key.value] = (key, value)
        return merged | own

    def _check_schema(self) -> None:
        refused = []
        for error in schema.list_errors("fleet", self.typed):
            location, rule = tuple(error.absolute_path), error.validator
            if rule == "additionalProperties":
                known = error.schema["properties"]
                for key in error.instance.keys() - known.keys():
                    if location or not key.startswith("x-"):
                        self.report_unknown((*location, key), known)
            elif rule == "required":
                for key in set(error.validator_value) - error.instance.keys():
                    self.report((*location, key), "It is missing.")
            else:
                self.report(location, f"It has to be {_describe_rule(rule, error.validator_value)}.")
                refused.append(location)
        for *parents, last in sorted(refused, key=len, reverse=True):
            holder = self.text
            for key in parents:
                holder = holder[key]
            holder[last] = None


def is_true(text: str | None) -> bool:
    return (text or "").lower() in _TRUE


def name_keys(text: str) -> str:
    """Replace the single commands' flags in a message with the file's keys."""
    return _FLAG.sub(_name_key, text)


def _compose(source: str, name: str) -> yaml.Node:
    if marker := re.search(r"(?m)^(<{7}|={7}|>{7})( |$)", source):
        line = source.count("\n", 0, marker.start()) + 1
        remedy = "Finish the merge: keep the lines that you want, and take out the markers."
        raise UsageError(f"Line {line} of the fleet file is a git conflict marker.", remedy, detail=f"It is {name}.")
    try:
        # A page or a chat that the file was copied from has no-break spaces where YAML needs plain ones.
        cleaned = _SPACING.sub(lambda spacing: documents.remove_invisible(spacing[0]), source)
        root: yaml.Node | None = documents.parse_yaml(cleaned, as_nodes=True)
    except documents.ParseSyntaxError as error:
        near = "\n".join(source.split("\n")[max(error.line - 2, 0) : error.line])
        remedy = "Check the indentation there, and quote a value that starts with a symbol or holds a colon."
        if "\t" in near:
            remedy = "Indent with spaces. YAML takes no tab there."
        elif re.search(r"(?m)[-:\[,] *\*([\s,.\]}]|$)", near):
            remedy = "Put quotes around a value that starts with an asterisk."
        elif "```" in near:
            remedy = "Take out the ``` lines around the YAML."
        elif re.search(r"(?m)^---", near):
            remedy = "Keep all sandboxes in one YAML document, with no `---` between them."
        raise error.to_usage_error(name).reword(remedy=remedy) from None
    except documents.ParseError as error:
        raise error.to_usage_error(name) from None
    if root is None:
        raise UsageError("The fleet file is empty.", _EXAMPLE, detail=f"It is {name}.")
    return root


def _describe_rule(rule: object, value: Any) -> str:
    if rule == "enum":
        return " or ".join(dict.fromkeys(str(each) for each in value if each is not None))
    if rule == "type":
        return _TYPE_NAMES[value if isinstance(value, str) else value[0]]
    return "a list with the program and each argument"


def _name_key(flag: re.Match[str]) -> str:
    if not flag[1]:
        return flag[0]
    key = _KEY_OF_FLAG.get(flag[1]) or re.sub(r"-(\w)", lambda letter: letter[1].upper(), flag[1])
    return f"`{key}`"


def _format(location: Location) -> str:
    """Return a location such as `ada.models[0].key`. A key is left out if it may be a pasted secret."""
    text = ""
    for key in location[1:] if location[:1] == ("sandboxes",) and location[1:] else location:
        if isinstance(key, int):
            text += f"[{key}]"
        else:
            is_safe = re.fullmatch(r"[\w*:.@!-]{1,64}", key) and not looks_random(key)
            text += f".{key if is_safe else '(this key)'}"
    return text.removeprefix(".") or "the file"
