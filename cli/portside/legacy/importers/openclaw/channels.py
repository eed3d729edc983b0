"""Converts the channels in OpenClaw's config to a plan's accounts, and decides which of them are active."""

import re
from dataclasses import dataclass, field, replace

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import FIRST_ACCOUNT, get_mappings
from portside.errors import UsageError
from portside.legacy.importers.base import NAME_SLOT, ImportNote
from portside.legacy.importers.openclaw.accounts import (
    LOGIN_KEYS,
    PLUGIN_IDS,
    TOKEN_VARIABLES,
    WECHAT,
    ChannelAccount,
    assign_ids,
    list_accounts,
    list_matrix_names,
    normalize_name,
)
from portside.legacy.importers.openclaw.channel_inputs import READERS, find_linked_number, read_inputs
from portside.legacy.importers.openclaw.config import OpenClawConfig
from portside.legacy.importers.openclaw.deliveries import report_closed_chats
from portside.legacy.importers.openclaw.group_rules import InputValues, convert_groups
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.unsandboxed import build_channel, build_unknown_channel
from portside.legacy.importers.values import omit, to_list, to_text
from portside.parsing.json_fields import get_dict
from portside.plan.manifest import WEBHOOK_PORT
from portside.plan.types import PlannedChannel

_NOT_CHANNELS = ("defaults", "modelByChannel")


@dataclass
class ImportedChannels:
    planned: list[PlannedChannel] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    # By OpenClaw's name for the channel.
    accounts: dict[str, list[ChannelAccount]] = field(default_factory=dict)


@dataclass(repr=False)
class _Bot:
    account: ChannelAccount
    values: InputValues
    # Its tokens, or the number that it is paired with. One that the import could not read is empty.
    login: tuple[str, ...]

    @property
    def has_login(self) -> bool:
        """Whether the install has a login for it, or at least says where one is."""
        account = self.account
        in_variable = account.name == FIRST_ACCOUNT and TOKEN_VARIABLES.get(account.key) in account.config.own_variables
        in_variable = in_variable or (account.key == "matrix" and account.name in list_matrix_names(account.config))
        return any(self.login) or in_variable or any(account.block.get(key) for key in LOGIN_KEYS if key != "authDir")


def read_channels(config: OpenClawConfig, state_db: OpenClawState, known_secrets: set[str]) -> ImportedChannels:
    found, ours = ImportedChannels(), {mapping.key: channel_id for channel_id, mapping in get_mappings().items()}
    bots: list[_Bot] = []
    for key, block in _find_blocks(config, state_db).items():
        if key in ours and key in READERS:
            bots += _read_bots(list_accounts(config, state_db, ours[key], key, block), block)
        else:
            found.planned += _read_unknown(config, key, block, known_secrets)
    others_run = any(all(bot.login) and not bot.account.is_off for bot in bots)
    for bot in bots:
        account = bot.account
        try:
            groups = convert_groups(account, bot.values)
            # A token may have been pasted into a list of senders.
            lists = {name: value for name, value in bot.values.items() if isinstance(value, list)}
            kept = {name: [each for each in ids if to_text(each) not in known_secrets] for name, ids in lists.items()}
            channel, secrets = build_channel(account.id, bot.values | kept)
        except UsageError as failure:
            config.fail(failure.text, account.id)
            continue
        found.planned.append(replace(channel, groups=groups, disabled=_decide_stopped(bot, others_run=others_run)))
        found.secrets += secrets
        found.accounts.setdefault(account.key, []).append(account)
        # An account that did not run loses nothing.
        did_run = bot.has_login and not account.is_off
        for note in account.report.notes:
            config.notes[ImportNote(note.kind if did_run else "warning", note.text, account.id)] = None
    report_closed_chats(found.accounts, found.planned)
    found.planned.sort(key=lambda channel: channel.id)
    return found


def _find_blocks(config: OpenClawConfig, state_db: OpenClawState) -> dict[str, Block]:
    """Return each channel's block. One whose plugin is switched off says `enabled: false`."""
    document = config.document
    implied: Block = {key: {} for key, name in TOKEN_VARIABLES.items() if name in config.own_variables}
    implied |= {"matrix": {}} if list_matrix_names(config) else {}
    # Early OpenClaw releases kept channels at the top level.
    implied |= {mapping.key: document[mapping.key] for mapping in get_mappings().values() if mapping.key in document}
    blocks = {key: get_dict(block) for key, block in (implied | get_dict(document, "channels")).items()}
    if logins := to_list(state_db.read_file(config.state_dir / WECHAT / "accounts.json")):
        block = blocks.setdefault(WECHAT, {})
        blocks[WECHAT] = block | {
            "accounts": {name: get_dict(block, "accounts", name) for name in map(to_text, logins)}
        }
    if "whatsapp" not in blocks and any(config.state_dir.glob("credentials/whatsapp/*/creds.json")):
        config.warn("The install has pairing keys, but the config no longer names the channel.", "whatsapp")
    plugins = get_dict(document, "plugins")

    def is_off(key: str) -> bool:
        plugin = PLUGIN_IDS.get(key, key)
        switches = (plugins.get("enabled"), get_dict(plugins, "entries", plugin).get("enabled"))
        return any(each is False for each in switches) or plugin in to_list(plugins.get("deny"))

    return {key: blocks[key] | ({"enabled": False} if is_off(key) else {}) for key in omit(blocks, *_NOT_CHANNELS)}


def _read_bots(accounts: list[ChannelAccount], block: Block) -> list[_Bot]:
    """Return the accounts that stand for a bot of their own, each with its id."""
    config, channel_id = accounts[0].config, accounts[0].id
    bots: list[_Bot] = []
    for account in accounts:
        try:
            values = read_inputs(account)
        except UsageError as failure:
            config.fail(failure.text if len(accounts) == 1 else f"Account {account.name}: {failure.text}", channel_id)
            continue
        login = tuple(to_text(values.get(item.id)) for item in account.manifest.secrets)
        login = login or (find_linked_number(account),)
        if twin := next((each.account for each in bots if login[0] and each.login[0] == login[0]), None):
            # Earlier OpenClaw releases may have run the bot with this account's settings.
            report = config.warn if account.is_off or account.block == twin.block else config.skip
            report(f"The account {account.name} is left out with its settings: its bot is {twin.name}'s.", channel_id)
        else:
            bots.append(_Bot(account, values, login))
    # OpenClaw's own repairs leave a block named `default`, with no token, beside the accounts that have one.
    bots = [bot for bot in bots if bot.has_login or bot.account.name != FIRST_ACCOUNT] or bots
    if bots:
        assign_ids([bot.account for bot in bots])
        _assign_ports(bots)
        _report_default(bots, normalize_name(block.get("defaultAccount")))
    return bots


def _assign_ports(bots: list[_Bot]) -> None:
    """Give each further account of a channel with a webhook the next port, since two cannot share one."""
    manifest = bots[0].account.manifest
    for offset, bot in enumerate(bots[1:] if manifest.webhook_path else [], 1):
        bot.values[WEBHOOK_PORT] = port = int(manifest.with_defaults({})[WEBHOOK_PORT]) + offset
        bot.account.report.warn(f"Its port is {port}.")


def _report_default(bots: list[_Bot], wanted: str) -> None:
    first = min((bot.account for bot in bots), key=lambda account: (account.is_off, account.id))
    if wanted != first.name and any(bot.account.name == wanted and not bot.account.is_off for bot in bots):
        first.report.skip(f"A message for which the agent names no account now goes out here, and not from {wanted}.")


def _decide_stopped(bot: _Bot, *, others_run: bool) -> bool:
    """Return True if the account comes stopped. `start` asks for a missing token only if no other bot would wait."""
    account = bot.account
    if account.is_off or all(bot.login):
        return account.is_off
    what = "token" if account.manifest.auth_mode == "token-paste" else "pairing"
    command = f"portside channels start {NAME_SLOT} {account.id}"
    if not bot.has_login:
        account.report.warn(f"The install has no {what} for it, so it is stopped. To use it: `{command}`.")
    elif others_run:
        account.report.skip(f"It is stopped, so that the other bots start without its {what}. `{command}` asks for it.")
    return others_run or not bot.has_login


def _read_unknown(config: OpenClawConfig, key: str, block: Block, known_secrets: set[str]) -> list[PlannedChannel]:
    name = re.sub(r"[^a-z0-9_.-]+", "-", key.lower()).strip("-_.")[:64]
    report = config.warn if block.get("enabled") is False else config.skip
    if not name or name in get_mappings():
        report(f"The channel {key!r} comes from a plugin that Portside lacks.")
        return []
    # A URL may itself be a credential, as a webhook's is.
    texts = {setting: to_text(value) for setting, value in block.items()}
    unsafe = [each for each, text in texts.items() if any(part in text for part in ("://", "${", *known_secrets))]
    plain = {setting: value for setting, value in omit(block, "enabled", *unsafe).items() if len(setting) <= 128}
    report("Portside lacks this channel, so nobody is answered there. It is kept, stopped and without secrets.", name)
    return [build_unknown_channel(name, plain, disabled=True)]
