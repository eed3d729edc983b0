// OpenClaw pauses memory search when the index was built with other embeddings, until a command rebuilds it.
import { listAgentIds } from "openclaw/plugin-sdk/agent-scope-runtime";
import { getActiveMemorySearchManager } from "openclaw/plugin-sdk/memory-host-search";

export async function rebuildStaleIndexes({ config, logger }) {
  for (const agentId of listAgentIds(config)) {
    const { manager } = await getActiveMemorySearchManager({ cfg: config, agentId, purpose: "cli" });
    try {
      if (!manager?.status().chunks) continue;
      // The manager learns which embeddings it has only when it tries them.
      const { ok, error } = await manager.probeEmbeddingAvailability();
      if (!ok && manager.status().requestedProvider !== "none") throw new Error(error);
      if (manager.status().custom?.indexIdentity?.status !== "mismatched") continue;
      logger.info(`Rebuilding the memory index of ${agentId}, since its embedding model has changed.`);
      await manager.sync({ reason: "cli" });
    } finally {
      await manager?.close?.();
    }
  }
}
