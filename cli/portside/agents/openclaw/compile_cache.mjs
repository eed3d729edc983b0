// Loaded before the gateway. It keeps a compile cache in the home only where the install's read-only one does not serve.
import { rm } from "node:fs/promises";
import { enableCompileCache, getCompileCacheDir } from "node:module";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";

if (isMainThread && process.argv[2] === "gateway") {
  const own = join(process.env.HOME, ".cache/node");
  if (getCompileCacheDir()) {
    // A cache that cannot be deleted only takes space.
    rm(own, { recursive: true, force: true }).catch(() => {});
  } else {
    // The install has no cache, or one for another processor or uid, as when a cluster runs an image built elsewhere.
    process.env.NODE_COMPILE_CACHE = own;
    enableCompileCache(own);
  }
}
