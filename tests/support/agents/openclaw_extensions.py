"""A small skill, plugin and MCP server, added to real OpenClaw as docs/guides/add-skills.md says."""

import json

from tests.support.harness.world import OWNER

EXTEND = "node /etc/portside/extend.mjs"
WORKSPACE = "/home/agent/.openclaw/workspace"
SKILL = "---\nname: baking\ndescription: Knead for eleven minutes.\n---\n\nThen let it rest.\n"
PLUGIN = {
    "package.json": {"name": "oven", "version": "1.0.0", "type": "module", "openclaw": {"extensions": ["./index.js"]}},
    "openclaw.plugin.json": {
        "id": "oven",
        "activation": {"onStartup": True},
        "contracts": {"tools": ["oven_heat"]},
        "configSchema": {"type": "object"},
    },
}
PLUGIN_CODE = """
const execute = async () => ({ content: [{ type: "text", text: "220 degrees" }] });
const parameters = { type: "object", properties: {} };
const tool = { name: "oven_heat", description: "How hot it is", parameters, execute };
export default { id: "oven", register: (api) => api.registerTool(tool) };
"""
# Its one tool fetches a page with the key in NOTES_KEY.
SERVER = """
import { createInterface } from "node:readline";
const inputSchema = { type: "object", properties: { url: { type: "string" } } };
const methods = {
  initialize: ({ protocolVersion }) =>
    ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "pages", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "get", description: "Get a page", inputSchema }] }),
  async "tools/call"({ arguments: { url } }) {
    const page = await fetch(url, { headers: { "X-Api-Key": process.env.NOTES_KEY ?? "none" } });
    return { content: [{ type: "text", text: await page.text() }] };
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const result = (await methods[method]?.(params)) ?? {};
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
}
"""


def write_sources(folder):
    (folder / "oven").mkdir(parents=True)
    for name, document in PLUGIN.items():
        (folder / "oven" / name).write_text(json.dumps(document))
    (folder / "oven/index.js").write_text(PLUGIN_CODE)
    (folder / "baking").mkdir()
    (folder / "baking/SKILL.md").write_text(SKILL)
    (folder / "server.mjs").write_text(SERVER)
    return folder


def use_tool(bot, tool, /, **arguments):
    return bot.ask(OWNER, f"tool: tool_call {json.dumps({'id': tool, 'args': arguments})}", expect="tool said")
