"""`portside model` and `portside network`."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted, site
from portside.commands.output import echo, emit, table

MODES = {"open": "any public host that you have not denied", "strict": "allowed hosts only"}


@click.group()
def model() -> None:
    """Change the model."""


@model.command("set")
@options.name_argument
@options.model_options
@options.asking
def set_model(
    name: str, provider: str | None, model: str | None, model_url: str | None, context_window: str | None
) -> None:
    """Change the model, its provider or its key, once proved.

    A new key comes from a masked prompt, PORTSIDE_MODEL_KEY or the provider's usual variable.
    """
    from portside.flows import settings
    from portside.flows.model import ModelFlags

    changed = settings.set_model(flow_context(), name, ModelFlags(provider, model, model_url, context_window))
    conclude(name, "The model is changed." if changed else "Nothing to change.", changed=changed)


@click.group()
def network() -> None:
    """Choose which hosts the agent may reach."""


@network.command("mode")
@options.name_argument
@click.argument("mode", type=click.Choice(("open", "strict")))
@options.json_option
def set_mode(name: str, mode: str) -> None:
    """Allow any public host (open), or only those listed (strict).

    An open agent can send out whatever it can read. Private addresses and denied hosts stay closed. The change takes
    effect at once, with no restart.
    """
    from portside.flows import settings

    changed = settings.set_network(flow_context(), name, mode)
    said = f"The network is {mode}: {MODES[mode]}." if changed else f"It was {mode} already."
    conclude(name, said, changed=changed)


@network.command("list")
@options.name_argument
@options.json_option
def list_hosts(name: str) -> None:
    """Show the mode, the allowed hosts, and those lately refused."""
    import time

    from portside.flows import reports
    from portside.plan.hosts import NO_RULE

    here = site()
    sandbox = here.store.get(name)
    document = reports.network(here, sandbox)
    if noted("json"):
        emit(document)
        return
    rows = [
        (row["host"], f"allowed, for {'you' if row['for'] == 'user' else row['for']}") for row in document["allowed"]
    ]
    rows += [(host, "denied by you") for host in document["denied"]]
    for row in document["refused"][:20]:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["lastSeen"]))
        times = "once," if row["count"] == 1 else f"{row['count']} times, last"
        rows.append(
            (row["host"], f"refused {times} {when}" + ("" if row["reason"] == NO_RULE else f": {row['reason']}"))
        )
    echo(f"The network is {document['mode']}: {MODES[document['mode']]}.\n")
    table(("HOST", "STATE"), rows)
    if any(row["reason"] == NO_RULE for row in document["refused"]):
        echo(f"\nTo allow one: portside network allow {sandbox.name} HOST")
        if document["mode"] == "strict":
            echo(f"To let it browse: portside network mode {sandbox.name} open")


@network.command()
@options.name_argument
@click.argument("host")
@options.json_option
def allow(name: str, host: str) -> None:
    """Allow a public host, such as example.com or '*.example.com'.

    That opens ports 80 and 443. For another, give HOST:PORT.
    """
    from portside.flows import settings

    changed = settings.allow_host(flow_context(), name, host)
    conclude(name, "Allowed." if changed else "It was allowed already.", changed=changed)


@network.command()
@options.name_argument
@click.argument("host")
@options.json_option
def deny(name: str, host: str) -> None:
    """Close a host, even where a wildcard or the open mode allows it."""
    from portside.flows import settings

    changed = settings.deny_host(flow_context(), name, host)
    conclude(name, "Denied." if changed else "It was denied already.", changed=changed)


COMMANDS = (model, network)
