"""`portside model`."""

import click

from portside.commands import options
from portside.commands.options import build_context, print_result


@click.group()
def model() -> None:
    """Change the model that the agent uses."""


@model.command("set")
@options.name_argument
@options.model_options
@options.input_options
def set_model(
    name: str, provider: str | None, model: str | None, model_url: str | None, context_window: str | None
) -> None:
    """Change the model, its provider or its key.

    The change is checked with the provider first. A new key comes from a masked prompt, PORTSIDE_MODEL_KEY or the
    provider's usual variable.
    """
    from portside.flows.configure.model import set_model
    from portside.flows.credentials.model import ModelFlags

    changed = set_model(build_context(), name, ModelFlags(provider, model, model_url, context_window))
    print_result(name, "The model is changed." if changed else "Nothing to change.", changed=changed)
