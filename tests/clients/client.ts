// As client.py, with the official TypeScript client. The mode `sdk` takes its first edition.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as SdkClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as SdkTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

type Mode = "legacy" | "auto" | "sdk";
type Call = [string, Record<string, unknown>];

const [mode, calls, command, ...args] = process.argv.slice(2) as [Mode, string, string, ...string[]];
const server = { command, args, env: process.env as Record<string, string> };
const identity = { name: "tests", version: "1" };

async function connect() {
  if (mode !== "sdk") {
    const client = new Client(identity, { versionNegotiation: { mode } });
    await client.connect(new StdioClientTransport(server));
    return { client, version: client.getNegotiatedProtocolVersion() };
  }
  // This edition tells the version to its transport alone.
  let version: string | undefined;
  const setProtocolVersion = (agreed: string) => void (version = agreed);
  const client = new SdkClient(identity);
  await client.connect(Object.assign(new SdkTransport(server), { setProtocolVersion }));
  return { client, version };
}

const { client, version } = await connect();
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, given] of JSON.parse(calls) as Call[]) {
  results.push(await client.callTool({ name, arguments: given }));
}
await client.close();
console.log(JSON.stringify({ version, tools, results }));
