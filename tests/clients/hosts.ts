// The mock model under every host name: a proxy on loopback that ends each CONNECT itself.
// Usage: hosts.ts CALLS KEY_FILE CERTIFICATE_FILE
// It prints its URL, and then a line of JSON for each connection and request.

import { readFileSync } from "node:fs";
import { TLSSocket } from "node:tls";
import { type Call, serve } from "./model.ts";

const [script, ...files] = process.argv.slice(2);
const [key, cert] = files.map((file) => readFileSync(file));
const calls: Call[] = JSON.parse(script);
const log = (entry: object) => console.log(JSON.stringify(entry));
const model = await serve((results) => {
  log({ results });
  return calls[results.length];
});

model.server.on("connect", ({ url }, socket) => {
  log({ connect: url });
  socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
  model.server.emit("connection", new TLSSocket(socket, { isServer: true, key, cert }));
});
model.server.on("request", ({ url, headers }) => log({ url, headers }));
// Codex tries a WebSocket first, and takes this status as the sign to do without.
model.server.on("upgrade", (_request, socket) => socket.end("HTTP/1.1 426 Upgrade Required\r\n\r\n"));
console.log(model.url);
process.stdin.on("end", () => process.exit()).resume();
