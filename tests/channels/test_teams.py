"""Enrolling Teams, and the port that leads to a webhook."""

import json
import socket
from contextlib import ExitStack
from uuid import uuid4

import pytest

from portside import channels
from portside.agents.hermes.channels import get_mappings as hermes
from portside.agents.openclaw.channels import get_mappings as openclaw
from portside.errors import CredentialRejected, ProviderFailure, TlsFailure, Unreachable
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from portside.spec import ChannelInputs
from portside.supervisor.daemon import webhooks
from tests.support.harness.terminal import Terminal
from tests.support.standins.googlechat import GoogleChat
from tests.support.standins.service import wait_for
from tests.support.standins.teams import OWNER, Teams, new_secret
from tests.support.standins.webhooks import call, free_port

# Run where the tiny agent says that its webhooks are. It answers with the request that it got.
MIRROR = """
import http.server, json
class Mirror(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_response(202)
        self.end_headers()
        self.wfile.write(json.dumps([self.path, sorted(self.headers), body]).encode())
http.server.HTTPServer(("127.0.0.1", 8080), Mirror).serve_forever()
"""


@pytest.fixture
def teams(world):
    teams = world.internet.mount(Teams())
    world.canaries += teams.secrets
    return teams


def prove(world, teams, **changes):
    http = Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
    values = {"appId": teams.app_id.upper(), "tenantId": teams.tenant, "clientSecret": teams.secret}
    return channels.get_adapter("teams").verify(http, values | changes)


def refuses_connections(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def test_verify_names_the_app_or_what_is_wrong(world, teams):
    assert prove(world, teams).identity == teams.app_id
    for input_id, value, words in [
        ("tenantId", str(uuid4()), "no tenant"),
        ("appId", str(uuid4()), "no app"),
        ("clientSecret", new_secret(), "rejected the client secret"),
        ("clientSecret", teams.expired, "expired"),
    ]:
        with pytest.raises(CredentialRejected, match=words) as refusal:
            prove(world, teams, **{input_id: value})
        assert refusal.value.input_id == input_id
    teams.has_principal = False
    with pytest.raises(ProviderFailure, match="no service principal") as failure:
        prove(world, teams)
    assert failure.type is ProviderFailure
    for fault, kind in [("html", Unreachable), ("503", Unreachable), ("untrusted", TlsFailure)]:
        world.internet.fault("login.microsoftonline.com", fault)
        with pytest.raises(kind):
            prove(world, teams)


def test_onboarding_asks_again_for_what_is_wrong_and_no_more(world, user, teams):
    other = Teams().answers | {"MSTEAMS_PORT": ""}
    world.onboard("bob", "--channel", "teams", "--no-verify", "--no-start", **other)
    world.save_only()
    with Terminal(user, "channels", "add", "ada", "teams", **world.internet.environment) as terminal:
        terminal.answer("app id", teams.app_id)
        terminal.answer("tenant id", str(uuid4()))
        terminal.answer("client secret", str(uuid4()))
        terminal.shows("not its Secret ID")
        terminal.answer("client secret", teams.secret)
        terminal.answer("tenant id", teams.tenant)
        terminal.shows("already active in the sandbox bob")
        terminal.answer("port", "\x15" + str(teams.port))
        terminal.answer("user ids", OWNER)
        said = terminal.finish()
    assert f"http://127.0.0.1:{teams.port}" in said and "/api/messages" in said


def test_a_port_serves_one_channel_of_one_sandbox(world, user, teams):
    google = GoogleChat().answers | {"GOOGLECHAT_PORT": teams.port}
    offline = "--no-verify", "--no-start"
    world.onboard("ada", "--channel", "teams", *offline, **teams.answers)
    refused = world.onboard("bob", "--channel", "googlechat", *offline, code=1, **google)
    assert f"Port {teams.port}, which googlechat would listen on, is already active in the sandbox ada" in refused.err
    add = "channels", "add", "ada", "googlechat", "--no-verify"
    assert "the sandbox ada, for teams" in user.run(*add, code=1, **google).err
    user.run(*add, **google | {"GOOGLECHAT_PORT": free_port()})
    assert "for teams" in user.run("channels", "set", "ada", "googlechat", f"webhookPort={teams.port}", code=1).err
    user.run("channels", "stop", "ada", "teams")
    user.run("channels", "set", "ada", "googlechat", f"webhookPort={teams.port}")
    assert "for googlechat" in user.run("channels", "start", "ada", "teams", "--no-verify", code=1).err


def test_the_port_leads_to_the_webhook_alone_while_the_channel_is_active(world, user, teams):
    port, path = teams.port, teams.path
    with socket.create_server(("127.0.0.1", port)):
        world.onboard()
        user.run("channels", "add", "ada", "teams", "--no-verify", **teams.answers)
        assert world.bot.ask(42, "hello", expect="tiny")
        (row,) = [row for row in user.json("status", "ada")["channels"] if row["id"] == "teams"]
        assert f"Port {port} is held by another program" in row["problem"]
    wait_for(lambda: not refuses_connections(port), what="the freed port to be taken")
    assert call(port, path)[0] == 503

    mirror = user.spawn("exec", "ada", "--", "python3", "-c", MIRROR)
    wait_for(lambda: call(port, path)[0] == 202, what="the mirror")
    headers = {"Authorization": "Bearer x", "Upgrade": "websocket", "X-Forwarded-For": "127.0.0.1"}
    seen_path, seen_headers, body = json.loads(call(port, f"{path}?a=b", iter([b"in ", b"chunks"]), headers)[1])
    assert (seen_path, body) == ("/hooks/teams", "in chunks")
    assert set(seen_headers) & set(headers) == {"Authorization"}
    assert [call(port, other)[0] for other in ("/", "/hooks/teams", f"{path}/", f"{path}/../..")] == [404] * 4
    assert call(port, path, method="GET")[0] == 405
    assert call(port, path, bytes(webhooks.MAX_BODY_BYTES + 1))[0] == 413
    with ExitStack() as idle:
        for _ in range(webhooks.MAX_CONNECTIONS + 1):
            last = idle.enter_context(socket.create_connection(("127.0.0.1", port), 10))
        assert last.recv(1) == b""

    held = json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["channels"]["teams"]["clientSecret"]
    form = f"grant_type=client_credentials&scope=x/.default&client_id={teams.app_id}&client_secret={held}"
    curl = f"curl -s -d '{form}' https://login.microsoftonline.com/{teams.tenant}"
    assert "access_token" in user.inside("ada", f"{curl}/oauth2/v2.0/token")
    assert "Portside refused" in user.inside("ada", f"{curl}/elsewhere")
    user.run("network", "mode", "ada", "open")
    user.inside("ada", f"{curl}/elsewhere")
    assert held.encode() in teams.requests[-1].body

    user.run("channels", "stop", "ada", "teams")
    assert refuses_connections(port)
    user.run("channels", "start", "ada", "teams", "--no-verify")
    assert call(port, path)[0] == 202
    user.run("stop", "ada")
    assert refuses_connections(port)
    user.finish(mirror, code=None)


@pytest.mark.parametrize("channel_id", ["teams", "googlechat"])
def test_an_empty_allowlist_admits_nobody(channel_id):
    values = ChannelInputs(channels.get_manifest(channel_id).with_defaults({}))
    block = openclaw()[channel_id].render(values)
    assert (block["dmPolicy"], block["groupPolicy"]) == ("disabled", "disabled")
    assert "true" not in hermes()[channel_id].render_access_env(values).values()
