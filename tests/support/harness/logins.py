"""A sandbox whose model is a ChatGPT login, and the calls that an agent makes with its decoy."""

import http.client
import json
import os
import signal
import ssl

from portside import sockets
from portside.egress.authority import get_certificate
from portside.logins.file import LoginFile
from portside.store import Store
from tests.support.standins.chatgpt import HOST, MODELS, ChatGPT
from tests.support.standins.service import wait_for

RESPONSES = "/backend-api/codex/responses"
ASK = """
import json, sys, urllib.request as web
model = json.load(open("/etc/portside/tiny.json"))["model"]
headers = {"Authorization": "Bearer " + model["placeholder"], "Content-Type": "application/json"}
try:
    print(web.urlopen(web.Request(model["url"] + "/responses", sys.argv[1].encode(), headers)).read().decode())
except OSError as error:
    print(error)
"""


def mount(world):
    return world.internet.mount(ChatGPT(world.canaries))


def onboard(world, *flags, agent="tiny", code=0):
    arguments = world.onboarding("ada", *flags, agent=agent)
    arguments[arguments.index("openai")], arguments[arguments.index("gpt-5-mini")] = "chatgpt", MODELS[0]
    return world.user.run(*arguments, code=code, **world.answers())


def get_login_file(user, name="ada"):
    store = Store(user.state)
    sandbox = store.get(name)
    (choice,) = {each.key_hash for each in sandbox.record.models if each.provider == "chatgpt"}
    return LoginFile(store.secrets.get_folder(sandbox.id), choice)


def build_question(text="say: hello", **fields):
    turns = [{"role": "user", "content": text}]
    return {"model": MODELS[0], "instructions": "Be brief.", "input": turns, "store": False, "stream": True, **fields}


def build_exec():
    """Return the command that asks ada's model from inside, as the tiny agent would."""
    return ("exec", "ada", "--", "python3", "-c", ASK, json.dumps(build_question()))


def call(socket_path, policy, body=None, path=RESPONSES, headers=None):
    """Call ChatGPT through a proxy's socket, with the decoy. Return the status and the text."""
    (decoy,) = (each.placeholder for each in policy.credentials if each.owner == policy.logins[0].owner)
    context = ssl.create_default_context(cadata=get_certificate(policy.ca_pem))
    tunnel, client = sockets.connect(socket_path, 30), http.client.HTTPConnection(HOST, 443)
    tunnel.sendall(f"CONNECT {HOST}:443 HTTP/1.1\r\n\r\n".encode())
    assert b" 200 " in tunnel.recv(100)
    client.sock = context.wrap_socket(tunnel, server_hostname=HOST)
    sent = {"Authorization": f"Bearer {decoy}", "Content-Type": "application/json", **(headers or {})}
    body = body if isinstance(body, bytes) else json.dumps(body or build_question())
    try:
        client.request(*(("POST", path, body) if path == RESPONSES else ("GET", path)), headers=sent)
        response = client.getresponse()
        return response.status, response.read().decode()
    finally:
        client.close()


def kill_supervisor_during_refresh(user, chatgpt, provoke):
    """Kill the supervisor after the service has spent the refresh token, and before its reply has left."""
    before, generation = chatgpt.refreshes, get_login_file(user).read().tokens.generation
    chatgpt.expire_access_tokens()
    chatgpt.hold_refreshes()
    provoke()
    wait_for(lambda: chatgpt.refreshes > before, 60, "the refresh to begin")
    (supervisor,) = user.supervisors()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not user.supervisors())
    chatgpt.release_refreshes()
    wait_for(lambda: get_login_file(user).read().tokens.generation > generation, 10, "the new tokens to be saved")
