"""What every agent's mapping of a channel has."""

from collections.abc import Mapping

from portside.parsing.values import ANYONE, split_ids
from portside.spec import WebhookTarget


class BaseMapping:
    # The input that lists who is admitted.
    allowlist: str
    # Patterns, relative to the home, of files that belong to one bot.
    paths: tuple[str, ...] = ()
    # For a provider that posts its events.
    webhook: WebhookTarget | None = None

    def render_home_files(self, values: Mapping[str, str]) -> dict[str, str]:
        """For a channel that reads a file from the agent's home, and not from the config."""
        return {}

    def get_allowlist(self, values: Mapping[str, str]) -> list[str]:
        return split_ids(values[self.allowlist])

    def get_owner(self, values: Mapping[str, str]) -> str:
        return next((entry for entry in self.get_allowlist(values) if entry != ANYONE), "")
