// Runs Claude Code, Codex or Gemini CLI against the mock model, and prints the tool results that the model got.
// Usage: agent.ts PROGRAM MODEL CALLS SERVER [ARGUMENT...]
// An empty MODEL means the program's default. $AGENT_FLAG is one more flag for the program.
// agent.rs gives it a scratch HOME and network.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { basename } from "node:path";
import { type Call, SERVER, serve } from "./model.ts";

const PATIENCE_MS = 120_000;
const PROMPT = "Do the task.";

const [program, modelName, script, command, ...args] = process.argv.slice(2);
if (Object.keys(networkInterfaces()).join() !== "lo") {
  throw new Error("an agent is run only where there is no network but loopback");
}
const calls: Call[] = JSON.parse(script);
const model = await serve((results) => calls[results.length]);
const server = { command, args, env: { PLAYGROUND_STATE: process.env.PLAYGROUND_STATE } };

function claude() {
  const servers = JSON.stringify({ mcpServers: { [SERVER]: server } });
  return {
    flags: ["-p", PROMPT, "--strict-mcp-config", "--mcp-config", servers, "--allowedTools", `mcp__${SERVER}`],
    env: {
      ANTHROPIC_BASE_URL: model.url,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
      DISABLE_TELEMETRY: "1",
      // Otherwise root may not switch the prompts off.
      IS_SANDBOX: "1",
      // Otherwise the model must first search for each tool.
      ENABLE_TOOL_SEARCH: "false",
    },
  };
}

function codex() {
  const settings = {
    check_for_update_on_startup: false,
    "analytics.enabled": false,
    "feedback.enabled": false,
    model_provider: "mock",
    "model_providers.mock.name": "mock",
    "model_providers.mock.base_url": `${model.url}/v1`,
    "model_providers.mock.env_key": "MOCK_KEY",
    [`mcp_servers.${SERVER}.command`]: server.command,
    [`mcp_servers.${SERVER}.args`]: server.args,
    [`mcp_servers.${SERVER}.env_vars`]: Object.keys(server.env),
    [`mcp_servers.${SERVER}.required`]: true,
    [`mcp_servers.${SERVER}.default_tools_approval_mode`]: "approve",
  };
  const flags = Object.entries(settings).flatMap(([key, value]) => ["-c", `${key}=${JSON.stringify(value)}`]);
  return { flags: ["exec", "--skip-git-repo-check", ...flags, PROMPT], env: { MOCK_KEY: "dummy" } };
}

function gemini() {
  for (const call of calls) call[0] = `mcp_${SERVER}_${call[0]}`;
  const settings = { security: { auth: { selectedType: "gemini-api-key" } }, mcpServers: { [SERVER]: server } };
  mkdirSync(`${process.env.HOME}/.gemini`, { recursive: true });
  writeFileSync(`${process.env.HOME}/.gemini/settings.json`, JSON.stringify(settings));
  return {
    flags: ["-p", PROMPT],
    env: { GOOGLE_GEMINI_BASE_URL: model.url, GEMINI_API_KEY: "dummy", GEMINI_CLI_TRUST_WORKSPACE: "true" },
  };
}

const { flags, env } = ({ claude, gemini }[basename(program)] ?? codex)();
if (process.env.AGENT_FLAG) flags.push(process.env.AGENT_FLAG);
const agent = spawn(program, modelName ? [...flags, "--model", modelName] : flags, {
  env: { ...process.env, ...env },
  stdio: ["ignore", process.stderr, process.stderr],
  timeout: PATIENCE_MS,
  killSignal: "SIGKILL",
});
process.on("exit", () => agent.kill("SIGKILL"));
const [status] = await once(agent, "exit");
model.close();
console.log(JSON.stringify(model.results));
process.exitCode = status ?? 1;
