// Runs the reference everything server over Streamable HTTP. It would listen on
// every interface, so this gives it a free loopback port, and prints its URL.
import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => process.stdout.write(`http://127.0.0.1:${this.address().port}/mcp\n`));
};
console.log = () => {};
await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");
