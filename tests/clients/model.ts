// A mock model on loopback. It speaks Anthropic's Messages API, OpenAI's Responses API and Google's
// Gemini API, makes the tool calls of a script one a turn, and keeps what it is sent.

import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

/** A tool's name, without the prefix that a client gives it, and its arguments. It is the server's, unless it is the client's own. */
export type Call = [tool: string, input: object | string, isOwn?: boolean];
/** A part of a tool's result, in one shape for all APIs. */
export type Part = { text: string } | { image: string } | { other: unknown };
/** Chooses the next call from the results so far, or ends the conversation. */
export type Script = (results: Part[][]) => Call | undefined;

/** The name under which a client must know the server. */
export const SERVER = "playground";
const NAMESPACE = `mcp__${SERVER}`;

type Json = Record<string, any>;

interface Api {
  results(request: Json): Part[][];
  events(request: Json, id: string, call?: Call): Json[];
}

export interface Model {
  url: string;
  server: Server;
  /** The conversation's latest request, and the tool results in it. */
  request?: Json;
  results: Part[][];
  close(): void;
}

function parts(content: string | Json[]): Part[] {
  if (typeof content === "string") return [{ text: content }];
  return content.map((part) => {
    if (part.type === "text" || part.type === "input_text") return { text: part.text };
    if (part.type === "input_image") return { image: part.image_url };
    if (part.type !== "image") return { other: part };
    return { image: `data:${part.source.media_type};base64,${part.source.data}` };
  });
}

const messages: Api = {
  results: (request) =>
    request.messages
      .flatMap((message: Json) => message.content)
      .filter((block: Json) => block.type === "tool_result")
      .map((block: Json) => parts(block.content)),

  events(request, id, call) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const message = { id, type: "message", role: "assistant", model: request.model, content: [], usage };
    const content_block = call
      ? { type: "tool_use", id, name: call[2] ? call[0] : `${NAMESPACE}__${call[0]}`, input: {} }
      : { type: "text", text: "" };
    const delta = call
      ? { type: "input_json_delta", partial_json: JSON.stringify(call[1]) }
      : { type: "text_delta", text: "Done." };
    return [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

/** Most of Codex's models call tools from JavaScript, and see what that code passes on. */
function takesCode(request: Json): boolean {
  return [request, ...request.input]
    .flatMap((item: Json) => item.tools ?? [])
    .flatMap((tool: Json) => tool.tools ?? tool)
    .some((tool: Json) => tool.type === "custom" && tool.name === "exec");
}

function code([tool, input, isOwn]: Call): string {
  if (isOwn) return `text(JSON.stringify(await tools.${tool}(${JSON.stringify(input)})));`;
  return `const result = await tools.${NAMESPACE}__${tool}(${JSON.stringify(input)});
    for (const block of result.content) block.type === "image" ? image(block) : text(block.text ?? block);`;
}

const responses: Api = {
  results: (request) =>
    request.input
      .filter((item: Json) => /^(function|custom_tool)_call_output$/.test(item.type))
      .map((item: Json) => parts(item.output)),

  events(request, id, call) {
    let item: Json = { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done." }] };
    if (call && takesCode(request)) {
      item = { type: "custom_tool_call", call_id: id, name: "exec", input: code(call) };
    } else if (call) {
      const [name, input] = [call[0], JSON.stringify(call[1])];
      item = { type: "function_call", call_id: id, namespace: NAMESPACE, name, arguments: input };
    }
    return [
      { type: "response.created", response: { id } },
      { type: "response.output_item.done", item },
      { type: "response.completed", response: { id } },
    ];
  },
};

const gemini: Api = {
  results: (request) =>
    request.contents
      .flatMap((content: Json) => content.parts)
      .filter((part: Json) => part.functionResponse)
      .map((part: Json) => parts(JSON.stringify(part.functionResponse.response))),

  events(_request, _id, call) {
    const part = call ? { functionCall: { name: call[0], args: call[1] } } : { text: "Done." };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

/** By the end of the path. */
const APIS: Record<string, Api> = {
  "/v1/messages": messages,
  "/v1/responses": responses,
  ":streamGenerateContent": gemini,
};

export async function serve(script: Script): Promise<Model> {
  let turns = 0;
  const server = createServer(async (incoming, reply) => {
    const { pathname } = new URL(incoming.url ?? "", model.url);
    const api = Object.entries(APIS).find(([end]) => pathname.endsWith(end))?.[1];
    // Claude Code's first start checks that it has a connection.
    if (pathname.endsWith("/hello")) return void reply.end("{}");
    if (!api || incoming.method !== "POST") return void reply.writeHead(404).end();
    const request = (await json(incoming)) as Json;
    // Claude Code also asks things of its own, such as a title, and offers no tools then.
    let call: Call | undefined;
    if (request.input || request.tools?.length) {
      model.request = request;
      model.results = api.results(request);
      call = script(model.results);
    }
    reply.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of api.events(request, `turn_${++turns}`, call)) {
      if (event.type) reply.write(`event: ${event.type}\n`);
      reply.write(`data: ${JSON.stringify(event)}\n\n`);
    }
    reply.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const model: Model = { url: `http://127.0.0.1:${port}`, server, results: [], close: () => server.close() };
  return model;
}
