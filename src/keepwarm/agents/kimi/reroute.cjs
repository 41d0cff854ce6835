// Loaded into Kimi Code with NODE_OPTIONS. It sends model requests to keepwarm's proxy, and adds
// our status line. Kimi Code goes on using its own home, login and settings.
"use strict";

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");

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

/** It reads a copy that has our line in it. What it saves is the user's, and has it taken out. */
function showStatusLine({ file, copy, theirs }) {
  const { existsSync } = fs;
  const { readFile, writeFile } = fs.promises;
  const ours = /^command = .*keepwarm\.control\.hook.*\n/m;
  let saved = false;
  fs.existsSync = (path) => existsSync(path === file && !saved ? copy : path);
  fs.promises.readFile = (path, ...rest) => readFile(path === file && !saved ? copy : path, ...rest);
  fs.promises.writeFile = (path, data, ...rest) => {
    if (path !== file) return writeFile(path, data, ...rest);
    saved = true;
    const own = theirs ? `command = ${JSON.stringify(theirs)}\n` : "";
    return writeFile(path, String(data).replace(ours, () => own), ...rest);
  };
  syncBuiltinESMExports();
}

// The native build starts itself again after an update, so that one waits for its first request.
if (routes.length && !require("node:sea").isSea()) hideFromTools();
if (tui) showStatusLine(tui);
if (direct && routes.length) globalThis.fetch = reroute;
