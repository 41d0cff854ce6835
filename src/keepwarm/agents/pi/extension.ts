// keepwarm's Pi extension. It tells the proxy what Pi is doing, and does what the proxy answers.
// Its own words are only for when no proxy can speak.

import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";

const PATIENCE_MS = 2_000; // The longest that a model call waits for a hung proxy.
const START_MS = 10_000;
const POLL_MS = 5_000;
const COMMAND_MS = 90_000; // `now` waits for its probe.
const RETRY_MS = 1_000;

type Proxy = { url: string; token: string };
type Run = { url: string; registry: string; routes: Record<string, string> };
type Shared = { run?: Run; proxy?: Promise<Proxy>; child?: ChildProcess };

// Pi loads extensions afresh for each session and reload. The proxy outlasts them.
const shared: Shared = ((globalThis as any)[Symbol.for("keepwarm")] ??= {});

/** `python` is given by the installed loader. Under `keepwarm run`, that copy stands aside. */
export default function (pi: ExtensionAPI, python?: string) {
  if (process.env.KEEPWARM_PI) shared.run = JSON.parse(process.env.KEEPWARM_PI);
  delete process.env.KEEPWARM_PI; // A Pi that this one starts is not part of the run.
  if (Boolean(python) === Boolean(shared.run)) return;

  const detour = new Detour(pi);
  const ended = new AbortController();
  let current: ExtensionContext;
  let ready: Promise<unknown> = Promise.resolve();
  let running = false;
  let lastCallProxied = false;
  let piIsWarming = false;

  async function connect() {
    if (shared.proxy) return;
    // Print mode would take the wait for its end, if nothing held the event loop open.
    const holdOpen = setTimeout(ignore, START_MS);
    shared.proxy = python ? startProxy(python) : findProxy(shared.run!);
    await shared.proxy.catch(ignore); // Whoever next asks it hears why it failed.
    clearTimeout(holdOpen);
  }

  async function ask(what: string, fields = {}, ms = PATIENCE_MS, background = false) {
    const session = current.sessionManager.getSessionId();
    const body = { session, model: detour.describe(current), ...fields };
    const signal = AbortSignal.any([AbortSignal.timeout(ms), ended.signal]);
    return post(await shared.proxy!, what, body, signal, background);
  }

  const tell = (signal: string) => ask("signal", { signal }).then(ignore, ignore);

  /** Before each model call, since a restarted proxy has forgotten the route. */
  async function attach(signal?: string) {
    const model = current.model;
    try {
      const { route } = await ask("attach", { signal });
      const { url } = await shared.proxy!;
      if (current.model?.id !== model?.id || current.model?.provider !== model?.provider) return;
      const isEarly = !signal && detour.lastsOneCall(current);
      detour.through(current, route && !isEarly ? `${url}/${route}` : undefined);
    } catch {
      if (ended.signal.aborted) return;
      detour.through(current, undefined);
      if (python) replaceProxy();
    }
  }

  // Until the new proxy is up, calls fail at once rather than wait for it.
  function replaceProxy() {
    if (shared.proxy === RESTARTING) return;
    shared.proxy = RESTARTING;
    const started = startProxy(python!);
    started.then(ignore, ignore).then(() => void (shared.proxy = started));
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
    const answer = await ask("hello", { commands: pi.getCommands().map(({ name }) => name) });
    show(answer.notices);
    if (answer.command) await command(answer.command);
  }

  // Nothing here is awaited: Pi would not start, nor an RPC client be heard, until it was done.
  pi.on("session_start", (event, ctx) => {
    current = ctx;
    spareLoopback();
    ready = connect().then(() => attach()).catch(ignore);
    ready.then(poll).catch(ignore);
    if (event.reason === "startup" && ctx.hasUI) ready.then(greet).catch(ignore);
  });

  pi.on("session_shutdown", async (event) => {
    if (event.reason !== "reload") await tell("exited");
    ended.abort();
    detour.end(current);
  });

  pi.on("turn_start", async () => {
    [running, piIsWarming] = [true, false];
    await ready;
    await attach("turn_started");
  });

  pi.on("agent_settled", () => {
    running = false;
    return tell("settled");
  });

  pi.on("model_select", async () => {
    detour.end(current);
    await ready;
    await attach();
  });

  pi.on("session_before_compact", () => tell("compacting"));
  pi.on("session_compact", () => tell("compacted"));
  pi.on("session_compact_failed", () => tell(running ? "turn_started" : "settled"));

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

/** The base URL that is registered in place of a provider's own, and the way back from it. */
class Detour {
  private pi: ExtensionAPI;
  private now?: { provider: string; url: string; proxied: boolean; own: Own };

  constructor(pi: ExtensionAPI) {
    this.pi = pi;
  }

  /** The current model as it would be without us. `--route` has the last word on its URL. */
  describe(ctx: ExtensionContext) {
    const { model, modelRegistry: registry } = ctx;
    if (!model) return null;
    const { provider, api } = model;
    const own = this.own(ctx);
    const registered = registry.getRegisteredProviderConfig(provider);
    const pinned =
      !own.urls.has(model.id) ||
      registry.getRegisteredNativeProvider(provider) ||
      registered?.streamSimple ||
      registered?.models?.some((each) => each.baseUrl);
    return {
      provider,
      api,
      url: shared.run?.routes[provider] ?? own.urls.get(model.id) ?? "",
      login: registry.isUsingOAuth(model),
      movable: !pinned,
      needs_http_proxy: Boolean(process.env.https_proxy || process.env.HTTPS_PROXY),
    };
  }

  /** With no `proxyUrl`, calls go straight to the provider. */
  through(ctx: ExtensionContext, proxyUrl: string | undefined) {
    const provider = ctx.model?.provider;
    const url = provider && (proxyUrl ?? shared.run?.routes[provider]);
    if (this.holds(ctx) && this.now!.url === url) return;
    this.end(ctx);
    if (!url || !this.describe(ctx)!.movable) return;
    this.now = { provider, url, proxied: Boolean(proxyUrl), own: this.own(ctx) };
    this.pi.registerProvider(provider, { baseUrl: url });
  }

  /** Whether the call that is now leaving goes to the proxy. */
  taken(ctx: ExtensionContext) {
    const now = this.now;
    if (!now?.proxied || ctx.model?.baseUrl !== now.url) return false;
    if (this.lastsOneCall(ctx)) this.through(ctx, undefined);
    return true;
  }

  /** A registered URL moves all of a provider's models, which is wrong if their URLs differ. */
  lastsOneCall(ctx: ExtensionContext) {
    return Boolean(ctx.model) && new Set(this.own(ctx).urls.values()).size > 1;
  }

  /** What another extension has registered for the provider stays. */
  end(ctx: ExtensionContext) {
    const now = this.now;
    this.now = undefined;
    const registered = now && ctx.modelRegistry.getRegisteredProviderConfig(now.provider);
    if (!now || registered?.baseUrl !== now.url) return;
    const { baseUrl: _, ...rest } = registered;
    const theirs = now.own.registeredUrl ? { ...rest, baseUrl: now.own.registeredUrl } : rest;
    this.pi.unregisterProvider(now.provider);
    if (Object.keys(theirs).length) this.pi.registerProvider(now.provider, theirs);
  }

  private holds({ model, modelRegistry }: ExtensionContext) {
    const registered = model && modelRegistry.getRegisteredProviderConfig(model.provider);
    return Boolean(this.now) && registered?.baseUrl === this.now!.url;
  }

  private own(ctx: ExtensionContext): Own {
    if (this.holds(ctx)) return this.now!.own;
    const { provider } = ctx.model!;
    const models = ctx.modelRegistry.getProvider(provider)?.getModels() ?? [];
    return {
      urls: new Map(models.map((model) => [model.id, model.baseUrl])),
      registeredUrl: ctx.modelRegistry.getRegisteredProviderConfig(provider)?.baseUrl,
    };
  }
}

/** A provider before any detour: each model's base URL, and any that an extension registered. */
type Own = { urls: Map<string, string>; registeredUrl?: string };

const ignore = () => undefined;

const RESTARTING: Promise<Proxy> = Promise.reject(new Error("the proxy is restarting"));
RESTARTING.catch(ignore);

async function findProxy({ url, registry }: Run): Promise<Proxy> {
  return { url, token: JSON.parse(readFileSync(registry, "utf8")).token };
}

/** The proxy ends when its standard input closes, as it does however Pi ends. */
function startProxy(python: string): Promise<Proxy> {
  shared.child?.kill("SIGKILL");
  const [secret, token] = [randomBytes(16).toString("hex"), randomBytes(16).toString("hex")];
  const child = (shared.child = spawn(python, ["-P", "-m", "keepwarm.server.child"], {
    stdio: ["pipe", "pipe", "ignore"],
    detached: true, // Out of reach of Ctrl-C and Ctrl-Z.
  }));
  child.stdin.on("error", ignore);
  child.stdin.write(`${JSON.stringify({ agent: "pi", secret, control_token: token })}\n`);
  for (const handle of [child, child.stdin, child.stdout] as any[]) handle.unref();
  return new Promise((resolve, reject) => {
    const fail = (why = "the proxy did not start; try `keepwarm doctor`") => reject(new Error(why));
    setTimeout(fail, START_MS).unref();
    child.on("error", () => fail()).on("close", () => fail());
    createInterface(child.stdout).on("line", (line) => {
      if (!line.startsWith('{"')) return;
      const { url, error } = JSON.parse(line);
      url ? resolve({ url, token }) : fail(error);
    });
  });
}

function post(proxy: Proxy, what: string, body: object, signal: AbortSignal, background: boolean) {
  return new Promise<any>((resolve, reject) => {
    const fail = () => reject(new Error("the proxy does not answer"));
    const headers = { authorization: `Bearer ${proxy.token}` };
    const options = { method: "POST", headers, signal, agent: false };
    request(new URL(`/_keepwarm/pi/${what}`, proxy.url), options, (response) => {
      json(response).then(response.statusCode === 200 ? resolve : fail, fail);
    })
      .on("socket", (socket) => background && socket.unref())
      .on("error", fail)
      .end(JSON.stringify(body));
  });
}

/** Pi refreshes the token first if that is due. */
async function tokenOf(ctx: ExtensionContext, provider: string) {
  const auth = (await ctx.modelRegistry.getProviderAuth(provider).catch(ignore))?.auth;
  return auth?.headers?.Authorization?.replace(/^Bearer /, "") ?? auth?.apiKey ?? null;
}

/** The user's HTTP proxy cannot reach ours. Pi reads these variables at each call. */
function spareLoopback() {
  const { env } = process;
  const spared = env.no_proxy ?? env.NO_PROXY ?? "";
  const hasProxy = env.http_proxy || env.HTTP_PROXY;
  if (!hasProxy || spared === "*" || spared.split(",").includes("127.0.0.1")) return;
  env.no_proxy = env.NO_PROXY = spared ? `${spared},127.0.0.1` : "127.0.0.1";
}
