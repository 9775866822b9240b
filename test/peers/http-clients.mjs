// Takes the TypeScript clients through a gate, whose server speaks GENERATION:
// node http-clients.mjs GENERATION http URL TOKEN
// node http-clients.mjs GENERATION stdio COMMAND ARG...
import assert from "node:assert/strict";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HTTP1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [generation, kind, target, ...rest] = process.argv.slice(2);
const modern = generation === "2026-07-28";
const first = {
  Client: Client1, Stdio: Stdio1, HTTP: HTTP1, elicit: ElicitRequestSchema, sample: CreateMessageRequestSchema,
  call: (client, params, options) => client.callTool(params, undefined, options),
};
const second = {
  Client: v2.Client, Stdio: StdioClientTransport, HTTP: v2.StreamableHTTPClientTransport, elicit: "elicitation/create", sample: "sampling/createMessage",
  call: (client, params, options) => client.callTool(params, options),
};
const negotiating = (mode) => ({ ...second, options: { versionNegotiation: { mode } } });
const clients = modern
  ? { "2.x-auto": negotiating("auto"), "2.x-pinned": negotiating({ pin: generation }) }
  : { "1.x": first, "2.x-legacy": second, "2.x-auto": negotiating("auto") };

async function exercise(name, sdk) {
  const client = new sdk.Client({ name, version: "1" }, { capabilities: { elicitation: {}, sampling: {} }, ...sdk.options });
  client.setRequestHandler(sdk.elicit, () => ({ action: "accept", content: { name } }));
  client.setRequestHandler(sdk.sample, () => ({ model: "m", role: "assistant", content: { type: "text", text: `sampled by ${name}` } }));
  await client.connect(kind === "http"
    ? new sdk.HTTP(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } } })
    : new sdk.Stdio({ command: target, args: rest, env: process.env }));
  if (sdk !== first) assert.equal(client.getNegotiatedProtocolVersion(), generation);
  const call = async (name, args = {}, options) => JSON.stringify(await sdk.call(client, { name, arguments: args }, options));

  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  assert.ok(tools.includes("echo") && !tools.includes("get-env"), tools.join());
  assert.match(await call("echo", { message: ` é ${name}` }), new RegExp(`Echo:  é ${name}`));
  assert.match(await call("get-env"), /The gate refused this call/);
  assert.match(await call("trigger-elicitation-request"), new RegExp(`Name: ${name}`));

  // The first report cancels the call, so this shows progress too.
  const cancel = new AbortController();
  const slow = call("trigger-long-running-operation", { duration: 600, steps: 6000 }, { signal: cancel.signal, onprogress: () => cancel.abort() });
  await assert.rejects(slow);
  assert.ok(cancel.signal.aborted);

  if (modern) {
    const changed = new Promise((resolve) => client.setNotificationHandler("notifications/tools/list_changed", resolve));
    await client.listen({ toolsListChanged: true });
    await call("change-tools");
    await changed;
  } else {
    assert.match(await call("trigger-sampling-request", { prompt: "p" }), new RegExp(`sampled by ${name}`));
  }
  await client.close();
  console.log(`ok ${name}`);
}

await Promise.all(Object.entries(clients).map(([name, sdk]) => exercise(name, sdk)));
