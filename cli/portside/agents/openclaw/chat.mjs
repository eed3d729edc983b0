// The bridge of `portside chat`, as a client of the running gateway. flows/terminal_chat describes its lines.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "./gateway.mjs";

const START_WAIT_MS = 100_000;
const OWNER = {
  id: "cli",
  mode: "cli",
  // OpenClaw takes an operator with this scope for the owner.
  scopes: ["operator.admin"],
  caps: ["tool-events", "exec-approvals", "plugin-approvals"],
};
const started = Date.now();
// By id, the function that takes the owner's answer to an approval or a question.
const asked = new Map();
let gateway, sessionKey, turn;

const emit = (type, fields) => process.stdout.write(`${JSON.stringify({ type, ...fields })}\n`);
const ask = (type, id, fields) => new Promise((resolve) => (asked.set(id, resolve), emit(type, { id, ...fields })));
const exit = (code) => process.stdout.write("", () => process.exit(code));
// An approval may have expired, and a turn may have ended, just before the call about it.
const ignore = () => {};
const call = (method, params) => gateway.call(method, params);

function readText(message) {
  const content = message?.content ?? message?.text ?? "";
  return typeof content === "string" ? content : content.flatMap((part) => part.text ?? []).join("\n\n");
}

function endTurn(type, text) {
  turn = undefined;
  emit(type, { text });
}

function onChat({ runId, state, message, errorMessage, yielded }) {
  const text = readText(message);
  // After a run has yielded to a sub-agent, a run with another id has the answer.
  if (!turn || (runId !== turn.runId && !turn.hasYielded)) {
    if (state === "final" && text) emit("late", { text });
  } else if (state === "delta") {
    emit("text", { text: text.startsWith(turn.text) ? text.slice(turn.text.length) : `\n\n${text}` });
    turn.text = text;
  } else if (state === "final") {
    if (yielded) turn.hasYielded = true;
    else endTurn("done", text);
  } else if (state === "error") {
    endTurn("error", errorMessage ?? text);
  } else if (state === "aborted") {
    endTurn("stopped");
  }
}

function onTool({ phase, name, args, hideFromChannelProgress }) {
  const subject = Object.values(args ?? {}).find((value) => typeof value === "string");
  if (phase === "start" && !hideFromChannelProgress) emit("tool", { text: subject ? `${name}: ${subject}` : name });
}

async function onApproval(kind, { id, request }) {
  const text = request.command ?? [request.title, request.description].filter(Boolean).join("\n");
  const allowed = await ask("approval", id, { text });
  await call(`${kind}.approval.resolve`, { id, decision: allowed ? "allow-once" : "deny" });
}

async function onQuestions({ id, questions }) {
  const answers = {};
  for (const { questionId, question, options, isSecret, secretStore } of questions) {
    const fields = { text: question, choices: options.map((option) => option.label) };
    // A secret must stay outside the sandbox, so the owner is not asked for one.
    const answer = isSecret || secretStore ? null : await ask("question", `${id}/${questionId}`, fields);
    if (answer === null) return call("question.resolve", { id, cancel: true });
    answers[questionId] = [answer];
  }
  return call("question.resolve", { id, answers: { answers } });
}

// The gateway also sends an operator the events of every other conversation.
function onEvent(event, payload) {
  if (!sessionKey || (payload?.sessionKey ?? payload?.request?.sessionKey) !== sessionKey) return;
  const [, approvalKind] = /^(exec|plugin)\.approval\.requested$/.exec(event) ?? [];
  if (event === "chat") onChat(payload);
  else if (!turn) return;
  else if (event === "agent" && payload.stream === "tool") onTool(payload.data);
  else if (event === "question.requested") onQuestions(payload).catch(ignore);
  else if (approvalKind) onApproval(approvalKind, payload).catch(ignore);
}

// The exit alone tells the host that the gateway has gone, so the turn reports nothing more.
function onClose() {
  turn = undefined;
  if (sessionKey) exit(1);
}

async function connectWhenReady() {
  try {
    return await connect(OWNER, { onEvent, onClose });
  } catch (error) {
    const isFinal = error.refusal && error.refusal !== "UNAVAILABLE";
    if (isFinal || Date.now() - started > START_WAIT_MS) throw error;
    return sleep(250).then(connectWhenReady);
  }
}

function send(message) {
  const mine = (turn = { runId: randomUUID(), text: "" });
  // If this conversation is still busy, any other mode would end this run empty, and answer in another.
  const mode = message.startsWith("/") ? {} : { queueMode: "interrupt" };
  mine.accepted = call("chat.send", { sessionKey, message, deliver: false, idempotencyKey: mine.runId, ...mode });
  mine.accepted.catch((error) => turn === mine && endTurn("error", error.message));
}

async function stop() {
  const mine = turn;
  await mine?.accepted.then(() => call("chat.abort", { sessionKey })).catch(ignore);
  if (mine && turn === mine) endTurn("stopped");
}

try {
  gateway = await connectWhenReady();
  // Not the main conversation, which the heartbeat runs in and takes its recipient from.
  sessionKey = `agent:${gateway.hello.snapshot.sessionDefaults?.defaultAgentId ?? "main"}:terminal`;
  emit("ready");
  // Closing the terminal sends this signal, and the gateway would go on with the turn.
  process.on("SIGHUP", () => stop().then(() => process.exit(1)));
  process.stdout.on("error", ignore);
  for await (const line of createInterface({ input: process.stdin })) {
    const { type, text, id, value } = JSON.parse(line);
    if (type === "message") send(text);
    else if (type === "answer") asked.get(id)?.(value);
    else if (type === "stop") await stop();
  }
  await stop();
  exit(0);
} catch (error) {
  emit("error", { text: error.message });
  exit(1);
}
