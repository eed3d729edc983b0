"""GitHub with one private repository, served by git's own backend. And an API that wants a key in a header."""

import asyncio
import base64
import os
import subprocess
from email.parser import BytesHeaderParser

from aiohttp import web

from tests.support.standins.service import Service, random_text


def basic(request):
    """The user and the password."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    return base64.b64decode(encoded).decode().split(":", 1) if scheme == "Basic" else []


class GitHub(Service):
    hosts = ("github.com", "api.github.com")

    def __init__(self, folder):
        super().__init__()
        self.token = f"ghp_{random_text(36)}"
        self.root = folder / "github"
        self.repository = self.root / "o" / "private"
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.repository], check=True)

    def git(self, *arguments):
        return subprocess.check_output(["git", "-C", self.repository, *arguments], text=True)

    async def handle(self, request):
        if request.url.host == "api.github.com":
            if request.headers.get("Authorization") in (f"Bearer {self.token}", f"token {self.token}"):
                return web.json_response({"login": "octocat"})
            return web.json_response({"message": "Bad credentials"}, status=401)
        # git over HTTPS takes no bearer token.
        if self.token not in basic(request):
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "octocat",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        body = await request.read()
        output = await asyncio.to_thread(subprocess.check_output, ["git", "http-backend"], input=body, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(BytesHeaderParser().parsebytes(head))
        return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=body)


class KeyedApi(Service):
    """It repeats the header that it was sent, as a careless service does."""

    def __init__(self, header, *hosts):
        super().__init__()
        self.header, self.hosts = header, hosts
        self.key = random_text(32)

    @property
    def last(self):
        return self.requests[-1].headers.get(self.header)

    async def handle(self, request):
        sent = request.headers.get(self.header, "")
        known = self.key in (sent.removeprefix("Bearer "), *basic(request))
        return web.Response(status=200 if known else 401, text=f"you sent {sent}")
