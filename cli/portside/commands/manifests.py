"""`portside manifests`."""

import click

from portside.commands import options
from portside.commands.options import get_option, load_sandbox
from portside.commands.ui.output import echo, print_json


@click.command()
@options.name_argument
@options.json_option
def manifests(name: str) -> None:
    """Print a sandbox's Kubernetes manifests, without secrets."""
    import yaml

    from portside.flows.k8s_manifests import build_manifests

    documents = build_manifests(*load_sandbox(name))
    if get_option("json"):
        print_json({"apiVersion": "v1", "kind": "List", "items": documents})
    else:
        echo(yaml.safe_dump_all(documents, sort_keys=False, explicit_start=True).rstrip("\n"))
