/** @jsxImportSource @opentui/solid */
// keepwarm's plugin for opencode 2's terminal interface: a status line and /keepalive.

import { createSignal } from "solid-js";
import { ask, command, POLL_MS } from "../../ask.ts";

function setup(ctx: any) {
  const [line, setLine] = createSignal("");
  // While a subagent is looked at, the user is still in its parent's session.
  const shown = () => {
    const { sessionID } = ctx.ui.router.current();
    return sessionID ? ctx.data.session.root(sessionID) : "";
  };

  // A session in another tab is still in use. The user has left it only once that is closed.
  let open: string[] = [];
  function reportClosedSessions() {
    const now = [shown(), ...ctx.ui.tabs.list().map((tab: any) => tab.sessionID)];
    for (const id of new Set(open)) {
      if (id && !now.includes(id)) ask("signal/exited", { session_id: id });
    }
    open = now;
  }

  const timer = setInterval(async () => {
    reportClosedSessions();
    setLine((await ask("agent/line", { session_id: shown() })).line ?? "");
  }, POLL_MS);

  const stopListening = ctx.data.on("session.compaction.ended", (event: any) =>
    ask("signal/compacted", { session_id: event.data.sessionID }),
  );

  const dialog = (title: string, options: object[]) =>
    options.length ? ctx.ui.dialog.select({ title, options }) : ctx.ui.dialog.prompt({ title });
  const entry = {
    id: "keepwarm.keepalive",
    title: "Show or steer keepwarm",
    palette: true,
    slash: { name: "keepalive", arguments: true },
    run: async (text = "") => ctx.ui.toast.show(await command(shown(), text, dialog)),
  };
  ctx.keymap.layer(() => ({ mode: "global", commands: [entry] }));
  ctx.ui.slot({
    append: "app",
    // A history that fills the screen would otherwise squeeze the line out.
    render: () => <text flexShrink={0} fg={ctx.theme.text.muted}>{`  ${line()}`}</text>,
  });

  return () => {
    clearInterval(timer);
    stopListening();
  };
}

export default { id: "keepwarm", setup };
