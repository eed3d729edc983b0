"""An MCP server, a tool key's place, packages or a model's address: it is refused, or is stored in a clean form."""

import re
from urllib.parse import urlsplit

from portside.domain import mcp_input, tool_keys
from portside.domain.mcp import McpServer
from portside.errors import UsageError
from portside.models.address import clean_address
from portside.parsing.hosts import is_forbidden
from portside.parsing.packages import clean_packages

KEY = "ghp_" + "a1B2c3" * 6
SEEDS = [
    b"<https://MCP.example.com:8443/a/sse?b=c#d>",
    b"localhost:3000/v1/chat/completions",
    b"https://a.test/mcp?api_key=KEY",
    b"https://a.openai.azure.com/openai/deployments/d?api-version=1",
    b"https://a.test/v1?\xe9",
    b"A=b npx -y 'a b'",
    b"npx\n--token\nKEY",
    b"FFmpeg, yt-dlp g++",
    b"X-Api-Key:",
    b"KEY",
]


def _clean(clean, raw):
    try:
        return clean(raw)
    except UsageError as refusal:
        assert refusal.remedy and KEY.lower() not in refusal.text.lower()
        return None


def feed(data):
    text = re.sub(r"(?<![^\s=])KEY(?!\S)", KEY, data.decode(errors="surrogateescape"))
    if server := _clean(mcp_input.clean_server, McpServer("a", url=text)):
        parts = urlsplit(server.url)
        assert server.url.isprintable() and not (parts.username or is_forbidden(parts.hostname))
        assert f"={KEY}" not in parts.query
    if server := _clean(mcp_input.clean_server, McpServer("a", command=tuple(text.split("\n")))):
        assert KEY not in server.command and b"\0" not in "".join(server.command).encode()
        assert mcp_input.find_program(server) in server.command
    if packages := _clean(clean_packages, [text]):
        assert clean_packages(packages) == packages
        assert all(re.fullmatch(r"\w[\w+.-]*", name) and not name.endswith("-") for name in packages)
    for clean in (mcp_input.clean_name, tool_keys.clean_variable, tool_keys.clean_header, tool_keys.clean_parameter):
        if name := _clean(clean, text):
            assert name != KEY and name.isprintable() and clean(name) == name
    if address := _clean(clean_address, text):
        assert urlsplit(address).scheme in ("http", "https") and not urlsplit(address).password
