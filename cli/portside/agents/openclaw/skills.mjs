// Prints the programs that the user's skills lack, by the gateway's own report. See `Agent.skills_command`.
import { connect } from "./gateway.mjs";

const { readFileSync } = process.getBuiltinModule("node:fs");
const { createRequire } = process.getBuiltinModule("node:module");

const requireFromOpenClaw = createRequire(process.argv[2]);
const config = JSON.parse(readFileSync(process.env.OPENCLAW_CONFIG_PATH, "utf8"));

// Dozens of skills come with OpenClaw and its plugins. One of those counts only if the settings name it.
function isChosen({ name, skillKey, bundled, source }) {
  if (!bundled && source !== "openclaw-extra") return true;
  const agents = [config.agents?.defaults, ...Object.values(config.agents?.entries ?? config.agents?.list ?? {})];
  const listed = [config.skills?.allowBundled, ...agents.map((agent) => agent?.skills)].flat();
  return skillKey in (config.skills?.entries ?? {}) || listed.includes(name) || listed.includes(skillKey);
}

// The report leaves out the names of the packages, so they are read from the skill's own header.
function readInstallers({ filePath }) {
  try {
    const [, header] = readFileSync(filePath, "utf8").split(/^\uFEFF?---\s*$/m);
    let { metadata } = requireFromOpenClaw("yaml").parse(header);
    if (typeof metadata === "string") metadata = requireFromOpenClaw("json5").parse(metadata);
    return Object.values(metadata).flatMap((section) => section?.install ?? []);
  } catch {
    return [];
  }
}

function describe(skill, programs) {
  const fitting = readInstallers(skill).filter((each) => programs.some((name) => each?.bins?.includes?.(name) ?? true));
  const find = (kind, key) => fitting.find((each) => each?.kind === kind && typeof each[key] === "string")?.[key];
  const system = find("brew", "formula") ?? find("apt", "package") ?? find("uv", "package");
  return { skill: skill.name, programs, package: system ?? "", npm_package: find("node", "package") ?? "" };
}

function listMissing(skill) {
  const { bins, anyBins, os } = skill.missing;
  if (skill.eligible || skill.disabled || skill.blockedByAllowlist || skill.blockedByAgentFilter || os.length) return [];
  return [...bins.map((name) => [name]), ...(anyBins.length ? [anyBins] : [])].map((names) => describe(skill, names));
}

const { call } = await connect();
const { skills } = await call("skills.status");
process.stdout.write(JSON.stringify(skills.filter(isChosen).flatMap(listMissing)), () => process.exit(0));
