"""`portside notify`."""

import click

from portside.commands import options
from portside.commands.completion import complete_channel
from portside.commands.options import build_context, get_option, load_sandbox, print_result
from portside.commands.ui.output import print_json, print_table, print_text


@click.group()
def notify() -> None:
    """Choose where alerts and notices of background runs go."""


@notify.command("set")
@options.name_argument
@click.argument("channel_ids", metavar="CHANNEL...", nargs=-1, required=True, shell_complete=complete_channel)
@options.json_option
def set_channels(name: str, channel_ids: tuple[str, ...]) -> None:
    """Choose the channels on which the owner is notified.

    This replaces the previous choice. A notice is sent when a background run ends. An alert is sent for an agent that
    is down or hung, a rejected token, a failing model or a full disk. Until you choose, alerts go to every channel
    that can send.
    """
    from portside import channels
    from portside.flows.notifications import subscriptions

    chosen, changed = subscriptions.set_channels(build_context(), name, channel_ids)
    *others, last = (channels.get_manifest(channel).name for channel in chosen)
    names = f"{', '.join(others)} and {last}" if others else last
    print_result(name, f"Notices {'now' if changed else 'already'} go to {names}.", changed=changed)


@notify.command("list")
@options.name_argument
@options.json_option
def list_channels(name: str) -> None:
    """List the channels that send notices, or that could."""
    from portside.flows.notifications import subscriptions

    document = subscriptions.build_report(*load_sandbox(name))
    if get_option("json"):
        print_json(document)
        return
    name, rows = document["sandbox"], document["channels"]
    if rows:
        cells = [(row["id"], "yes" if row["chosen"] else "no", row["state"], row["owner"] or "-") for row in rows]
        print_table(("CHANNEL", "SELECTED", "STATE", "RECIPIENT"), cells)
    notes = [f"{row['reason']} {row['remedy']}" for row in rows if row["chosen"] and row["reason"]]
    notes += [row["reason"] for row in rows if row["reason"] and not row["chosen"]]
    if document["choice"] != "set":
        ready = " ".join(row["id"] for row in rows if row["state"] == "ready")
        if document["choice"] == "cleared":
            notes.append("Notices are off: you cleared the choice.")
            purpose = "To turn them on"
        else:
            notes.append("No choice has been made, so alerts go to every channel that is ready.")
            purpose = "To hear of background runs too"
        notes.append(f"{purpose}: portside notify set {name} {ready}" if ready else "No channel could send one.")
    if notes:
        print_text("\n" * bool(rows) + "\n".join(notes))


@notify.command()
@options.name_argument
@options.json_option
def clear(name: str) -> None:
    """Send no alerts or notices, and stop suggesting them."""
    from portside.flows.notifications import subscriptions

    _, changed = subscriptions.set_channels(build_context(), name, ())
    print_result(name, "Notices are off." if changed else "Notices were off already.", changed=changed)
