"""Decides whether a bot may write in a chat."""

import re

from portside.egress.hosts import Endpoint
from portside.egress.journal import MOST_LEARNED, Journal
from portside.egress.policy import ADDED_BY_STRANGER
from portside.egress.questions import Asker
from portside.egress.rules import Audience
from portside.plan.values import ANYONE

_MOST_PEOPLE_ASKED = 20


async def admits(audience: Audience, chat: str, journal: Journal, asker: Asker, endpoint: Endpoint) -> bool:
    if re.fullmatch(audience.alias, chat):
        chat = await asker.ask(audience.lookup, chat) or ""
    if re.fullmatch(audience.person, chat):
        return chat in audience.people or ANYONE in audience.people
    if audience.groups == "none" or not re.fullmatch(audience.group, chat):
        return False
    if audience.groups == "any" or ANYONE in audience.people:
        return True
    learned = journal.learned(audience.owner)
    if any(each.detail == chat and each.person in audience.people and not each.status for each in learned):
        return True
    # Anybody can add an admitted person to a group. So being in one counts only for a bot that may have been there
    # before the proxy began to watch, and never once so many strangers have added it that one may be forgotten.
    foreign = [each.detail for each in learned if each.status == ADDED_BY_STRANGER]
    if not audience.inherited or chat in foreign or len(foreign) >= MOST_LEARNED:
        return False
    for person in audience.people[:_MOST_PEOPLE_ASKED]:
        if await asker.confirms(audience.member, chat, person):
            journal.note("group", endpoint, audience.owner, detail=chat, person=person)
            return True
    return False
