"""The replies to a QR enrolment: they give values that the manifest accepts, or a Failure that quotes no secret."""

import base64
import dataclasses
import re
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest import mock

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from portside import channels
from portside.channels.dingtalk import registration as dingtalk
from portside.channels.feishu import registration as feishu
from portside.channels.qq import binding as qq
from portside.channels.wecom import login as wecom
from portside.errors import Failure
from tests.fuzz import shapes
from tests.fuzz.providers import OutOfReplies, ScriptedHttp, check_failure

SECRET, KEY, LINK = "S3cret" * 5 + "ab", bytes(32), "https://a.test/scan"
SEALED = base64.b64encode(bytes(12) + AESGCM(KEY).encrypt(bytes(12), SECRET.encode(), None)).decode()
CODE = {"device_code": "d", "verification_uri_complete": LINK, "interval": 1, "expires_in": 60, "expire_in": 60}
SCRIPTS = {
    "dingtalk": [
        {"errcode": 0, "nonce": "n"},
        {"errcode": 0, **CODE},
        {"errcode": 0, "status": "WAITING", "fail_reason": "none"},
        {"errcode": 0, "status": "SUCCESS", "client_id": "dingabcdefgh12345678", "client_secret": SECRET * 2},
    ],
    "feishu": [
        {"supported_auth_methods": ["client_secret"]},
        CODE,
        [400, {"error": "slow_down", "user_info": {"tenant_brand": "lark"}}],
        {"client_id": "cli_" + "a1" * 8, "client_secret": SECRET, "user_info": {"open_id": "ou_" + "a1" * 16}},
    ],
    "qq": [
        {"retcode": 0, "data": {"task_id": "t"}},
        {"retcode": 0, "data": {"status": 2, "bot_appid": 102000001, "bot_encrypt_secret": SEALED, "user_openid": "A"}},
    ],
    "wecom": [
        {"data": {"scode": "s", "auth_url": LINK}},
        {"data": {"status": "success", "bot_info": {"botid": "aib" + "a1" * 16, "secret": SECRET + "a" * 11}}},
    ],
}
SEEDS = shapes.seeds(*({name: script} for name, script in SCRIPTS.items()))
mutate = shapes.mutator(SEEDS, "channels")


def _register_feishu(http, prompter):
    app_id, secret, *_ = dataclasses.astuple(feishu.register_app(http, "feishu", prompter))
    return {"appId": app_id, "appSecret": secret}


def _show(link):
    assert link.startswith("https://") and link.isprintable()


def _sleep(seconds):
    assert 0 <= seconds <= 90


FLOWS = {"dingtalk": dingtalk.register, "feishu": _register_feishu, "qq": qq.bind, "wecom": wecom.make_bot}
PROMPTER = SimpleNamespace(showing_code=lambda _: nullcontext(_show), say=lambda _: None)


def enrol(name, script):
    with mock.patch("time.sleep", _sleep), mock.patch("secrets.token_bytes", lambda _: KEY):
        return FLOWS[name](ScriptedHttp(script), PROMPTER)


def feed(data):
    scripts = shapes.document_in(data)
    for name in FLOWS.keys() & scripts.keys():
        with suppress(OutOfReplies):
            try:
                values = enrol(name, scripts[name])
            except Failure as failure:
                assert scripts[name] != SCRIPTS[name], failure.text
                # DingTalk's own reason for a refusal is shown.
                check_failure(failure, "\0" if "made no bot" in failure.summary else SECRET)
                continue
            for item in channels.get_manifest(name).inputs:
                if value := values.get(item.id):
                    assert re.fullmatch(item.pattern, value) and value.isprintable() and value != "*"
