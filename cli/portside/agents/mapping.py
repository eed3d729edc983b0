"""The base class of every agent's channel mappings."""

from typing import Any

from portside.parsing.values import ANYONE, split_ids
from portside.spec import ChannelInputs, WebhookTarget

# A channel's section of an agent's config.
Block = dict[str, Any]


class BaseMapping:
    # The id of the input that lists who is admitted.
    allowlist: str
    # Whether the agent needs the ids of that list in lower case.
    lowercase_ids = False
    # Patterns, relative to the home, of files that belong to one bot.
    paths: tuple[str, ...] = ()
    # Set if the provider posts its events to a webhook.
    webhook: WebhookTarget | None = None

    def get_allowlist(self, values: ChannelInputs) -> list[str]:
        return [entry.lower() if self.lowercase_ids else entry for entry in split_ids(values[self.allowlist])]

    def get_owner(self, values: ChannelInputs) -> str:
        return next((entry for entry in self.get_allowlist(values) if entry != ANYONE), "")
