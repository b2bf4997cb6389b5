// The store words its refusals for programmers and the command line. These are the console's words for them.

const PLAIN_WORDS = {
  FORBIDDEN: "Your role does not allow this. Ask an administrator for a token that does.",
  TASK_ENDED: "This task has already ended.",
  NOT_BLOCKED: "This task is no longer blocked.",
  REQUEST_NOT_FOUND: "The task has no such request.",
  CALL_NOT_FOUND: "The task has no such call whose outcome is unknown.",
};

// What takes the place of each command that a refused retry suggests.
const REMEDIES = {
  fork: "You can fork it on its own page.",
  resolve: "Record that on its “outcome unknown” card, and then retry.",
  resume: "Resume it on its “blocked” card.",
  retry: "Retry the topmost task that failed.",
  send: "Send it a new message on its own page.",
};

export function plainWords({ reason, message }) {
  const [, why, command] = (reason === "NOT_RETRYABLE" && /^Task .+? cannot be retried: (.+?)\. Instead: .*?noeta (\w+)/s.exec(message)) || [];
  // Where a workflow is forked decides which effects repeat, so the store's advice on that is kept whole.
  const namesForkPoint = command === "fork" && message.includes(" --through ");
  return why && !namesForkPoint ? `This cannot be retried: ${why}. ${REMEDIES[command] ?? ""}`.trim() : (PLAIN_WORDS[reason] ?? message);
}
