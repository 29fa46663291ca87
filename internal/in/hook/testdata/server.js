// An MCP server whose tools succeed, report an error, and fail in the protocol.
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  let reply = { error: { code: -32601, message: "broken" } };
  if (method === "initialize") {
    reply = { result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } } };
  } else if (method === "tools/list") {
    const tools = ["good", "bad", "broken"].map((name) => ({ name, description: name, inputSchema: { type: "object", properties: {} } }));
    reply = { result: { tools } };
  } else if (method === "tools/call" && params.name !== "broken") {
    reply = { result: { content: [{ type: "text", text: "said" }], isError: params.name === "bad" } };
  }
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
