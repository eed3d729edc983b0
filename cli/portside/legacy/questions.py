"""Asks the user at a terminal for the choices that an import cannot make by itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from portside.domain.sandbox import ToolKey
from portside.domain.tool_keys import clean_key
from portside.domain.wording import join_names
from portside.errors import UsageError
from portside.flows.configure.network import OPEN_WARNING
from portside.launch import logins
from portside.legacy.choices import ImportChoices, format_service, list_services, list_stand_ins
from portside.legacy.convert import PlannedImport
from portside.legacy.importers.base import UnboundKey
from portside.legacy.importers.tool_keys import place_key
from portside.legacy.summary import MAX_LISTED, describe_model
from portside.prompter import Prompter

_KEEP = "\0keep"


def ask_choices(prompter: Prompter, imports: Sequence[PlannedImport]) -> dict[str, ImportChoices]:
    """Return the choices by sandbox id. A question that several sandboxes share is asked once."""
    choices = {planned.sandbox.id: planned.choices for planned in imports}
    if had_web := [each for each in imports if each.candidate.had_web and not each.choices.network]:
        is_open = _ask_network(prompter, had_web)
        for key in (planned.sandbox.id for planned in had_web):
            choices[key] = replace(choices[key], network="open" if is_open else "strict")
    for key, services in _ask_services(prompter, imports).items():
        choices[key] = replace(choices[key], services=frozenset(services))
    for planned in imports:
        keys, primary = _ask_hosts(prompter, planned), _ask_primary(prompter, planned)
        choices[planned.sandbox.id] = replace(choices[planned.sandbox.id], keys=keys, primary=primary)
    return choices


def _name_sandboxes(imports: Sequence[PlannedImport]) -> str:
    return join_names([planned.sandbox.name for planned in imports], MAX_LISTED)


def _ask_network(prompter: Prompter, imports: Sequence[PlannedImport]) -> bool:
    prompter.say(f"Until now, {_name_sandboxes(imports)} could reach any site. {OPEN_WARNING}")
    labels = {
        "strict": "No (strict): only its models, chat apps and the hosts in its settings",
        "open": "Yes (open): any public site, but not my own network",
    }
    return prompter.choose(f"May {'they' if imports[1:] else 'it'} still browse the web?", labels, "strict") == "open"


def _ask_services(prompter: Prompter, imports: Sequence[PlannedImport]) -> Mapping[str, set[str]]:
    wanted_by: dict[str, list[PlannedImport]] = defaultdict(list)
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for planned in imports:
        for service, own in list_services(planned.candidate, planned.sandbox).items():
            wanted_by[service].append(planned)
            users[service] |= dict.fromkeys(own)
    if wanted_by:
        prompter.say(
            "The settings name these services on this machine or your own network. An agent may have written those "
            "settings, so open only what you know:"
        )
    for service, own_users in users.items():
        prompter.say(
            f"- {format_service(service)}" + (f", for {join_names(list(own_users), MAX_LISTED)}" if own_users else "")
        )
    opened = defaultdict(set)
    for service, group in wanted_by.items():
        if prompter.confirm(f"Open {format_service(service)} to {_name_sandboxes(group)}?", False):
            for planned in group:
                opened[planned.sandbox.id].add(service)
    return opened


def _ask_hosts(prompter: Prompter, planned: PlannedImport) -> tuple[ToolKey, ...]:
    if not (unbound := planned.candidate.unbound_keys):
        return ()
    prompter.say(
        f"Portside sends a key to its own host alone, and the settings of {planned.sandbox.name} show none for "
        f"{join_names([key.variable for key in unbound], MAX_LISTED)}. "
        "Give a host such as api.example.com, or press Enter to leave the key out."
    )
    return tuple(key for each in unbound if (key := _ask_host(prompter, each)))


def _ask_host(prompter: Prompter, key: UnboundKey) -> ToolKey | None:
    while host := prompter.text(f"Host for {key.variable}").strip():
        try:
            placed = place_key(key.variable, host if "://" in host else f"https://{host}")
            place = prompter.text("Its header, or ?NAME for a URL's parameter", placed.header).strip()
            header, query = ("", place) if place.startswith("?") else (place or placed.header, "")
            return clean_key(replace(placed, hash=key.hash, header=header, query=query))
        except UsageError as error:
            prompter.warn(error.summary, error.remedy)
    return None


def _ask_primary(prompter: Prompter, planned: PlannedImport) -> str:
    if not (stand_ins := list_stand_ins(planned.candidate)):
        return ""
    name, model = planned.sandbox.name, planned.candidate.model
    if model and (login := logins.find_service(model)):
        prompter.say(f"{name} used a {login.name} login, which is never copied.")
        keep = f"{describe_model(model)}: log in again at the first start"
    else:
        prompter.say(f"{name} has no main model that Portside can use.")
        keep = "Choose one at the first start"
    labels = {_KEEP: keep} | {each.reference: f"{describe_model(each)}, with its key" for each in stand_ins}
    answer = prompter.choose(f"Which model should {name} use?", labels, _KEEP)
    return "" if answer == _KEEP else answer
