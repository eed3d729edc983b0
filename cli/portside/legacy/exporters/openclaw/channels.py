"""Gives OpenClaw's own settings the rules that runs_plugin/groups.mjs and the channels' patches enforce."""

import re
from dataclasses import replace
from functools import reduce

from portside.agents.mapping import Block
from portside.agents.openclaw import accounts
from portside.agents.openclaw.accounts import Account
from portside.agents.openclaw.channels import get_mappings
from portside.legacy.exporters.base import BareConfig
from portside.legacy.importers.openclaw.accounts import PLUGIN_IDS, WECHAT
from portside.legacy.people import intersect_people
from portside.parsing.json_fields import get_dict, get_list
from portside.parsing.values import ANYONE
from portside.plan.groups import OTHER_GROUPS
from portside.plan.types import split_account
from portside.spec import PROXY_URL, AgentInputs

# The label by which a sandbox restarts a channel that has a new token.
_RESTART_LABEL = re.compile(r"portside-[0-9a-f]*")


def split_off_wechat(inputs: AgentInputs) -> tuple[AgentInputs, list[str]]:
    """Return the inputs without WeChat's accounts, and their ids. Only the patched plugin reads them from a config."""
    wechat = [key for key in inputs.channels if get_mappings()[key].key == WECHAT]
    return replace(inputs, channels={key: each for key, each in inputs.channels.items() if key not in wechat}), wechat


def explain_wechat(bare: BareConfig) -> None:
    bare.notes.append("WeChat is off until a new scan, and then answers only the person who scanned.")
    bare.setup.append(f"channels login --channel {WECHAT}")


def translate(bare: BareConfig, inputs: AgentInputs) -> None:
    for key, siblings in accounts.group_by_channel(inputs.channels).items():
        channel = bare.document["channels"][key]
        for block in (channel, *get_dict(channel, "accounts").values()):
            _remove_sandbox_settings(block)
        for account in siblings:
            bare.note_webhook(account.id, account.mapping.get_webhook(split_account(account.id)[1]))
            block = channel["accounts"][account.name] if accounts.has_further(siblings) else channel
            if account.values.groups and not account.mapping.members_key:
                _keep_common_members(bare, account, block)
            if translate_groups := _PATCHED_GROUPS.get(key):
                translate_groups(bare, account, block)
        if key in PLUGIN_IDS:
            _rename_plugin(bare.document["plugins"], key, PLUGIN_IDS[key])
        if any(map(_has_guests, siblings)):
            _withhold_commands(bare, key, siblings)


def _remove_sandbox_settings(block: Block) -> None:
    if block.get("proxy") == PROXY_URL:
        del block["proxy"]
    for key in ("name", "deviceName"):
        if _RESTART_LABEL.fullmatch(str(block.get(key))):
            del block[key]


def _list_members(account: Account) -> list[list[str]]:
    return [account.mapping.list_members(account.values, rule) for rule in account.values.groups]


def _rename_plugin(plugins: Block, old: str, new: str) -> None:
    plugins["entries"] = {new if name == old else name: entry for name, entry in plugins["entries"].items()}
    if allowed := get_list(plugins, "allow"):
        plugins["allow"] = [new if name == old else name for name in allowed]


def _list_answered(account: Account, block: Block) -> dict[str, list[str]]:
    """Return who is answered in each group of the block, once the overrides have applied."""
    entries, key = get_dict(block, "groups"), account.mapping.members_key
    return {group: [] if each.get("enabled") is False else get_list(each, key) for group, each in entries.items()}


def _translate_qq_groups(bare: BareConfig, account: Account, block: Block) -> None:
    """The published plugin answers one list of senders in every group, and refuses a group's own list."""
    answered = _list_answered(account, block)
    for entry in get_dict(block, "groups").values():
        entry.pop(account.mapping.members_key, None)
        entry.pop("enabled", None)
    common = reduce(intersect_people, answered.values(), answered.get(OTHER_GROUPS, []))
    block |= {"groupAllowFrom": common} | ({} if common else {"groupPolicy": "disabled"})
    if any(set(people) != set(common) for people in answered.values()):
        who = ", ".join(common) or "nobody"
        bare.notes.append(f"{account.id} cannot tell one group from another, so every group answers {who}.")


def _translate_wecom_groups(bare: BareConfig, account: Account, block: Block) -> None:
    """The published plugin lists groups in `groupAllowFrom`, and an entry cannot close one."""
    answered = _list_answered(account, block)
    if not all(answered.values()) and answered.pop(OTHER_GROUPS, []):
        bare.notes.append(f"Unlisted groups on {account.id} are closed, since the plugin cannot leave one group out.")
    block["groupAllowFrom"] = [group for group, people in answered.items() if people]


_PATCHED_GROUPS = {"qqbot": _translate_qq_groups, "wecom": _translate_wecom_groups}


def _has_guests(account: Account) -> bool:
    return any(not account.admits(person) for members in _list_members(account) for person in members)


def _keep_common_members(bare: BareConfig, account: Account, block: Block) -> None:
    """Admit only the members of every group, on a channel whose plugin has one list of senders for all groups."""
    lists = list(filter(None, _list_members(account)))
    common = reduce(intersect_people, lists, [ANYONE])
    if all(set(members) == set(common) for members in lists):
        return
    block |= {"groupAllowFrom": common} if common else {"groupPolicy": "disabled"}
    lost = ", ".join(dict.fromkeys(person for members in lists for person in members if person not in common))
    bare.notes.append(f"{account.id} has one list of members for all groups, so no group answers these: {lost}.")


def _withhold_commands(bare: BareConfig, key: str, siblings: list[Account]) -> None:
    """Keep commands from a group's members. OpenClaw would let anybody who is answered reset the conversation."""
    commands = bare.document["commands"]
    if key in (senders := get_dict(commands, "allowFrom")):
        return

    def is_kept_to_own_accounts(owner: str) -> bool:
        return all(each.admits(owner) or each.mapping.shut_out(each.block, [owner]) for each in siblings)

    # Whoever is on this list gets every command on every account, so it holds nobody but the owners.
    owners = list(filter(is_kept_to_own_accounts, accounts.list_owners(siblings)))
    commands["allowFrom"] = senders | {key: owners}
    if any(person not in owners for each in siblings for person in each.mapping.get_allowlist(each.values)):
        bare.notes.append(f"On {key}, /new and /reset now work only for those in commands.allowFrom.")
