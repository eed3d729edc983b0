// A conversation or a reminder can be pinned to a model. It would fail for good once that model's provider is gone.
import { listAgentIds } from "openclaw/plugin-sdk/agent-scope-runtime";

const ALIAS = "portside";
const UNPINNED = { providerOverride: undefined, modelOverride: undefined, modelOverrideSource: undefined };

// Pins to the previous provider are dropped. With no previous one, the alias meant the provider that is in use now.
export async function movePins(api, context, previous, current) {
  const old = previous?.id ?? ALIAS;
  if (!previous && current.id === ALIAS) return;
  const { listSessionEntries, patchSessionEntry } = api.runtime.agent.session;
  const patch = previous ? UNPINNED : { providerOverride: current.id };
  for (const agentId of listAgentIds(context.config)) {
    for (const { sessionKey, entry } of listSessionEntries({ agentId })) {
      if (entry.providerOverride !== old) continue;
      await patchSessionEntry({ agentId, sessionKey, preserveActivity: true, update: () => patch });
    }
  }
  const cron = context.getCron();
  for (const { id, payload } of await cron.list({ includeDisabled: true })) {
    if (!payload?.model?.startsWith(`${old}/`)) continue;
    const model = previous ? null : current.id + payload.model.slice(old.length);
    await cron.update(id, { payload: { kind: payload.kind, model } });
  }
}
