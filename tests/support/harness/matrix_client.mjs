// A person's encrypting Matrix client. It takes one JSON request a line, and answers each with one line.
import { randomBytes, subtle } from "node:crypto";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

for (const level of ["log", "info", "debug", "trace"]) console[level] = () => {};
const require = createRequire(`${process.argv[2]}/`);
const sdk = await import(require.resolve("matrix-js-sdk"));
let client;

const encode = (bytes) => Buffer.from(bytes).toString("base64").replace(/=+$/, "");

function listContents(room, speaker) {
  const events = client.getRoom(room)?.getLiveTimeline().getEvents() ?? [];
  return events.filter((event) => event.getSender() === speaker && !event.isState()).map((event) => event.getContent());
}

async function download({ url, file }) {
  const address = `${client.baseUrl}/_matrix/client/v1/media/download/${(file?.url ?? url).slice("mxc://".length)}`;
  const data = await (await fetch(address, { headers: { Authorization: `Bearer ${client.getAccessToken()}` } })).arrayBuffer();
  if (!file) return { encrypted: false, text: Buffer.from(data).toString() };
  if (file.v !== "v2" || file.hashes.sha256 !== encode(await subtle.digest("SHA-256", data))) throw new Error("The file is damaged.");
  const key = await subtle.importKey("jwk", file.key, "AES-CTR", false, ["decrypt"]);
  const plain = await subtle.decrypt({ name: "AES-CTR", counter: Buffer.from(file.iv, "base64"), length: 64 }, key, data);
  return { encrypted: true, text: Buffer.from(plain).toString() };
}

const actions = {
  async start(login) {
    client = sdk.createClient(login);
    await client.initRustCrypto({ useIndexedDB: false });
    const synced = new Promise((resolve) => client.once("sync", resolve));
    await client.startClient();
    await synced;
  },
  async say({ room, text, mention }) {
    const mentions = mention && { body: `${mention} ${text}`, "m.mentions": { user_ids: [mention] } };
    await client.sendMessage(room, { msgtype: "m.text", body: text, ...mentions });
  },
  async attach({ room, name, text, caption }) {
    const upload = async (data) => (await client.uploadContent(data, { type: "application/octet-stream" })).content_uri;
    const message = { msgtype: "m.file", body: caption, filename: name, info: { mimetype: "text/plain" } };
    if (!client.getRoom(room).hasEncryptionStateEvent()) {
      await client.sendMessage(room, { ...message, url: await upload(Buffer.from(text)) });
      return;
    }
    // This follows the specification's "Sending encrypted attachments".
    const key = await subtle.generateKey({ name: "AES-CTR", length: 256 }, true, ["encrypt", "decrypt"]);
    const counter = Buffer.concat([randomBytes(8), Buffer.alloc(8)]);
    const data = Buffer.from(await subtle.encrypt({ name: "AES-CTR", counter, length: 64 }, key, Buffer.from(text)));
    const hashes = { sha256: encode(await subtle.digest("SHA-256", data)) };
    const file = { url: await upload(data), key: await subtle.exportKey("jwk", key), iv: encode(counter), hashes, v: "v2" };
    await client.sendMessage(room, { ...message, file });
  },
  heard({ room, speaker }) {
    return listContents(room, speaker).map((content) => content.body ?? "");
  },
  files({ room, speaker }) {
    return Promise.all(listContents(room, speaker).filter((content) => content.url || content.file).map(download));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { action, ...options } = JSON.parse(line);
  process.stdout.write(`${JSON.stringify((await actions[action](options)) ?? null)}\n`);
}
process.exit();
