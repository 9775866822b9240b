// Runs steps through one of the official TypeScript clients, and prints what came back.
// usage: node client.mjs v1|legacy|auto|modern STEPS_JSON COMMAND ARG...
const [generation, steps, command, ...args] = process.argv.slice(2);
const info = { name: "test-host", version: "1" };
const capabilities = { roots: { listChanged: true }, sampling: {}, elicitation: {} };
const launch = { command, args, env: process.env, stderr: "inherit" };
const seen = { asked: [], progress: 0, results: [] };

const answers = {
  "roots/list": { roots: [{ uri: "file:///" }] },
  "sampling/createMessage": { role: "assistant", model: "none", content: { type: "text", text: "sampled by the host" } },
  "elicitation/create": { action: "accept", content: { name: "typed by the user", approve: true } },
};
const answer = (method) => async () => (seen.asked.push(method), answers[method]);
const onprogress = () => seen.progress++;

let client, call;
if (generation === "v1") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const types = await import("@modelcontextprotocol/sdk/types.js");
  client = new Client(info, { capabilities });
  client.setRequestHandler(types.ListRootsRequestSchema, answer("roots/list"));
  client.setRequestHandler(types.CreateMessageRequestSchema, answer("sampling/createMessage"));
  client.setRequestHandler(types.ElicitRequestSchema, answer("elicitation/create"));
  await client.connect(new StdioClientTransport(launch));
  call = (step) => client.callTool(step, undefined, { onprogress });
} else {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const mode = generation === "modern" ? { pin: "2026-07-28" } : generation;
  client = new Client(info, { capabilities, versionNegotiation: { mode } });
  for (const method in answers) client.setRequestHandler(method, answer(method));
  await client.connect(new StdioClientTransport(launch));
  call = (step) => client.callTool(step, { onprogress });
}

seen.capabilities = Object.keys(client.getServerCapabilities()).sort();
seen.tools = (await client.listTools()).tools.map((tool) => tool.name).sort();
for (const step of JSON.parse(steps)) {
  const result = await call(step);
  seen.results.push({ isError: result.isError === true, text: result.content.map((part) => part.text).join("\n") });
}
await client.close();
console.log(JSON.stringify(seen));
