// Takes the TypeScript clients of both generations through atg's tools, over
// both transports: node atg-clients.mjs ATG_BINARY URL
import assert from "node:assert/strict";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HTTP1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [command, url] = process.argv.slice(2);
const second = { Client: v2.Client, Stdio: StdioClientTransport, HTTP: v2.StreamableHTTPClientTransport };
const clients = {
  "1.x": { Client: Client1, Stdio: Stdio1, HTTP: HTTP1 },
  "2.x-legacy": { ...second, revision: "2025-11-25" },
  "2.x-auto": { ...second, revision: "2026-07-28", options: { versionNegotiation: { mode: "auto" } } },
  "2.x-pinned": { ...second, revision: "2026-07-28", options: { versionNegotiation: { mode: { pin: "2026-07-28" } } } },
};

async function exercise(client, work_id) {
  // Once it has the list, a client checks each result against its output schema.
  const { tools } = await client.listTools();
  assert.deepEqual(Object.fromEntries(tools.map((tool) => [tool.name, tool.annotations.readOnlyHint])), {
    check_usage: true, list_checkpoints: true, load_checkpoint: true, mark_done: false, save_checkpoint: false,
  });
  for (const tool of tools) {
    assert.match(tool.description, /^Call this/);
    assert.equal(tool.outputSchema.type, "object");
    // The schema names just the arguments that the tool reads.
    const refusal = await client.callTool({ name: tool.name, arguments: { nonsense: 1 } });
    assert.equal(refusal.isError, true);
    const taken = refusal.content[0].text.match(/this tool takes (.*?)\./)[1].split(", ");
    assert.deepEqual(taken.sort(), Object.keys(tool.inputSchema.properties).sort());
  }
  const call = async (name, args) => {
    const result = await client.callTool({ name, arguments: args });
    assert.deepEqual(JSON.parse(result.content[0].text), result.structuredContent);
    return result.structuredContent;
  };

  assert.equal((await call("check_usage", {})).reason, "no_limit_data");
  assert.equal((await call("check_usage", { remaining_requests: 0 })).retry_after_seconds, null);
  const headers = { "x-ratelimit-remaining-tokens": "5", "x-ratelimit-limit-tokens": 9000, "retry-after-ms": 250, "retry-after": "?" };
  const advice = await call("check_usage", { estimated_tokens: 100, headers });
  assert.equal(advice.retry_after_seconds, 0.25);
  const data = { done: ["<é>"] };
  const { id } = await call("save_checkpoint", { work_id, data, token_snapshot: advice });
  const { checkpoint } = await call("load_checkpoint", { work_id });
  assert.deepEqual([checkpoint.id, checkpoint.data, checkpoint.integrity_ok], [id, data, true]);
  assert.equal((await call("list_checkpoints", {})).items[0].work_id, work_id);
  assert.equal((await call("mark_done", { work_id })).updated, true);
  assert.equal((await call("load_checkpoint", { work_id })).status, "not_found");
}

for (const [name, { Client, Stdio, HTTP, options, revision }] of Object.entries(clients)) {
  const transports = { stdio: new Stdio({ command, env: process.env }), http: new HTTP(new URL(url)) };
  for (const [kind, transport] of Object.entries(transports)) {
    const client = new Client({ name: "atg-test", version: "1" }, options);
    await client.connect(transport);
    if (revision) assert.equal(client.getNegotiatedProtocolVersion(), revision);
    await exercise(client, `${name}/${kind}`);
    await client.close();
    console.log(`ok ${name}/${kind}`);
  }
}
