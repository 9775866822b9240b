// A server whose tools come from its environment, so that a test can change them.
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { TOOLS, REPORT } = process.env;
if (REPORT) writeFileSync(REPORT, JSON.stringify({ cwd: process.cwd(), args: process.argv.slice(2), env: process.env }));
const id = { type: "object", properties: { id: { type: "string" } }, required: ["id"] };
const tools = TOOLS ? JSON.parse(TOOLS) : [
  { name: "get", description: process.env.DESCRIPTION ?? "Gets.", inputSchema: id, annotations: { readOnlyHint: true } },
  { name: "put", inputSchema: id },
];
const results = {
  initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "docs", version: "1" } },
  "tools/list": { tools },
  "tools/call": { content: [{ type: "text", text: `done ${process.env.API_TOKEN ?? ""}` }] },
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  const result = results[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result, error: result ? undefined : { code: -32601, message: "unknown" } }));
}
