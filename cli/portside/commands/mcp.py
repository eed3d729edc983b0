"""`portside mcp`."""

import shlex
from collections.abc import Iterable
from typing import Any

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, print_result
from portside.commands.ui.output import echo, print_json, print_table, print_text
from portside.domain.wording import pluralize

_MAX_SHOWN_TOOLS = 40


@click.group()
def mcp() -> None:
    """Give the agent the tools of MCP servers."""


class _AddCommand(click.Command):
    """Requires `--` before a server's command. Without it, a flag such as npx's -y would be taken for Portside's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = args[args.index("--") + 1 :] if "--" in args else []
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing and len(ctx.params["command"]) > len(after_dashes):
            raise click.UsageError("Put -- before the server's command, as in: mcp add NAME SERVER -- npx -y PACKAGE")
        return rest


@mcp.command(cls=_AddCommand)
@options.name_argument
@click.argument("server")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--url", metavar="URL", default="", help="A remote server's address. Its host is allowed.")
@click.option("--key", "keys", metavar="VARIABLE", multiple=True, help="A key that the server needs.")
@click.option("--header", metavar="HEADER", default="", help="The key's header.  [default: Authorization, as Bearer]")
@click.option("--query", metavar="PARAMETER", default="", help="The URL parameter that carries the key instead.")
@options.input_options
def add(name: str, server: str, command: tuple[str, ...], url: str, keys: tuple[str, ...], **key_place: str) -> None:
    """Add a server, or replace one, and list its tools.

    Give --url for a remote server, or -- COMMAND for one that runs inside the sandbox. If the agent cannot connect to
    it, nothing is changed. --no-verify skips that check.

    A key's value comes from a masked prompt, or from VARIABLE in your environment, and stays outside the sandbox. A
    local server gets a placeholder in VARIABLE, so first give that key a host with `portside secrets add`.
    """
    from portside.domain.mcp import McpServer
    from portside.domain.mcp_input import guess_transport
    from portside.flows.configure import mcp as servers

    context = build_context()
    wanted = McpServer(server, url, command, keys, key_place["header"], key_place["query"], guess_transport(url))
    added = servers.add(context, name, wanted)
    server, name = added.server.name, context.services.store.get(name).name
    done = f"{server} is added" if added.changed else f"{server} was there already"
    if added.tools is None:
        message = f"{done}, and not checked.\nWhile {name} runs, `portside doctor {name}` connects to it."
    else:
        message = f"{done}, with {_count_tools(len(added.tools))}."
    if added.server.url and keys:
        message += f"\nThe key goes only to {added.server.host}."
    print_result(name, message, changed=added.changed)
    if added.tools and not get_option("json"):
        _print_tools(map(vars, added.tools), f"portside mcp list {name} --check --json")


@mcp.command("list")
@options.name_argument
@click.option("--check", is_flag=True, help="Connect to each server and list its tools. Exit 1 if one fails.")
@options.json_option
def list_servers(name: str, check: bool) -> int:
    """List the servers and their keys."""
    from portside.flows.configure import mcp as servers

    context = build_context()
    document = servers.build_report(context, context.services.store.get(name), check=check)
    name, rows = document["sandbox"], document["servers"]
    if get_option("json"):
        print_json(document)
    elif not rows:
        print_text(f"{name} has no MCP servers. To add one: portside mcp add {name} SERVER --url URL")
    else:
        cells = [(row["name"], ",".join(row["keys"]) or "-", row["url"] or shlex.join(row["command"])) for row in rows]
        print_table(("SERVER", "KEYS", "URL OR COMMAND"), cells)
        for row in rows if check else ():
            if row["error"]:
                print_text(f"\n{row['error']['message']}\n{row['error']['remedy']}")
            else:
                print_text(f"\n{row['name']} has {_count_tools(len(row['tools']))}.")
                _print_tools(row["tools"], f"portside mcp list {name} --check --json")
    return int(any(row["error"] for row in rows))


@mcp.command()
@options.name_argument
@click.argument("server")
@options.json_option
def remove(name: str, server: str) -> None:
    """Remove a server, with the host and key that only it needed."""
    from portside.flows.configure import mcp as servers

    removed, deleted = servers.remove(build_context(), name, server)
    if removed is None:
        others = ", ".join(each.name for each in options.load_sandbox(name)[1].record.mcp_servers) or "none"
        print_result(name, f"There is no such server, so nothing is changed. It has: {others}.", changed=False)
        return
    sentences = [f"{removed.name} is removed."]
    for variable in removed.keys:
        if variable in deleted:
            sentences.append(f"{variable} is deleted, and works elsewhere until you revoke it.")
        else:
            sentences.append(f"{variable} stays for other tools: see `portside secrets list {name}`.")
    print_result(name, " ".join(sentences))


def _count_tools(count: int) -> str:
    return pluralize(count, "tool") if count else "no tools"


def _print_tools(tools: Iterable[dict[str, Any]], command_for_all: str) -> None:
    """Print one line of at most 79 characters for each tool."""
    rows = [(tool["name"][:40], tool["description"]) for tool in tools]
    width = max((len(name) for name, _ in rows), default=0)
    for name, description in rows[:_MAX_SHOWN_TOOLS]:
        line = f"  {name:{width}}  {description}".rstrip()
        echo(line if len(line) < 80 else f"{line[:76]}...")
    if len(rows) > _MAX_SHOWN_TOOLS:
        echo(f"  and {len(rows) - _MAX_SHOWN_TOOLS} more: {command_for_all}")
