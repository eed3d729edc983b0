// Fills Node's compile cache with the modules of an install, and runs none of them.
// Usage: NODE_COMPILE_CACHE=CACHE node --expose-internals precompile.mjs (FOLDER FOLDER_IN_THE_SANDBOX)...
//
// Node's public API fills the cache only with what it runs, and under the path that it read. Its loaders' own
// functions take any path, and Node is pinned.
import { readFileSync, readdirSync } from "node:fs";
import { createRequire, flushCompileCache } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const require = createRequire(import.meta.url);
const { compileSourceTextModule } = require("internal/modules/esm/utils");
const { compileFunctionForCJSLoader } = require("internal/test/binding").internalBinding("contextify");

// These hold half of the code, and the gateway loads none of it: it is for browsers, other machines and other programs.
const UNUSED = /\/(openclaw\/dist\/(control-ui|worker)|node_modules\/(chrome-devtools-mcp|typescript))\//;

// Node caches a module only if it is given a loader, which it does not use until the module is linked.
const compileModule = (source, path) => compileSourceTextModule(pathToFileURL(path).href, source, {});
const compileCommonJs = (source, path) => compileFunctionForCJSLoader(source, path, false, false);

function compileFile(file, path) {
  const source = readFileSync(file, "utf8");
  for (const compile of path.endsWith(".mjs") ? [compileModule] : [compileCommonJs, compileModule]) {
    try {
      return compile(source, path);
    } catch (error) {
      // The file is the other kind of module, or a template that is neither.
      if (!(error instanceof SyntaxError)) throw error;
    }
  }
}

function compileFolder(folder, inside) {
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    const [file, path] = [join(folder, entry.name), join(inside, entry.name)];
    if (entry.isDirectory() && !UNUSED.test(`${path}/`)) compileFolder(file, path);
    else if (entry.isFile() && /\.[cm]?js$/.test(path)) compileFile(file, path);
  }
}

for (let at = 2; at < process.argv.length; at += 2) compileFolder(process.argv[at], process.argv[at + 1]);
flushCompileCache();
