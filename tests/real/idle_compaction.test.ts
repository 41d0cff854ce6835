// For `claude plugin test`, since Claude Code's own timer for this takes 54 real minutes.
import { expect, test } from "claude-code/testing";

const MESSAGES = [{ role: "user", text: "Good morning.", toolUses: [] }];

/** Starts the mod beside a keepwarm that gives this answer about an idle compaction. */
async function start($, on, answer) {
  const link = { port: 9, token: "t" };
  on("env.get", (_, { name }) => ({ value: name === "KEEPWARM_PROXY" ? "link" : undefined }));
  on("clock.sleep", () => new Promise(() => {}));
  on("fs.exists", () => ({ value: true }));
  on("fs.read", () => ({ value: JSON.stringify(link) }));
  on("session.id", () => ({ value: "s" }));
  on("http.fetch", (_, { url }) => {
    const text = JSON.stringify(url.endsWith("/idle_compaction") ? answer : {});
    return { value: { ok: true, status: 200, headers: {}, text } };
  });
  on("session.start", (_, { cwd }) => ({ cwd }));
  on("turn.start", (_, { turnId }) => ({ turnId }));
  on("session.compact", () => ({ messages: MESSAGES }));
  await $.session.start({ cwd: "/", surface: "terminal", isInteractive: true });
}

const compact = ($, trigger) => $.session.compact({ trigger, messages: MESSAGES });

test("during a hold, only an idle compaction is skipped", async ($, on) => {
  await start($, on, { skip: "held" });
  expect((await compact($, "auto")).skip).toBe("held");
  expect((await compact($, "manual")).skip).toBeUndefined();
  await $.turn.start({ text: "Go on.", turnId: "t" });
  expect((await compact($, "auto")).skip).toBeUndefined();
});

test("with no hold, it goes ahead", async ($, on) => {
  await start($, on, {});
  expect((await compact($, "auto")).messages).toHaveLength(1);
});
