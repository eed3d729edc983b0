"""Checks documents against the schemas that ship with Portside."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

from portside.errors import UsageError
from portside.paths import get_data_dir
from portside.plan.types import SCHEMA_VERSION, Plan, find_inconsistency

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator


@cache
def _load_validator(name: str) -> "Draft202012Validator":
    from jsonschema import Draft202012Validator

    return Draft202012Validator(json.loads((get_data_dir("schemas") / f"{name}.json").read_bytes()))


def list_errors(name: str, document: Any) -> list[Any]:
    """Return jsonschema's errors. Their messages may quote a secret, so show only their paths and rules."""
    return list(_load_validator(name).iter_errors(document))


def find_error(name: str, document: Any) -> str | None:
    """Return where the document is invalid, or None. jsonschema's message may quote a secret."""
    error = next(_load_validator(name).iter_errors(document), None)
    if error is None:
        return None
    if error.validator == "required":
        return f"{error.json_path}: {error.message}"
    return f"{error.json_path} breaks the schema's `{error.validator}` rule"


def validate_plan(document: Any, origin: str) -> Plan:
    version = document.get("schemaVersion") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        summary = f"{origin} has schemaVersion {version}, which is newer than this Portside."
        raise UsageError(summary, "Upgrade Portside.")
    if problem := find_error("plan", document) or find_inconsistency(document):
        raise UsageError(f"{origin} is malformed: {problem}.", "`portside plan NAME --b64` prints a valid plan.")
    return Plan.from_json(document)
