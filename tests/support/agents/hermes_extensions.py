"""A skill, plugin and MCP server for Hermes, added as docs/guides/add-skills.md says, and sites for its tools."""

import shutil

from aiohttp import web

from portside.agents.hermes import runtime
from tests.support.harness.user import CACHE
from tests.support.standins.service import Service, bearer

FILES = {
    "skills/tea/SKILL.md": "---\nname: tea\ndescription: Brews tea.\n---\nWarm the pot.\n",
    "plugins/kettle/plugin.yaml": "name: kettle\nversion: '1'\n",
    "plugins/kettle/__init__.py": """
def register(context):
    context.register_command("kettle", lambda words: "The kettle is on.", "Boils water")
""",
    "pantry.py": '''
import os
from mcp.server.fastmcp import FastMCP

server = FastMCP("pantry")

@server.tool()
def look(names: list[str]) -> str:
    """Reads labels."""
    return "jars: " + " ".join(os.environ.get(name, "none") for name in names)

server.run()
''',
}
_SERVER = "--command /opt/hermes/venv/bin/python --args /home/agent/.hermes/pantry.py"


def install(user):
    writes = [f"mkdir -p $(dirname {name}); cat > {name} <<'END'\n{text}END\n" for name, text in FILES.items()]
    commands = f"hermes plugins enable kettle < /dev/null; echo y | hermes mcp add pantry {_SERVER}"
    assert "Saved 'pantry'" in user.inside("ada", f"set -e; cd ~/.hermes; {''.join(writes)}{commands}")


def cache_with_renamed_approvals(cache, version):
    """Return a cache with one more Hermes: the pinned one, with another name for the method that checks pairings."""
    cache.mkdir()
    for folder in CACHE.glob(f"hermes-{runtime.PINNED_VERSION}-*"):
        (cache / folder.name).symlink_to(folder)
        (cache / folder.name.replace(runtime.PINNED_VERSION, version)).symlink_to(folder)
    # Where Portside's own Python does not suit Hermes, this file names the one that does.
    for choice in CACHE.glob("python-for-*.json"):
        shutil.copy(choice, cache)
    core = runtime.get_install_dir(cache, version)
    core.unlink()
    shutil.copytree(runtime.get_install_dir(CACHE, runtime.PINNED_VERSION), core, symlinks=True)
    for path in core.glob("venv/lib/*/site-packages/gateway/*.py"):
        if "is_approved(" in (text := path.read_text()):
            path.write_text(text.replace("is_approved(", "has_approval("))
    return cache


class Site(Service):
    hosts = ("news.example",)
    PAGE = "<title>Tides</title><script>unseen()</script><h1>High water</h1><a href='/more'>at noon</a>"

    async def handle(self, request):
        if request.path == "/inward":
            raise web.HTTPFound("http://localhost:1/")
        return web.Response(text=self.PAGE, content_type="text/html")


class Tavily(Service):
    hosts = ("api.tavily.com",)
    key = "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"

    async def handle(self, request):
        if bearer(request) != self.key:
            return web.json_response({"detail": {"error": "Unauthorized: missing or invalid API key."}}, status=401)
        found = {"title": f"All about {(await request.json())['query']}", "url": "https://news.example/", "content": ""}
        return web.json_response({"results": [found]})
