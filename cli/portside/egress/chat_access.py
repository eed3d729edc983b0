"""Decides whether a bot may write in a chat."""

import re

from portside.egress.events import MAX_PINNED, EventLog
from portside.egress.hosts import Endpoint
from portside.egress.policy import ADDED_BY_STRANGER
from portside.egress.provider_queries import ProviderQuerier
from portside.egress.rules import ChatAccess
from portside.parsing.values import ANYONE

_MAX_MEMBER_CHECKS = 20


async def is_chat_allowed(
    access: ChatAccess, chat: str, events: EventLog, querier: ProviderQuerier, endpoint: Endpoint
) -> bool:
    if re.fullmatch(access.alias_pattern, chat):
        chat = await querier.fetch(access.alias_query, chat) or ""
    if re.fullmatch(access.person_pattern, chat):
        return chat in access.people or ANYONE in access.people
    if access.groups == "none" or not re.fullmatch(access.group_pattern, chat):
        return False
    if access.groups == "any" or ANYONE in access.people:
        return True
    learned = events.list_pinned(access.owner)
    if any(each.detail == chat and each.person in access.people and not each.status for each in learned):
        return True
    # Anybody can add an admitted person to a group. So being in one counts only for a bot that may have been there
    # before the proxy began to watch, and never once so many strangers have added it that one may be forgotten.
    foreign = [each.detail for each in learned if each.status == ADDED_BY_STRANGER]
    if not access.has_history or chat in foreign or len(foreign) >= MAX_PINNED:
        return False
    for person in access.people[:_MAX_MEMBER_CHECKS]:
        if await querier.confirm(access.member_query, chat, person):
            events.record("group", endpoint, access.owner, detail=chat, person=person)
            return True
    return False
