// Loaded into Kimi Code with NODE_OPTIONS. It sends model requests to keepwarm's proxy, and adds
// our status line. Kimi Code goes on using its own home, login and settings.
"use strict";

const processes = require("node:child_process");
const { createHash } = require("node:crypto");
const { EventEmitter } = require("node:events");
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const { basename } = require("node:path");
const { PassThrough } = require("node:stream");

const MODEL_REQUEST = /\/(chat\/completions|messages|responses)(\?|$)/;
// Neither kind of request differs from a main one in anything but these words of Kimi Code's.
const SUBAGENT = "You are now running as a subagent.";
const COMPACTION = "You are about to run out of context.";

const { routes = [], nodeOptions, tui } = JSON.parse(process.env.KEEPWARM_KIMI || "{}");
const direct = globalThis.fetch;

/** A key and a login can share an upstream. Only the login's route follows its token file. */
function routeFor(url, headers) {
  const login = !(headers.get("x-api-key") || headers.get("authorization") || "").includes("sk-");
  const matches = routes.filter((route) => url.startsWith(`${route.upstream}/`));
  return matches.find((route) => route.login === login) || matches[0];
}

function textOf(message) {
  const content = message?.content ?? message ?? "";
  return Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : `${content}`;
}

function describe(body, headers) {
  const { system, instructions, input, messages = input } = JSON.parse(body);
  const systemPrompt = textOf(system ?? instructions ?? messages[0]);
  if (systemPrompt.includes(SUBAGENT)) {
    const task = textOf(messages.find((message) => message.role === "user"));
    const name = createHash("sha256").update(systemPrompt).update(task).digest("hex");
    headers.set("x-keepwarm-agent", name.slice(0, 12));
  }
  if (textOf(messages.at(-1)).includes(COMPACTION)) headers.set("x-keepwarm-purpose", "compaction");
}

function hideFromTools() {
  delete process.env.KEEPWARM_KIMI;
  if (nodeOptions) process.env.NODE_OPTIONS = nodeOptions;
  else delete process.env.NODE_OPTIONS;
}

async function reroute(resource, options) {
  const url = String(resource);
  if (options?.method !== "POST" || !MODEL_REQUEST.test(url)) return direct(resource, options);
  const headers = new Headers(options.headers);
  const route = routeFor(url, headers);
  if (!route) return direct(resource, options);
  hideFromTools();
  try {
    describe(options.body, headers);
  } catch {
    // A body of another shape goes out undescribed.
  }
  try {
    return await direct(route.url + url.slice(route.upstream.length), { ...options, headers });
  } catch (error) {
    // Only a request that certainly never left may be sent again.
    if (error.cause?.code !== "ECONNREFUSED") throw error;
    return direct(resource, options);
  }
}

/** It reads a copy that has our command in it. What it saves is the user's, and has it taken out. */
function giveItACommand({ file, copy, command }) {
  const { existsSync } = fs;
  const { readFile, writeFile } = fs.promises;
  let saved = false;
  fs.existsSync = (path) => existsSync(path === file && !saved ? copy : path);
  fs.promises.readFile = (path, ...rest) => readFile(path === file && !saved ? copy : path, ...rest);
  fs.promises.writeFile = (path, data, ...rest) => {
    if (path !== file) return writeFile(path, data, ...rest);
    saved = true;
    return writeFile(path, String(data).replace(`command = "${command}"\n`, ""), ...rest);
  };
}

/**
 * Kimi Code gives a status line's command 300 ms, and after one delay it stops asking until a key
 * is pressed. So it is answered at once, with what the proxy and the user's command last said.
 */
function addOurLine() {
  const { spawn, execFile } = processes;
  let ours, theirs;
  processes.spawn = (shell, args, options) => {
    if (!options?.env?.KIMI_CODE_STATUS_LINE) return spawn(shell, args, options);
    const child = Object.assign(new EventEmitter(), { stdin: new PassThrough(), stdout: new PassThrough() });
    child.stdin.end = (json) => {
      const state = JSON.parse(json);
      askForLine(state).then((line) => (ours = line), () => (ours = ""));
      if (args.at(-1) === tui?.command) theirs = footerOf(state);
      else {
        const keep = (error, output) => error || (theirs = output.split("\n")[0].trimEnd());
        execFile(shell, args, { env: options.env, timeout: 1_000 }, keep).stdin.on("error", () => {}).end(json);
      }
      child.stdout.emit("data", [theirs, ours].filter(Boolean).join(" · ") || "keepwarm");
      child.emit("close", 0);
    };
    return child;
  };
}

async function askForLine({ sessionId, model }) {
  const { host, port, token } = JSON.parse(fs.readFileSync(process.env.KEEPWARM_PROXY, "utf8"));
  const response = await direct(`http://${host}:${port}/_keepwarm/agent/line`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
    body: JSON.stringify({ sessionId, model }),
    signal: AbortSignal.timeout(5_000),
  });
  return (await response.json()).line;
}

/** A command replaces the built-in footer, so what that showed comes first. */
function footerOf({ permissionMode, planMode, model, cwd, gitBranch }) {
  const parts = [permissionMode, planMode && "plan", model, basename(cwd ?? ""), gitBranch];
  return parts.filter(Boolean).join(" · ").replace(/\p{Cc}/gu, "");
}

if (routes.length) {
  // The native build starts itself again after an update, so that one waits for its first request.
  if (!require("node:sea").isSea()) hideFromTools();
  if (tui) giveItACommand(tui);
  addOurLine();
  syncBuiltinESMExports();
  globalThis.fetch = reroute;
}
