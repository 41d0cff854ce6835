// keepwarm's Pi extension. It tells the proxy what Pi is doing, and does what the proxy answers.
// Its own words are only for when no proxy can speak.

import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Detour, spareLoopback } from "./detour.ts";
import { ignore, ProxyClient, type Run } from "./proxy.ts";

const PATIENCE_MS = 3_000; // The longest that a model call waits for a hung proxy.
const POLL_MS = 5_000;
const COMMAND_MS = 90_000; // `now` waits for its probe.
const RETRY_MS = 1_000;

// Pi loads extensions afresh for each session and reload. The proxy outlasts them.
type Shared = { run?: Run; proxy?: ProxyClient };
const shared: Shared = ((globalThis as any)[Symbol.for("keepwarm")] ??= {});

/** `python` is given by the installed loader. Under `keepwarm run`, that copy stands aside. */
export default function (pi: ExtensionAPI, python?: string) {
  if (process.env.KEEPWARM_PI) shared.run = JSON.parse(process.env.KEEPWARM_PI);
  delete process.env.KEEPWARM_PI; // A Pi that this one starts is not part of the run.
  if (Boolean(python) === Boolean(shared.run)) return;

  const detour = new Detour(pi, shared.run?.routes);
  const ended = new AbortController();
  let proxy: ProxyClient;
  let current: ExtensionContext;
  let ready: Promise<unknown> = Promise.resolve();
  let running = false;
  let prompted = false;
  let lastCallProxied = false;
  let piIsWarming = false;

  async function ask(what: string, fields = {}, ms = PATIENCE_MS, background = false) {
    const session = current.sessionManager.getSessionId();
    const body = { session, model: detour.describe(current), ...fields };
    const signal = AbortSignal.any([AbortSignal.timeout(ms), ended.signal]);
    return proxy.ask(what, body, { signal, background });
  }

  const tell = (signal: string) => ask("signal", { signal }).then(ignore, ignore);

  /** Before each model call, since a restarted proxy has forgotten the route. */
  async function attach(signal?: string) {
    const model = current.model;
    try {
      const { route } = await ask("attach", { signal });
      const url = await proxy.url();
      if (current.model?.id !== model?.id || current.model?.provider !== model?.provider) return;
      const isEarly = !signal && detour.lastsOneCall(current);
      detour.through(current, route && !isEarly ? `${url}/${route}` : undefined);
    } catch {
      if (ended.signal.aborted) return;
      detour.through(current, undefined); // This call goes direct.
    }
  }

  /** Keeps the footer current, and fetches the tokens that probes wait for. */
  async function poll() {
    let shown: string | undefined;
    let failures = 0;
    while (!ended.signal.aborted) {
      let footer = shown;
      try {
        const answer = await ask("poll", {}, POLL_MS, true);
        [footer, failures] = [answer.footer, 0];
        if (answer.warning) current.ui.notify(answer.warning, "warning");
        for (const provider of answer.tokens) {
          await ask("token", { provider, token: await tokenOf(current, provider) }, POLL_MS, true);
        }
      } catch (error) {
        if (ended.signal.aborted) return;
        detour.through(current, undefined);
        // One failure may only mean that Pi itself was suspended.
        if (++failures > 1) footer = `keepwarm: ${(error as Error).message}; requests go direct`;
        await sleep(RETRY_MS, undefined, { ref: false });
      }
      if (footer !== shown) current.ui.setStatus("keepwarm", (shown = footer));
    }
  }

  async function command(text: string) {
    const { ui } = current;
    const answers: (string | null)[] = [];
    try {
      for (;;) {
        const { question, notices } = await ask("command", { text, answers }, COMMAND_MS);
        if (!question) return show(notices);
        const { title, options } = question;
        answers.push((await (options.length ? ui.select(title, options) : ui.input(title))) ?? null);
      }
    } catch (error) {
      if (ended.signal.aborted) return;
      ui.notify(`keepwarm: ${(error as Error).message}; try again`, "error");
      await attach();
    }
  }

  function show(notices: { text: string; level: "info" | "warning" | "error" }[]) {
    for (const { text, level } of notices) current.ui.notify(text, level);
  }

  async function greet() {
    const commands = pi.getCommands().map(({ name }) => name);
    const answer = await ask("hello", { commands }, COMMAND_MS, true);
    show(answer.notices);
    if (answer.command) await command(answer.command);
  }

  // Nothing here is awaited: Pi would not start, nor an RPC client be heard, until it was done.
  pi.on("session_start", (event, ctx) => {
    current = ctx;
    spareLoopback();
    proxy = shared.proxy ??= new ProxyClient(shared.run ?? python!);
    ready = proxy.started().then(() => attach()).catch(ignore);
    ready.then(poll).catch(ignore);
    if (event.reason === "startup" && ctx.hasUI) ready.then(greet).catch(ignore);
  });

  pi.on("session_shutdown", async (event) => {
    if (event.reason !== "reload") await tell("exited");
    ended.abort();
    detour.end(current);
  });

  pi.on("input", () => {
    prompted = true;
  });

  // Pi calls each request a turn, even one that only brings a tool's result.
  pi.on("turn_start", async () => {
    const signal = prompted || !running ? "turn_started" : "turn_continued";
    [running, prompted, piIsWarming] = [true, false, false];
    await ready;
    await attach(signal);
  });

  pi.on("agent_settled", () => {
    running = false;
    return tell("settled");
  });

  pi.on("model_select", async () => {
    detour.end(current);
    await ready;
    await tell("model_changed");
    await attach();
  });

  pi.on("session_before_compact", () => tell("compacting"));
  pi.on("session_compact", () => tell("compacted"));
  pi.on("session_compact_failed", () => tell(running ? "turn_continued" : "settled"));

  pi.on("before_provider_headers", (event, ctx) => {
    if (!piIsWarming) lastCallProxied = detour.taken(ctx); // Pi's warmer repeats the last call.
    piIsWarming = false;
    if (lastCallProxied) event.headers["x-keepwarm-session"] = ctx.sessionManager.getSessionId();
  });

  pi.on("cache_warming_decision", async (event) => {
    const answer = await ask("warmer").catch(ignore);
    piIsWarming = !answer?.stop && event.action === "warm";
    return answer?.stop ? { action: "stop" } : undefined;
  });

  pi.registerCommand("keepalive", {
    description: "Show or steer keepwarm",
    getArgumentCompletions: (text) => ask("complete", { text }).then(({ items }) => items, () => null),
    handler: (text) => ready.then(() => command(text)),
  });
}

/** Pi refreshes the token first if that is due. */
async function tokenOf(ctx: ExtensionContext, provider: string) {
  const auth = (await ctx.modelRegistry.getProviderAuth(provider).catch(ignore))?.auth;
  return auth?.headers?.Authorization?.replace(/^Bearer /, "") ?? auth?.apiKey ?? null;
}
