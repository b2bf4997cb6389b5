// Runs one task, prints its tool calls and its answer, and asks before a call that needs approval.
import { createInterface } from "node:readline";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { Decision } from "./gen/noeta/v1/inbox_pb.js";
import { Follow, StoreService } from "./gen/noeta/v1/store_service_pb.js";
import type { CreateResponse, Outcome, WatchResponse } from "./gen/noeta/v1/store_service_pb.js";
import { TaskStatus, WaitOn } from "./gen/noeta/v1/task_pb.js";

// A model's text must not drive the terminal.
function show(...words: string[]) {
  console.log(words.join(" ").replace(/[^\P{Cc}\n\t]/gu, "\uFFFD"));
}

async function follow(stream: AsyncIterable<CreateResponse | WatchResponse>): Promise<Outcome> {
  for await (const { update } of stream) {
    if (update.case === "outcome") return update.value;
    if (update.case !== "page") continue;
    for (const { event } of update.value.events) {
      const call = event?.type.case === "toolStarted" && event.type.value.call;
      // Kept as text: JSON.parse would round an integer above 2^53.
      if (call) show("call:", call.name, call.inputJson);
    }
  }
  throw new Error("the stream ended before the outcome");
}

async function run(agent?: string, text?: string) {
  if (!agent || !text) throw new Error("usage: NOETA_TOKEN=... [NOETA_STORE=HOST:PORT] client AGENT TEXT");
  const baseUrl = `http://${process.env.NOETA_STORE || "127.0.0.1:7470"}`;
  const store = createClient(StoreService, createGrpcTransport({ baseUrl }));
  const auth = { headers: { authorization: `Bearer ${process.env.NOETA_TOKEN ?? ""}` } };
  const typed = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

  const input = { case: "text", value: text } as const;
  let outcome = await follow(store.create({ agent, input, config: { oneShot: true }, follow: Follow.EVENTS }, auth));

  while (outcome.pending[0]?.on === WaitOn.APPROVAL) {
    const { taskId, requestId, tool, inputJson } = outcome.pending[0];
    show("allow", tool, inputJson, "[y/N]");
    const decision = (await typed.next()).value?.trim().toLowerCase() === "y" ? Decision.ALLOW : Decision.DENY;
    const kind = { case: "answer", value: { requestId, decision } } as const;
    // The request may be a child's, so post to its task and go on watching our own.
    for await (const _accepted of store.post({ taskId, item: { case: "body", value: { kind } } }, auth));
    const rest = { taskId: outcome.taskId, afterSeq: outcome.lastSeq, follow: Follow.EVENTS };
    outcome = await follow(store.watch(rest, auth));
  }
  if (outcome.status !== TaskStatus.DONE) {
    throw new Error(`task ${outcome.taskId} is ${TaskStatus[outcome.status]} ${JSON.stringify(outcome.error)}`);
  }
  show("answer:", outcome.answer);
}

const code = await run(process.argv[2], process.argv[3]).then(
  () => 0,
  (error: Error) => (console.error(error.message), 1),
);
// The connection and standard input would keep the process alive.
process.stdout.write("", () => process.exit(code));
