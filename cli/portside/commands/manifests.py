"""`portside manifests`."""

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json


@click.command()
@options.name_argument
@options.json_option
def manifests(name: str) -> None:
    """Print a sandbox's Kubernetes manifests, with no secret."""
    import yaml

    from portside.flows.k8s_manifests import build_manifests

    here = get_services()
    documents = build_manifests(here, here.store.get(name))
    if get_option("json"):
        print_json({"apiVersion": "v1", "kind": "List", "items": documents})
    else:
        echo(yaml.safe_dump_all(documents, sort_keys=False, explicit_start=True).rstrip("\n"))


COMMANDS = (manifests,)
