"""NemoClaw's three files, in any shape."""

from functools import partial

from portside.legacy.importers.nemoclaw import IMPORTER
from tests.fuzz import installs, shapes
from tests.support.harness.nemoclaw import entry, flat, plan, planned, row, session

ACCOUNT = {"accountId": "a1", "baseUrl": "https://ilinkai.weixin.qq.com", "userId": "me"}
MIXED = row(policies=["wechat"], agent="hermes", endpointUrl="https://a.test/v1", provider="compatible-endpoint")
MIXED |= flat(["wechat", "pigeon"], ["pigeon"], {"WECHAT_BOT_TOKEN": "w"}, WECHAT_ALLOWED_IDS="me", PIGEON_LOFT="n")
MIXED |= planned(entry("telegram", allowedIds="1"), entry("teams", True, webhookPort="1"), TELEGRAM_BOT_TOKEN="t")
FILES = {
    "sandboxes.json": {"sandboxes": {"ada": MIXED, "held": {"pendingRouteReservation": True}}},
    "onboard-session.json": session("bo", "failed", wechatConfig=ACCOUNT, messagingPlan=plan(entry("wechat"))),
    "credentials.json": {"TELEGRAM_BOT_TOKEN": "t", "COMPATIBLE_API_KEY": "k", "BRAVE_API_KEY": "BSA-of-a-tool"},
}
SEEDS = shapes.seeds(FILES, FILES | {"onboard-session.json": session("ada", telegramConfig={"requireMention": True})})

mutate = shapes.mutator(SEEDS, "legacy/importers/nemoclaw")
feed = partial(installs.feed, IMPORTER, ".nemoclaw", FILES)
