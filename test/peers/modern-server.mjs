// A server of both generations on the official SDK. The reference servers speak only the older one.
import { McpServer, acceptedContent, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const text = (value) => ({ content: [{ type: "text", text: value }] });
const inputSchema = z.object({ id: z.string() });

serveStdio(() => {
  const server = new McpServer({ name: "modern", version: "1" });
  server.registerTool("read", { inputSchema }, async ({ id }, ctx) => {
    const answer = acceptedContent(ctx.mcpReq.inputResponses, "who");
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    return answer ? text(`${id} for ${answer.name}`) : inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who?", requestedSchema }) } });
  });
  server.registerTool("write", { inputSchema, outputSchema: inputSchema }, async ({ id }) => ({ ...text(`wrote ${id}`), structuredContent: { id } }));
  server.registerTool("unmapped", { inputSchema }, async () => text("ran"));
  server.registerPrompt("prompt", {}, async () => ({ messages: [] }));
  return server;
});
