// Loaded into Kimi Code with NODE_OPTIONS. It sends model requests to keepwarm's proxy, and does
// nothing else: Kimi Code goes on using its own home, login and settings.
"use strict";

const { createHash } = require("node:crypto");

const MODEL_REQUEST = /\/(chat\/completions|messages|responses)(\?|$)/;
// Neither kind of request differs from a main one in anything but these words of Kimi Code's.
const SUBAGENT = "You are now running as a subagent.";
const COMPACTION = "You are about to run out of context.";

const { routes = [], nodeOptions } = JSON.parse(process.env.KEEPWARM_KIMI || "{}");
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

/** Not done at once, since Kimi Code starts itself again after an update. */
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

if (direct && routes.length) globalThis.fetch = reroute;
