"""Files that the agents' installed libraries send and fetch, through the real proxy and with no gateway."""

import json

import pytest
from aiohttp import web

from portside.agents.hermes.channels import get_mappings
from portside.agents.openclaw.patches import whatsapp as whatsapp_patch
from portside.egress.authority import get_certificate
from portside.errors import Failure
from tests.egress.conftest import rig as rig
from tests.support.agents.hermes_inputs import run as run
from tests.support.agents.plugin_script import run_on_plugin
from tests.support.egress.guarded_proxy import Guarded
from tests.support.egress.rig import AUTHORITY
from tests.support.standins import wechat
from tests.support.standins.service import Service
from tests.support.standins.whatsapp import WhatsApp

pytestmark = pytest.mark.prepared


@pytest.fixture
def agent(rig, world, tmp_path):
    agent, bundle = Guarded(rig, world), tmp_path / "bundle.pem"
    bundle.write_text(get_certificate(AUTHORITY) + agent.proxy_settings.ca_pem)
    agent.variables = {"HTTPS_PROXY": rig.relay(), "SSL_CERT_FILE": str(bundle), "NODE_EXTRA_CA_CERTS": str(bundle)}
    return agent


@pytest.fixture(params=[pytest.param(wechat.LOGIN_HOST, marks=pytest.mark.long_only), wechat.INTERNATIONAL_HOST])
def wechat_bot(request, agent, world):
    """A bot whose owner has sent a file. `variables` tells a script about both."""
    bot = world.internet.mount(wechat.WeChat()).new_bot(host=request.param)
    held = agent.channel("wechat", botToken=bot.token, accountId=bot.account, baseUrl=f"https://{bot.host}")
    given = {"token": held["botToken"], "baseUrl": held["baseUrl"], "media": bot.store(b"from the owner")}
    agent.variables["GIVEN"] = json.dumps(given | {"owner": bot.owner})
    return bot


def test_openclaw_moves_a_wechat_file_each_way(agent, wechat_bot, tmp_path):
    script = """
import { writeFileSync } from "node:fs";
import { downloadAndDecryptBuffer } from "./dist/src/cdn/pic-decrypt.js";
import { uploadFileAttachmentToWeixin } from "./dist/src/cdn/upload.js";
const { token, baseUrl, media, owner } = JSON.parse(process.env.GIVEN);
console.log(String(await downloadAndDecryptBuffer(media.encrypt_query_param, media.aes_key, "", "", media.full_url)));
writeFileSync("a.txt", "from the agent");
await uploadFileAttachmentToWeixin({ filePath: "a.txt", toUserId: owner, opts: { baseUrl, token } });
"""
    assert run_on_plugin("wechat", tmp_path, script, **agent.variables) == "from the owner"
    assert wechat_bot.uploaded == [b"from the agent"]


def test_hermes_moves_a_wechat_file_each_way(agent, wechat_bot, run):
    script = """
import asyncio, json, os, pathlib, aiohttp
for name in json.loads(os.environ["PATCHES"]):
    run_path(f"guest/{name}")
from gateway.config import PlatformConfig
from gateway.platforms.weixin import WeixinAdapter
given = json.loads(os.environ["GIVEN"])
async def main():
    config = PlatformConfig(token=given["token"], extra={"account_id": "bot", "base_url": given["baseUrl"]})
    adapter = WeixinAdapter(config)
    async with aiohttp.ClientSession(trust_env=True) as session:
        adapter._poll_session = adapter._send_session = session
        path, _ = await adapter._download_file({"file_item": {"file_name": "a.txt", "media": given["media"]}})
        print(pathlib.Path(path).read_text())
        pathlib.Path("b.txt").write_text("from the agent")
        await adapter._send_file(given["owner"], "b.txt", "")
asyncio.run(main())
"""
    wechat_bot.say(wechat_bot.owner, "hello")
    patches = json.dumps(get_mappings()["wechat"].patches)
    assert run(script, PATCHES=patches, **agent.variables) == "from the owner"
    assert wechat_bot.uploaded == [b"from the agent"]


class WhatsAppMedia(Service):
    hosts = ("mmg.whatsapp.net",)

    async def handle(self, request):
        return web.json_response({"url": "https://mmg.whatsapp.net/v/1.enc", "direct_path": "/v/1.enc"})


def test_openclaw_uploads_a_whatsapp_file_through_the_proxy(agent, world, tmp_path):
    """The plugin makes the socket, and Baileys uploads with that socket's settings."""
    script = """
import { readdirSync, writeFileSync } from "node:fs";
import { getWAUploadToServer } from "baileys";
const file = readdirSync("dist/.setup").find((name) => name.startsWith("socket-close-"));
const { createWaSocket } = Object.fromEntries(
  Object.values(await import(`./dist/.setup/${file}`)).map((value) => [value.name, value]),
);
const socket = await createWaSocket(false, false, { authDir: `${process.env.HOME}/keys` });
const connection = { auth: "a", hosts: [{ hostname: "mmg.whatsapp.net" }] };
const upload = getWAUploadToServer(socket.ws.config, async () => connection);
writeFileSync("a.enc", "from the agent");
console.log((await upload("a.enc", { mediaType: "image", fileEncSha256B64: "aGFzaA==" })).directPath);
"""
    world.internet.mount(WhatsApp())
    media = world.internet.mount(WhatsAppMedia())
    agent.channel("whatsapp")
    assert run_on_plugin("whatsapp", tmp_path, script, **agent.variables).endswith("/v/1.enc")
    assert [(request.method, request.body) for request in media.requests] == [("POST", b"from the agent")]


def test_a_whatsapp_plugin_that_the_patch_does_not_fit_is_refused(tmp_path):
    (tmp_path / "extension/dist").mkdir(parents=True)
    (tmp_path / "extension/dist/socket.mjs").write_text("const fetchAgent = somethingElse();")
    with pytest.raises(Failure, match="cannot patch"):
        whatsapp_patch.apply(tmp_path)
