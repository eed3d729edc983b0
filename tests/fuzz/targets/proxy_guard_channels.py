"""A JSON call to any other channel: one verdict however it is split, and none that a server would act on wrongly."""

import json
import re
from urllib.parse import unquote

from portside import channels
from portside.egress.policy import ProxyCredential, ProxyPolicy, Slot
from portside.launch import guards
from tests.fuzz import calls, shapes

VALUES = {"appId": "app", "clientId": "app", "tenantId": "t", "botToken": "PH", "secret": "PH"}
# For each channel: its host, a pattern for calls that must be refused, and one for fields that must be.
RULES = {
    "dingtalk": ("api.dingtalk.com", r"/v1\.0/oauth2/(?!accesstoken$).*", r'(appKey|clientId)=(?!"app"$).*'),
    "discord": (
        "discord.com",
        r"/api(/v\d+)?/(users/@me|auth/logout|webhooks/\d+/[^/]+)",
        r'embeds\.image\.url="http:.*',
    ),
    "feishu": ("open.feishu.cn", r"/open-apis/(authen|bot/v2/hook)/.+", r'app_id=(?!"app"$).*'),
    "googlechat": ("chat.googleapis.com", r"/(drive|gmail)/.*", "(?!)"),
    "matrix": ("m.test", r"/_matrix/client/v3/(logout|login|profile/.+)", "(?!)"),
    "qq": ("api.sgroup.qq.com", "(?!)", r'(url|image)="http.*'),
    "slack": ("slack.com", r"/api/(auth\.revoke|oauth\..*|users\.setphoto)", r'(.*\.)?(image|icon)_url="http.*'),
    "teams": ("login.microsoftonline.com", r"/(?!t/|botframework\.com/).*", r'client_id=(?!"app"$).*'),
    "wecom": ("openws.work.weixin.qq.com", "(?!)", r'cmd="aibot_get_mcp_config"|body\.secret="(?!ph")\w.*'),
}
# For each channel: the path of a call whose fields count, a body that passes there, one that does not, and a bad path.
CALLS = {
    "dingtalk": ("/v1.0/oauth2/accessToken", {"appKey": "app"}, {"appKey": "b"}, "/v1.0/oauth2/userAccessToken"),
    "discord": (
        "/api/v10/channels/1/messages",
        {"content": "https://a.test", "embeds": [{"image": {"url": "attachment://a"}}]},
        {"embeds": [{"image": {"url": "http://a.test"}}]},
        "/api/v10//users/%40me/",
    ),
    "feishu": ("/callback/ws/endpoint", {"app_id": "app"}, {"app_id": "b"}, "/open-apis/bot/v2/hook/a"),
    "googlechat": ("/v1/spaces/a/messages", {"text": "a"}, None, "/drive/v3/files"),
    "matrix": ("/_matrix/client/v3/join/a", {"reason": "a"}, None, "/_matrix/client/v3/logout"),
    "qq": ("/v2/users/a/files", {"file_data": "YQ==", "url": ""}, {"url": "http://a.test"}, None),
    "slack": (
        "/api/chat.postMessage",
        {"unfurl_links": True},
        {"blocks": [{"image_url": "http:"}]},
        "/api/auth.revoke",
    ),
    "teams": ("/t/oauth2/v2.0/token", {"client_id": "app"}, {"client_id": "b"}, "/common/oauth2/v2.0/token"),
    "wecom": ("/a", {"cmd": "ping", "body": {"secret": "PH"}}, {"cmd": "aibot_get_mcp_config"}, None),
}
SEEDS = shapes.seeds(
    *(
        {name: [target, body]}
        for name, (path, good, bad, bad_path) in CALLS.items()
        for target, body in ((path, good), (path, bad), (bad_path, good))
        if target and body
    )
)
mutate = shapes.mutator(SEEDS, "channels")


def _build_policy(name):
    host = RULES[name][0]
    credential = ProxyCredential(name, "PH", calls.SECRET, (Slot(host, "header", "authorization"),))
    built = guards.build_for_channel(channels.get_manifest(name), VALUES, [credential], {"homeserver": (host, 443)})
    return ProxyPolicy("", credentials=(credential,), guards=tuple(built))


POLICIES = {name: _build_policy(name) for name in RULES}


def feed(data):
    for name, call in shapes.document_in(data).items():
        match call:
            case [str(target), body] if name in RULES and re.fullmatch("/[!-~]*", target):
                _check(name, target, body)


def _check(name, target, body):
    headers, content = {"Content-Type": "application/json", "Authorization": "Bearer PH"}, json.dumps(body).encode()
    whole, parts = (calls.post(POLICIES[name], target, headers, calls.split(content, size)) for size in (1 << 20, 3))
    assert (whole is None) == (parts is None)
    if whole is None:
        assert (target, body) != CALLS[name][:2]
        return
    path, (_, bad_path, bad_field) = (
        "/".join(["", *filter(None, unquote(target.split("?")[0]).split("/"))]),
        RULES[name],
    )
    assert not re.fullmatch(bad_path, path.lower()) and calls.SECRET.encode() not in whole[2]
    if path == CALLS[name][0]:
        sent = json.loads(whole[2])
        assert not any(re.fullmatch(bad_field, field, re.IGNORECASE) for field in _list_fields(sent))
        assert name != "slack" or sent["unfurl_links"] is False


def _list_fields(node, keys=()):
    if isinstance(node, dict):
        return [field for key, each in node.items() for field in _list_fields(each, (*keys, key))]
    if isinstance(node, list):
        return [field for each in node for field in _list_fields(each, keys)]
    return [] if node is None else [f"{'.'.join(keys)}={json.dumps(node)}"]
