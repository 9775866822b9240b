// A server of both generations, since the everything server speaks only the
// legacy one. Its tools are named and shaped like that server's.
// node http-server.mjs stdio | http (which prints its URL)
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer, acceptedContent, createMcpHandler, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const say = (text) => ({ content: [{ type: "text", text }] });
let handler;

function newServer() {
  const server = new McpServer({ name: "both-generations", version: "1" });
  const message = z.string().meta({ "x-mcp-header": "Message" });
  server.registerTool("echo", { inputSchema: z.object({ message }) }, ({ message }) => say(`Echo: ${message}`));
  server.registerTool("get-env", {}, () => say("this tool is not mapped"));

  const pace = z.object({ duration: z.number(), steps: z.number() });
  server.registerTool("trigger-long-running-operation", { inputSchema: pace }, async ({ duration, steps }, { mcpReq }) => {
    for (let progress = 1; progress <= steps; progress++) {
      await sleep((duration * 1000) / steps, null, { signal: mcpReq.signal });
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken: mcpReq._meta.progressToken, progress, total: steps } });
    }
    return say("Long running operation completed");
  });

  const requestedSchema = z.object({ name: z.string() });
  server.registerTool("trigger-elicitation-request", {}, ({ mcpReq }) => {
    const answer = acceptedContent(mcpReq.inputResponses, "who", requestedSchema);
    return answer ? say(`Name: ${answer.name}`) : inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who?", requestedSchema }) } });
  });

  server.registerTool("change-tools", {}, async () => {
    await (handler ? handler.notify.toolsChanged() : server.sendToolListChanged());
    return say("changed");
  });
  return server;
}

if (process.argv[2] === "stdio") {
  serveStdio(newServer);
} else {
  handler = createMcpHandler(newServer);
  const http = createServer(async (request, response) => {
    const closed = new AbortController();
    response.on("close", () => closed.abort());
    const { method, headers } = request;
    const body = method === "POST" ? request : undefined;
    const reply = await handler.fetch(new Request(`http://${headers.host}${request.url}`, { method, headers, body, duplex: "half", signal: closed.signal }));
    response.writeHead(reply.status, Object.fromEntries(reply.headers));
    if (reply.body) Readable.fromWeb(reply.body, { signal: closed.signal }).on("error", () => {}).pipe(response);
    else response.end();
  });
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
}
