// Adds a token, which the conformance runner can't send, and changes nothing else: PORT TOKEN.
// Prints its own port.

import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";

const [port, token] = process.argv.slice(2);

const proxy = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${token}`];
  const onward = request({ host: "127.0.0.1", port, method: incoming.method, path: incoming.url, headers });
  onward.on("response", (answer) => {
    pipeline(answer, outgoing.writeHead(answer.statusCode ?? 502, answer.rawHeaders), () => {});
  });
  pipeline(incoming, onward, (error) => error && outgoing.destroy());
});
proxy.listen(0, "127.0.0.1", () => console.log((proxy.address() as AddressInfo).port));
