/** @jsxImportSource @opentui/solid */
// keepwarm's plugin for opencode 1's terminal interface: a status line and /keepalive.

import { createSignal } from "solid-js";
import { ask, command, POLL_MS } from "../ask.ts";

async function tui(api: any) {
  const [line, setLine] = createSignal("");
  const shown = () => api.route.current.params?.sessionID ?? "";
  // While a subagent is looked at, the user is still in its parent's session.
  const session = () => api.state.session.get?.(shown())?.parentID ?? shown();

  const timer = setInterval(async () => {
    setLine((await ask("agent/line", { session_id: session(), model: "" })).line ?? "");
  }, POLL_MS);
  api.lifecycle.onDispose(() => clearInterval(timer));

  api.event.on("session.compacted", (event: any) =>
    ask("signal/compacted", { session_id: event.properties.sessionID }),
  );

  function dialog(title: string, options: object[], placeholder = "") {
    const { DialogPrompt, DialogSelect } = api.ui;
    return new Promise<string | undefined>((answer) => {
      const menu = () => <DialogSelect title={title} options={options} onSelect={(it: any) => answer(it.value)} />;
      const prompt = () => <DialogPrompt title={title} placeholder={placeholder} onConfirm={answer} />;
      api.ui.dialog.replace(options.length ? menu : prompt, () => answer(undefined));
    }).finally(() => api.ui.dialog.clear());
  }

  async function run() {
    const text = await dialog("keepwarm", [], "status, hold 45m, done…");
    if (text !== undefined) api.ui.toast(await command(session(), text, dialog));
  }

  const entry = { name: "keepwarm.keepalive", title: "Show or steer keepwarm", namespace: "palette" };
  api.keymap.registerLayer({ commands: [{ ...entry, slashName: "keepalive", run }] });
  api.slots.register({
    slots: { app_bottom: () => <text fg={api.theme.current.textMuted}>{`  ${line()}`}</text> },
  });
}

export default { id: "keepwarm", tui };
