// How the plugins for opencode's terminal interface reach the proxy, which finds all the words.

import { readFileSync } from "node:fs";

export const POLL_MS = 1_000;
const COMMAND_MS = 90_000; // `now` waits for its probe.

/** The answer is empty while the proxy cannot be reached. */
export async function ask(what: string, body: object, ms = POLL_MS) {
  try {
    const { host, port, token } = JSON.parse(readFileSync(process.env.KEEPWARM_PROXY!, "utf8"));
    const response = await fetch(`http://${host}:${port}/_keepwarm/${what}`, {
      method: "POST",
      headers: { authorization: `Bearer ${token}` },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(ms),
    });
    return await response.json();
  } catch {
    return {};
  }
}

type Dialog = (title: string, options: { title: string; value: string }[]) => Promise<string | undefined>;

/** Carries out `/keepalive`, and returns a toast. With no options, the dialog takes a typed answer. */
export async function command(session_id: string, text: string, dialog: Dialog) {
  const answers: (string | null)[] = [];
  for (;;) {
    const { question, ok, text: said } = await ask("agent/command", { session_id, text, answers }, COMMAND_MS);
    const message = said ?? "keepwarm is not answering";
    if (!question) return { message, variant: ok ? "info" : "warning", duration: 10_000 };
    const options = question.options.map((title: string) => ({ title, value: title }));
    answers.push((await dialog(question.title, options)) ?? null);
  }
}
