"""A real secret and its placeholder. They are different types, so mypy refuses a secret in an agent's config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NewType

from portside.plan.types import hash_text
from portside.redact import register_secret

# What the agent holds in place of a secret. Only launch/placeholders.py makes one.
Placeholder = NewType("Placeholder", str)


@dataclass(frozen=True, repr=False)
class Secret:
    """A token or a key. It never prints its value, and registers it for redaction. An empty one is false."""

    _value: str = ""

    def __post_init__(self) -> None:
        register_secret(self._value)

    def __repr__(self) -> str:
        return "[secret]"

    def __bool__(self) -> bool:
        return bool(self._value)

    @property
    def hash(self) -> str:
        return hash_text(self._value) if self else ""

    def reveal(self) -> str:
        """Return the value, for a provider call, the proxy's policy, the secret's file or an encrypted backup."""
        return self._value


# Settings and secrets, by input id.
Values = Mapping[str, str | Secret]


def get_settings(values: Values) -> dict[str, str]:
    return {key: value for key, value in values.items() if isinstance(value, str)}


def get_secrets(values: Values) -> dict[str, Secret]:
    return {key: value for key, value in values.items() if isinstance(value, Secret)}
