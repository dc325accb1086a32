// The official TypeScript client, on a token or through OAuth: URL MODE (token|invite) SECRET.

import assert from "node:assert/strict";
import {
  Client,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
  type StoredOAuthClientInformation,
  type StoredOAuthTokens,
  StreamableHTTPClientTransport,
  UnauthorizedError,
} from "@modelcontextprotocol/client";

const [url, mode, kind, secret] = process.argv.slice(2) as [string, "legacy" | "auto", string, string];
const redirectUrl = "http://127.0.0.1/callback";

const kept: {
  client?: StoredOAuthClientInformation;
  tokens?: StoredOAuthTokens;
  discovery?: OAuthDiscoveryState;
  verifier?: string;
  callback?: URLSearchParams;
} = {};

const oauth: OAuthClientProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  codeVerifier: () => kept.verifier ?? "",
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  async redirectToAuthorization(page) {
    const body = new URLSearchParams({ invite: secret });
    const answer = await fetch(page, { method: "POST", body, redirect: "manual" });
    kept.callback = new URL(answer.headers.get("location") ?? "").searchParams;
  },
};

const authProvider = kind === "token" ? { token: async () => secret } : oauth;
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "tests", version: "1" }, { versionNegotiation: { mode } });

if (kind === "invite") {
  const first = transport();
  await assert.rejects(newClient().connect(first), UnauthorizedError);
  assert(kept.callback);
  await first.finishAuth(kept.callback);
}
const client = newClient();
await client.connect(transport());
await client.listTools();
await client.callTool({ name: "write_file", arguments: { path: "note", content: `${kind} é` } });

// With its access token spoilt, the client has to refresh in mid-session.
const before = kept.tokens?.refresh_token;
if (kept.tokens) kept.tokens.access_token = "expired";
const result = await client.callTool({ name: "exec", arguments: { command: "cat note" } });
if (kind === "invite") assert.notEqual(kept.tokens?.refresh_token, before);

const version = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ version, result: result.structuredContent }));
await client.close();
