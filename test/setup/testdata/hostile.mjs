// A server that puts terminal controls into every text that it can.
import { createInterface } from "node:readline";

const text = "\x1b[2J\x9b2J\u202e\x7f\rmoved";
const error = { code: -1, message: text + "\nforged" };
console.error(text + "\r\nplain é");
console.log(text);
const results = {
  initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: text, version: "1" } },
  "tools/list": {
    tools: [text, "get", "fail"].map((name) => ({
      name, description: text + process.argv[2], annotations: { readOnlyHint: true }, inputSchema: { type: "object" },
    })),
  },
  "tools/call": { content: [{ type: "text", text }] },
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const fails = process.argv[2] === "fail" || params?.name === "fail";
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(fails ? { error } : { result: results[method] }) }));
}
