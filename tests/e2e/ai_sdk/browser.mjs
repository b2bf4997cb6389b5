// Stands for a page with `useChat`: the manual's `openChat` on the `ai` package, run by one JSON command a line.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const ai = createRequire(`${process.argv[2]}/`)("ai");
const changes = new EventEmitter();
const changed = () => changes.emit("change");
let chat, stop, state, origin, finishes, cut;

class Chat extends ai.AbstractChat {
  constructor(options) {
    super({
      ...options,
      state,
      onToolCall() {
        throw new Error("the browser was asked to run a tool");
      },
      onFinish(finish) {
        options.onFinish(finish);
        finishes.push(finish.finishReason ?? null);
        changed();
      },
    });
  }
}

class Transport extends ai.DefaultChatTransport {
  fetch = breakableFetch;
}

const manual = readFileSync(new URL("../../../docs/ai-sdk.md", import.meta.url), "utf8");
const [, source] = manual.match(/export (function openChat.*?)```/s);
const openChat = new Function("Chat", "DefaultChatTransport", "isDecided", "fetch", `return ${source}`)(
  Chat,
  Transport,
  ai.lastAssistantMessageIsCompleteWithApprovalResponses,
  breakableFetch,
);

// A browser reports a lost connection as this TypeError.
async function breakableFetch(url, options) {
  const response = await fetch(new URL(url, origin), options);
  if (!response.ok || !response.body) return response;
  const line = new TransformStream({ start: (out) => (cut = () => out.error(new TypeError("network error"))) });
  return new Response(response.body.pipeThrough(line), response);
}

async function until(condition) {
  while (!condition()) await once(changes, "change");
}

async function finishOf(action) {
  const before = finishes.length;
  await action();
  await until(() => finishes.length > before);
}

const commands = {
  async load(api) {
    await chat?.stop();
    const messages = await (await fetch(`${api}/one`)).json();
    if (messages.length) await ai.validateUIMessages({ messages });
    state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
        changed();
      },
    };
    finishes = [];
    origin = api;
    ({ chat, stop } = openChat("one", messages, {}));
  },
  send: (message) => chat.sendMessage(message),
  begin: (message) => void chat.sendMessage(message),
  resume: () => chat.resumeStream(),
  rejoin: () => void chat.resumeStream(),
  regenerate: () => chat.regenerate(),
  stop: () => stop(),
  close: () => chat.stop(),
  cut: () => finishOf(cut),
  choose: (response) => chat.addToolApprovalResponse(response),
  decide: (response) => finishOf(() => chat.addToolApprovalResponse(response)),
  sees: (words) => until(() => JSON.stringify(chat.lastMessage).includes(words)),
  finished: (count) => until(() => finishes.length >= count),
  async read() {
    const stream = await chat.transport.reconnectToStream({ chatId: "one" });
    let last = null;
    if (stream) for await (last of ai.readUIMessageStream({ stream, terminateOnError: true }));
    return last;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, argument] = JSON.parse(line);
  const result = await commands[name](argument);
  console.log(JSON.stringify({ result, messages: chat.messages, error: chat.error?.message ?? null, finishes }));
}
