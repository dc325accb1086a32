// Runs the MCP project's "everything" server as it is, but on loopback only: PORT (0 for any).
// Prints its port.

import { Server } from "node:http";
import type { AddressInfo } from "node:net";

const listen: (options: object, ready: () => void) => Server = Server.prototype.listen;
Server.prototype.listen = function (this: Server) {
  const announce = () => process.stdout.write(`${(this.address() as AddressInfo).port}\n`);
  return listen.call(this, { host: "127.0.0.1", port: Number(process.argv[2]) }, announce);
};
console.log = () => {};

const server = "@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js";
await import(server);
