"""Builds the overrides for the imported accounts, and points bindings and heartbeats at their new names."""

from collections.abc import Callable, Iterator
from typing import Any

from portside.agents.mapping import Block
from portside.agents.nested import deep_merge
from portside.agents.openclaw.channels import get_mappings
from portside.legacy.importers.openclaw.accounts import (
    REFERENCE,
    WECHAT,
    Accounts,
    ChannelAccount,
    find_account,
    rename_target,
)
from portside.legacy.importers.values import omit, to_list, to_text
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE

# OpenClaw's own chat page needs no account.
_WEB_CHAT = "webchat"
# The plan holds what these settings of Feishu, QQ and WeCom say, or they are for a connection that a sandbox lacks.
_PLANNED_KEYS = (
    *("appSecret", "clientSecret", "clientSecretFile", "secret", "botId", "domain", "groupSenderAllowFrom"),
    *("connectionMode", "encryptKey", "verificationToken", "encodingAESKey", "receiveId", "websocketUrl", "agent"),
    "defaultRequireMention",
)


def add_accounts(document: Block, accounts: Accounts, clean: Callable[[Block], Block]) -> None:
    """Add the channels' settings. `clean` returns the part of a config that may go into the overrides."""
    for key, siblings in accounts.items():
        if key == WECHAT:
            continue
        blocks = {account.new_name: _build_block(account, clean) for account in siblings}
        if block := _join_blocks(blocks):
            document.setdefault("channels", {})[key] = block
    agents = get_dict(document, "agents")
    for agent in (get_dict(agents, "defaults"), *get_dict(agents, "entries").values()):
        rename_target(get_dict(agent, "heartbeat"), "target", accounts)


def _build_block(account: ChannelAccount, clean: Callable[[Block], Block]) -> Block:
    own = omit(account.block, *_PLANNED_KEYS)
    settings = {name: value for name, value in own.items() if not REFERENCE.fullmatch(to_text(value))}
    block = deep_merge(get_dict(clean({"channels": {account.key: settings}}), "channels", account.key), account.limits)
    # An empty entry only keeps a listed group from taking the settings of `*`.
    groups_key = get_mappings()[account.id].groups_key
    is_needless = not any(get_dict(block, groups_key).values())
    return {name: value for name, value in block.items() if value != {} and not (name == groups_key and is_needless)}


def _join_blocks(blocks: dict[str, Block]) -> Block:
    """Write a setting once if all accounts have it, since some are valid only at the channel's top level."""
    first, *others = blocks.values()
    shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}
    own = {name: rest for name, block in blocks.items() if (rest := omit(block, *shared))}
    return shared | ({"accounts": own} if own else {})


def convert_bindings(document: Block, accounts: Accounts) -> Iterator[Any]:
    """Yield the bindings that can match a message. One that names no account is for the account `default` alone."""
    for binding in to_list(document.get("bindings")):
        match = get_dict(binding, "match")
        key, name = to_text(match.get("channel")).lower(), to_text(match.get("accountId"))
        if key == _WEB_CHAT or (name == ANYONE and key in accounts):
            yield binding
        elif account := find_account(accounts, key, name):
            yield binding | {"match": match | {"accountId": account.new_name}}
