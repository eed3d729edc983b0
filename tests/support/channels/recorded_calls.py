"""Every call that Portside makes to a provider, taped against the stand-ins and Synapse, to be replayed with a fault.

Every request goes through `Http`, so a replay sees all that the code would send, and needs no socket and no real time.
"""

import json
import re
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import urlsplit

from portside import channels, models
from portside.channels.base import Notice
from portside.domain.secret import Secret
from portside.errors import Unreachable
from portside.models.probe import ModelProbe
from portside.net.client import Reply
from portside.redact import register_secret
from tests.support.channels.screen import Screen
from tests.support.standins import dingtalk, feishu, qq, wecom
from tests.support.standins.discord import Discord
from tests.support.standins.googlechat import GoogleChat
from tests.support.standins.model import MODELS
from tests.support.standins.service import Page
from tests.support.standins.slack import Slack
from tests.support.standins.teams import Teams
from tests.support.standins.wechat import WeChat

NONCE = "0123456789abcdef"
SCANNED = ("wechat", "feishu", "qq", "wecom", "dingtalk")
TAPED = ("telegram", "slack", "discord", "whatsapp", "matrix", "teams", "googlechat", *SCANNED)
# WeCom sends over its socket, and a fault here is that of a request.
SENDING = tuple(each for each in TAPED if each != "wecom" and not channels.get_adapter(each).no_send_reason)
NAMES = (
    *(f"{channel}.prove" for channel in TAPED),
    *(f"{channel}.send" for channel in SENDING),
    *(f"{channel}.pair" for channel in SCANNED),
    *("telegram.repair", "discord.repair", "matrix.completed"),
    *("telegram.find_owner", "slack.find_owner", "matrix.find_owner", "feishu.find_owner"),
    *(f"{provider.id}.probe" for provider in models.PROVIDERS.values() if provider.featured and not provider.login),
)
FRAME = "FRAME"
MAX_REQUESTS = 300
# The timeouts of long polls, which a replay takes in full.
HELD = (35, 40)


@dataclass(frozen=True)
class Step:
    method: str
    url: str
    reply: Reply


@dataclass
class Call:
    run: Callable
    secrets: list
    # What the person does once the code shows.
    act: Callable = lambda: None
    steps: list = field(default_factory=list)
    result: object = None

    def tape(self, http):
        def request(method, url, **options):
            self.steps.append(Step(method, url, http.request(method, url, **options)))
            return self.steps[-1].reply

        @contextmanager
        def socket(url):
            def receive(deadline):
                frame = real.receive(deadline)
                self.steps.append(Step(FRAME, "", Reply(200, {}, json.dumps(frame).encode())))
                return frame

            with http.open_websocket(url) as real:
                yield SimpleNamespace(receive=receive, send=real.send)

        self.result = self.run(
            SimpleNamespace(request=request, open_websocket=socket, timeout=http.timeout), Screen(act=self.act)
        )


class Clock:
    time = staticmethod(time.time)

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        assert seconds >= 0
        self.now += seconds


class Replay:
    """Answers from the tape, but gives `outcome` at one step, or from that step on. A reply that was lost is kept."""

    timeout = 15

    def __init__(self, call, clock, index, outcome, *, lasting=False):
        self.steps, self.clock, self.index, self.outcome, self.lasting = call.steps, clock, index, outcome, lasting
        self.asked, self.used, self.struck = [], set(), False

    def request(self, method, url, timeout=None, headers=None, params=None, **body):
        assert url.isprintable()
        assert all(re.fullmatch(r"[ -~]*", value) for value in (headers or {}).values())
        assert all(value.encode() is not None for value in (params or {}).values())
        # Only the look-up of a homeserver, which carries nothing, may be led to another host.
        is_look_up = any("/.well-known/" in earlier for _, earlier in self.asked) and not (headers or params or body)
        assert is_look_up or urlsplit(url).netloc in {urlsplit(step.url).netloc for step in self.steps}
        json.dumps(body, ensure_ascii=False).encode()
        self.asked.append((method, url))
        assert len(self.asked) < MAX_REQUESTS, "it does not give up"
        self.clock.sleep(timeout if timeout in HELD else 1)
        same = [index for index, step in enumerate(self.steps) if (step.method, step.url) == (method, url)]
        if not same:
            return self._fail() if self.struck and self.lasting else Reply(404, {}, b"")
        return self._play(next((index for index in same if index not in self.used), same[-1]))

    @contextmanager
    def open_websocket(self, url):
        def receive(deadline):
            left = [index for index, step in enumerate(self.steps) if step.method == FRAME and index not in self.used]
            self.clock.sleep(0 if left else 60)
            return self._play(left[0]).json() if left else None

        assert urlsplit(url).hostname.endswith(".slack.com")
        yield SimpleNamespace(receive=receive, send=json.dumps)

    def _play(self, index):
        if (index == self.index and not self.struck) or (self.struck and self.lasting):
            self.struck = True
            if self.steps[index].method == FRAME:
                self.used.add(index)
            return self._fail()
        self.used.add(index)
        return self.steps[index].reply

    def _fail(self):
        if isinstance(self.outcome, Unreachable):
            raise Unreachable(self.outcome.message, self.outcome.remedy, in_doubt=self.outcome.in_doubt)
        return self.outcome


def taped_calls(world, synapse, http):
    """By name. `new_nonce` must give NONCE."""
    calls = {}
    for channel_id, (given, owner, act) in _accounts(world, synapse).items():
        manifest, channel = channels.get_manifest(channel_id), channels.get_adapter(channel_id)
        values = manifest.with_defaults(given)
        secrets = [register_secret(values[item.id]) for item in manifest.secrets]
        for verb, run in _verbs(channel, values, owner, channel.verify(http, values)).items():
            calls[f"{channel_id}.{verb}"] = Call(run, secrets, act)
    local = world.internet.serve_plain(world.model)
    for provider in (each for each in models.PROVIDERS.values() if each.featured and not each.login):
        url = {"ollama": "https://ollama.com", "compatible": f"{local}/v1"}.get(provider.id, provider.url)
        calls[f"{provider.id}.probe"] = Call(_probing(provider, url, world.model.key), [world.model.key])
    # The owner is found first, so that a notice finds their room.
    for name in sorted(NAMES, key=lambda name: not name.endswith("find_owner")):
        calls[name].tape(http)
    return calls


def _verbs(channel, values, owner, verified):
    return {
        "prove": lambda http, _: channel.verify(http, values),
        "completed": lambda http, _: channel.derive_settings(http, values),
        "pair": lambda http, screen: channel.pair(http, values, screen),
        "find_owner": lambda http, screen: channel.discover_owner(http, values, verified, screen),
        "repair": lambda http, _: channel.repair(http, values, None),
        "send": lambda http, _: channel.send(http, values, Notice(owner, "Run 1a2b failed.", "key")),
    }


def _probing(provider, url, key):
    def run(http, _):
        probe = ModelProbe(http, provider, url, Secret(key))
        probe.verify_key(MODELS[0], listed := probe.list_models())
        return listed

    return run


def _accounts(world, synapse):
    """For each channel: its inputs, its owner, and how they send the nonce."""
    mount, bot = world.internet.mount, world.bot
    app, discord, wechat = mount(Slack()).new_app(), mount(Discord()).new_bot(), mount(WeChat())
    teams, google = mount(Teams()), mount(GoogleChat())
    mount(Page("web.whatsapp.com", "<html></html>"))
    wechat.bot.say(wechat.bot.owner, "hello")
    wechat.script("wait", "scaned", "confirmed")
    account, ann = synapse.register("bot"), synapse.register("ann")
    room = ann.invite(account)

    def in_matrix():
        account.await_room(room)
        ann.say(room, NONCE)

    scanned = {"botToken": wechat.bot.token, "accountId": wechat.bot.account, "userId": wechat.bot.owner}
    slack = {"botToken": app.bot_token, "appToken": app.app_token}
    platform = mount(feishu.Feishu())
    # The real service asks for this pause between polls.
    platform.interval = 5
    lark, tencent = platform.app, mount(qq.QQ()).bot
    robot, ding = mount(wecom.WeCom()).bot, mount(dingtalk.DingTalk()).bot
    return {
        "feishu": ({"appId": lark.id, "appSecret": lark.secret}, lark.owner, None),
        "qq": ({"appId": tencent.id, "clientSecret": tencent.secret}, tencent.owner, None),
        "wecom": ({"botId": robot.id, "secret": robot.secret}, "", None),
        "dingtalk": ({"clientId": ding.client_id, "clientSecret": ding.secret}, dingtalk.OWNER, None),
        "telegram": ({"botToken": bot.token}, "42", lambda: bot.say(42, f"/start {NONCE}")),
        "slack": (slack, "U0OWNER", lambda: app.say("U0OWNER", NONCE[:8])),
        "discord": ({"botToken": discord.token}, "42", None),
        "wechat": (scanned, wechat.bot.owner, None),
        "whatsapp": ({}, "", None),
        "matrix": ({"homeserver": synapse.url, "accessToken": account.token}, ann.id, in_matrix),
        "teams": ({"appId": teams.app_id, "tenantId": teams.tenant, "clientSecret": teams.secret}, "", None),
        "googlechat": ({"serviceAccount": json.dumps(google.key_file()), "audience": google.audience}, "", None),
    }
