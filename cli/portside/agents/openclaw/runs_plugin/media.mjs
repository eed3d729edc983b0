// Sends a picture that cannot be fetched as a link. OpenClaw fetches each picture that a reply's Markdown names before it
// sends to Telegram, and drops the whole reply if that fails. A strict sandbox can fetch from few hosts.
import { realpathSync } from "node:fs";

const PROBE_SECONDS = 5;
const PATCHED = Symbol.for("portside.linksUnreachableMedia");

// What the plugin API hands out stops working at the next reload, so the patch goes on OpenClaw's own objects.
// A plugin's `import` would get copies of those.
const load = (path) => process.getBuiltinModule("node:module").createRequire(realpathSync(process.argv[1]))(path);
const withLinks = (text, urls) => [text, ...urls].filter(Boolean).join("\n");

export function linkUnreachableMedia() {
  const { outbound } = load("./dist/extensions/telegram/channel-plugin-api.js").telegramPlugin;
  if (outbound[PATCHED]) return;
  // This is OpenClaw's own fetch, which goes through the proxy.
  const { withTrustedWebSearchEndpoint: request } = load("./dist/plugin-sdk/provider-web-search.js");
  Object.defineProperty(outbound, PATCHED, { value: true });
  const { sendMedia, sendPayload, sendText } = outbound;

  async function isUnreachable(url) {
    if (!/^https?:\/\//i.test(url ?? "")) return false;
    try {
      return await request({ url, init: { method: "HEAD" }, timeoutSeconds: PROBE_SECONDS }, () => false);
    } catch (error) {
      // A slow host may still answer OpenClaw, which waits longer.
      return !["TimeoutError", "AbortError"].includes(error.name);
    }
  }

  outbound.sendMedia = async (context) => {
    const { mediaUrl, ...rest } = context;
    if (!(await isUnreachable(mediaUrl))) return sendMedia(context);
    return sendText({ ...rest, text: withLinks(rest.text, [mediaUrl]) });
  };

  outbound.sendPayload = async (context) => {
    const { mediaUrl, mediaUrls, text } = context.payload;
    const urls = [...new Set([...(mediaUrls ?? []), mediaUrl])].filter(Boolean);
    const unreachable = await Promise.all(urls.map(isUnreachable));
    const linked = urls.filter((_, index) => unreachable[index]);
    if (!linked.length) return sendPayload(context);
    const kept = urls.filter((url) => !linked.includes(url));
    const changes = { text: withLinks(text, linked), mediaUrl: kept[0] };
    return sendPayload({ ...context, ...changes, payload: { ...context.payload, ...changes, mediaUrls: kept } });
  };
}
