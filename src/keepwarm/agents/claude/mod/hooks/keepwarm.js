// keepwarm's mod for Claude Code. It tells keepwarm's helper what Claude Code is doing, and does
// what the helper answers. It changes no request, and no model call waits for it.
//
// The helper renews this file as it starts, so the first session after an upgrade runs the old one.

import { IS_FOR_RUN, PYTHON } from "./place.js"; // keepwarm writes this.

const PATIENCE_MS = 10_000;
const [BRIEF_MS, HAND_OVER_MS] = [500, 800];
const SILENT_MS = 3_000; // A working helper answers a poll every second.
const COMMAND_MS = 100_000; // `now` waits for its probe.
const PROBE_MS = 60_000;
const [START_MS, LOOK_MS] = [30_000, 50];
const DETACHED = [PYTHON, "-P", "-m", "keepwarm.launcher.detached"];
const PIECE = 1_000_000; // Characters. As JSON each takes up to three bytes, and a fetch 4 MiB.
const REPORT_SIZE = 5_000;
const PROBE = { from: {}, prompt: "keepwarm", maxTokens: 1 };
const FROM_THE_USER = ["composer", "bridge", "sdk"];
const [KEEP, STOP] = ["Leave it as it is", "Stop"];
const NOT_RUNNING = "not running; try `keepwarm doctor`";
const USAGE = "[status | hold [DURATION] | done | why | on | off | now | resume | reset | KEY=VALUE]";

let address; // A promise of the helper's port and token.
let heardAt; // When the helper last answered. While it is being looked for, there is no such time.
let direct; // What the helper made of this Claude Code. It goes back with every report.
let whyIdle = ""; // Once this is set, the mod does nothing more.
let reports = Promise.resolve();
const undelivered = [];
let probes = Promise.resolve();
let hasLostReports = false;
let line = "";
let isDrawn = false; // A client that draws nothing would still get a message for each change.
let isRunning = false;
let isAway = false;
let mayProbe;
let probe; // The one in flight.
let count = 0;

const leaving = new AbortController();
const ignore = () => undefined;

function connect($, delayMs = 0) {
  heardAt = undefined;
  address = findHelper($, delayMs).then(
    (found) => ((heardAt = Date.now()), found),
    () => ((whyIdle ||= NOT_RUNNING), {}),
  );
}

/** Under `keepwarm run`, the helper is that run's. Otherwise it is started, unless it runs. */
async function findHelper($, delayMs) {
  let file = IS_FOR_RUN && (await $.env.get("KEEPWARM_PROXY"));
  if (!(file && (await $.fs.exists(file)))) {
    await $.clock.sleep(delayMs, { signal: leaving.signal });
    const { CLAUDE_PID } = await $.process.hookEnv();
    const { stdout } = await $.process.run([...DETACHED, "start", CLAUDE_PID]);
    file = JSON.parse(stdout.trim().split("\n").at(-1));
  }
  for (let ms = 0; ms < START_MS && !whyIdle && !(await $.fs.exists(file)); ms += LOOK_MS) {
    await $.clock.sleep(LOOK_MS);
  }
  return JSON.parse(await $.fs.read(file));
}

async function ask($, what, fields, timeoutMs = PATIENCE_MS) {
  const { port, token } = await address;
  if (whyIdle) throw new Error(whyIdle);
  const body = JSON.stringify({ session: await $.session.id(), direct, ...fields });
  const init = { method: "POST", headers: { authorization: `Bearer ${token}` }, body, timeoutMs };
  await keepOffTheProxy($, `127.0.0.1:${port}`);
  const url = `http://127.0.0.1:${port}/_keepwarm/agent/${what}`;
  const response = $.http.stream(url, init, { signal: leaving.signal });
  let answer = "";
  for await (const { text } of response) answer += text;
  heardAt = Date.now();
  if (!(await response.result).ok) throw new Error("keepwarm refused");
  return JSON.parse(answer);
}

/** Claude Code would send reports to the user's HTTP proxy. Editing its settings can undo this. */
async function keepOffTheProxy($, place) {
  const proxies = await Promise.all([
    ...[$.env.get("https_proxy"), $.env.get("http_proxy"), $.env.get("all_proxy")],
    ...[$.env.get("HTTPS_PROXY"), $.env.get("HTTP_PROXY"), $.env.get("ALL_PROXY")],
  ]);
  if (!proxies.some(Boolean)) return;
  const [lower, upper] = await Promise.all([$.env.get("no_proxy"), $.env.get("NO_PROXY")]);
  const lacks = (list) => list !== "*" && !list.split(/[\s,]+/).some((one) => [place, "127.0.0.1"].includes(one));
  if (lower && lacks(lower)) await $.env.set("no_proxy", `${lower},${place}`);
  if (upper ? lacks(upper) : !lower) await $.env.set("NO_PROXY", upper ? `${upper},${place}` : place);
}

/** Reports arrive in order. When one is lost, so are all that wait, or they would pile up. */
function report($, what, fields) {
  Promise.resolve(fields).catch(ignore); // They may be a promise, which is awaited only at delivery.
  if (whyIdle) return;
  const size = REPORT_SIZE + (fields.piece?.length ?? 0);
  undelivered.push({ what, fields, size, at: Date.now() / 1000, session: $.session.id().catch(ignore) });
  reports = reports.then(() => deliver($)).catch(() => ([hasLostReports, undelivered.length] = [true, 0]));
}

async function deliver($) {
  await address;
  if (!undelivered.length) return;
  const answer = await ask($, "reports", { reports: await oldestReports(PIECE) });
  [direct, whyIdle] = [answer.direct, whyIdle || answer.why_idle];
}

/** Takes at least one, and as many more as fit this size. */
function oldestReports(room) {
  const tooMany = undelivered.findIndex(({ size }, place) => (room -= size) < 0 && place);
  const taken = undelivered.splice(0, tooMany < 0 ? Infinity : tooMany);
  return Promise.all(taken.map(async ({ what, fields, at, session }) => (
    { what, at, late_s: Date.now() / 1000 - at, session: await session, ...(await fields) }
  )));
}

/** No exit waits for a helper that is still starting. Its reports go to a process that does. */
async function part($) {
  await reportsDelivered($);
  const left = whyIdle || heardAt ? [] : await oldestReports(Infinity);
  whyIdle = "the session has ended";
  leaving.abort(); // Claude Code would wait for every open call.
  if (!left.some(({ type }) => type === "began")) return;
  await $.process.run([...DETACHED, "count"], { stdin: JSON.stringify(left), timeoutMs: HAND_OVER_MS });
}

/** It waits only briefly, and not at all for a helper that has fallen silent. */
async function reportsDelivered($) {
  if (Date.now() - heardAt < SILENT_MS) await Promise.race([reports, $.clock.sleep(BRIEF_MS).catch(ignore)]);
}

function signal($, name, agent_id) {
  report($, "signal", { signal: name, agent_id });
}

/** Where requests go, and with what. Claude Code wants each variable's name spelled out. */
async function setUp($) {
  const variables = {
    ANTHROPIC_BASE_URL: await $.env.get("ANTHROPIC_BASE_URL"),
    ANTHROPIC_AWS_BASE_URL: await $.env.get("ANTHROPIC_AWS_BASE_URL"),
    ANTHROPIC_BEDROCK_BASE_URL: await $.env.get("ANTHROPIC_BEDROCK_BASE_URL"),
    ANTHROPIC_BEDROCK_MANTLE_BASE_URL: await $.env.get("ANTHROPIC_BEDROCK_MANTLE_BASE_URL"),
    ANTHROPIC_FOUNDRY_BASE_URL: await $.env.get("ANTHROPIC_FOUNDRY_BASE_URL"),
    ANTHROPIC_FOUNDRY_RESOURCE: await $.env.get("ANTHROPIC_FOUNDRY_RESOURCE"),
    ANTHROPIC_VERTEX_BASE_URL: await $.env.get("ANTHROPIC_VERTEX_BASE_URL"),
    AWS_REGION: await $.env.get("AWS_REGION"),
    CLAUDE_CODE_USE_ANTHROPIC_AWS: await $.env.get("CLAUDE_CODE_USE_ANTHROPIC_AWS"),
    CLAUDE_CODE_USE_BEDROCK: await $.env.get("CLAUDE_CODE_USE_BEDROCK"),
    CLAUDE_CODE_USE_FOUNDRY: await $.env.get("CLAUDE_CODE_USE_FOUNDRY"),
    CLAUDE_CODE_USE_MANTLE: await $.env.get("CLAUDE_CODE_USE_MANTLE"),
    CLAUDE_CODE_USE_VERTEX: await $.env.get("CLAUDE_CODE_USE_VERTEX"),
    CLOUD_ML_REGION: await $.env.get("CLOUD_ML_REGION"),
  };
  const credential = await $.session.authorize().catch(() => ({ kind: "bearer" }));
  const settings = await $.settings.read().catch(ignore);
  return {
    variables,
    login: credential?.kind === "bearer",
    can_probe: await (mayProbe ??= canProbe($)),
    compacts_when_idle: settings?.idleCompaction !== false,
  };
}

function reportRequest($, send, { url, init: { headers, body } }) {
  for (let start = 0, end = 0; start < body.length; start = end) {
    end = start + PIECE;
    if (body.codePointAt(end - 1) > 0xffff) end += 1; // JSON cannot carry half a character.
    const [piece, more] = [body.slice(start, end), end < body.length];
    report($, "call", { type: "sent", send, url, headers, piece, more });
  }
}

/**
 * An organisation's guard hides a compaction, but Claude Code then no longer knows the size. That
 * is reported in order, or it could be taken for news of the turn that follows.
 */
async function inFront($) {
  const idleAt = isRunning ? undefined : count;
  const [model, { rateLimits, promptCache }] = await Promise.all([$.session.model(), $.session.usage()]);
  const isRewritten = promptCache && promptCache.recacheTokens === undefined;
  if (isRewritten && !isRunning && idleAt === count) report($, "change", {});
  return { model, limits: rateLimits, away: isAway };
}

/** Keeps the line current, and starts the probes that keepwarm orders. */
async function poll($) {
  await reports;
  for (let failures = 0; !whyIdle; ) {
    const answer = await inFront($).then((now) => ask($, "poll", now)).catch(ignore);
    if (line !== (line = answer?.footer ?? "") && isDrawn) $.ui.invalidate("ui.render");
    failures = answer ? 0 : failures + 1;
    if (!answer) {
      if (failures % 3 === 0) connect($); // One failure may be a worker that is being replaced.
      await $.clock.sleep(Math.min(BRIEF_MS * failures, START_MS), { signal: leaving.signal });
      continue;
    }
    if (hasLostReports) report($, "change", {});
    hasLostReports = false;
    if (answer.warning) say($, answer.warning);
    if (answer.notification) $.ui.notify(answer.notification, { title: "keepwarm" }).catch(ignore);
    if (answer.compact) $.command.run({ command: "compact" }).catch(() => say($, "could not compact; try /compact"));
    for (const order of answer.probes) probes = probes.then(() => sendProbe($, order)).catch(ignore);
  }
}

/** Claude Code builds and sends it. The order may be old, so keepwarm is asked once more. */
async function sendProbe($, { id, agent_id }) {
  const now = await inFront($);
  await reports;
  if (!(await ask($, "probe", { id, ...now })).go) return;
  probe = { id, stop: new AbortController() };
  const request = { ...PROBE, from: agent_id ? { agentId: agent_id } : {}, timeoutMs: PROBE_MS };
  const result = await $.model.complete(request, { signal: probe.stop.signal }).catch(ignore);
  probe = undefined;
  const { usage, reason, status } = result ?? { reason: "refused" };
  report($, "call", { type: "probed", send: id, usage, reason, status });
}

/**
 * `fork` has no output cap, so without `from` there is no probe. This call is always refused: for
 * its unknown agent, or for its lack of a model where Claude Code does not know `from`.
 */
async function canProbe($) {
  try {
    await $.model.complete({ ...PROBE, from: { agentId: "keepwarm" } });
    return false;
  } catch (error) {
    return !(error instanceof TypeError || error.message.includes("takes { model"));
  }
}

/** keepwarm sees each attempt before it leaves, and lets none go that would rewrite the prompt. */
async function vetProbe($, e, next) {
  const { id, stop } = probe;
  reportRequest($, id, e);
  await reports;
  if ((await ask($, "probe", { id, vet: true }).catch(ignore))?.go) return watch($, id, e, next);
  stop.abort();
  return { deny: "keepwarm has withdrawn its probe" };
}

async function watch($, send, e, next) {
  let response;
  try {
    return (response = await next(e));
  } finally {
    const { status, headers } = response?.value ?? {};
    report($, "call", { type: "answered", send, status, headers });
  }
}

function isProbe(body) {
  if (!probe || !body.includes(PROBE.prompt)) return false;
  const { max_tokens, messages } = JSON.parse(body);
  return max_tokens === PROBE.maxTokens && JSON.stringify(messages.slice(-2)).includes(PROBE.prompt);
}

async function command($, text) {
  const answers = [];
  for (;;) {
    const { question, notices } = await ask($, "command", { text, answers }, COMMAND_MS);
    if (!question) return notices.forEach((notice) => say($, notice.text));
    const options = question.options.length ? question.options : [KEEP, STOP];
    const answer = await $.ui.ask(question.title, { options, header: "keepwarm" }).catch(ignore);
    if (!answer && !isDrawn) say($, [question.title, ...question.options].join("\n")); // It has no dialogs.
    if (!answer || answer === STOP) return;
    answers.push(answer === KEEP ? null : answer);
  }
}

/** Claude Code puts the mod's name before each line. */
function say($, text) {
  for (const each of text.split("\n")) if (each) $.ui.log(each.replace(/^keepwarm(:| is) /, ""));
}

export function register(on) {
  on("session.start", async ($, e, next) => {
    connect($, e.isInteractive ? 0 : 2 * BRIEF_MS); // A script's first request gets the processor.
    report($, "introduce", setUp($));
    poll($).catch(ignore);
    const [description, argumentHint] = ["Show or steer keepwarm", USAGE];
    await $.command.register({ name: "keepalive", description, argumentHint, immediate: true }).catch(ignore);
    return next(e);
  });

  on("ui.render", { component: "AbovePrompt" }, ($, e, next) => {
    isDrawn = true;
    if (!line || whyIdle || e.props.hasSurvey) return next(e);
    return h($.ui.resolve(e).Text, { dimColor: true, wrap: "truncate" }, line);
  });

  on("command.run", async ($, e, next) => {
    if (e.command !== "keepalive") {
      report($, "change", { command: e.command });
      return next(e);
    }
    await Promise.race([address, $.clock.sleep(PATIENCE_MS / 2)]);
    await reportsDelivered($);
    if (!heardAt) say($, whyIdle || NOT_RUNNING);
    else await command($, e.args).catch(() => say($, whyIdle || "not answering; try again"));
    return {}; // Any text here would enter the conversation.
  });

  on("prompt.submit", ($, e, next) => {
    if (FROM_THE_USER.includes(e.origin.kind)) signal($, "turn_started");
    return next(e);
  });

  on("turn.start", ($, e, next) => {
    if (e.agentId) return next(e);
    isRunning = true;
    report($, "introduce", setUp($));
    signal($, "turn_continued");
    return next(e);
  });

  on("turn.complete", ($, e, next) => {
    if (!e.agentId) isRunning = false;
    report($, "call", { type: "ended", agent_id: e.agentId });
    if (e.isAborted && !e.agentId) report($, "change", {});
    signal($, e.agentId ? "subagent_ended" : "settled", e.agentId);
    return next(e);
  });

  // What may wake the agent. Commands and prompts stay here.
  on("classic.Stop", ($, e, next) => {
    const tasks = (e.background_tasks ?? []).map(({ id, type, status }) => ({ id, type, status }));
    const wakes_in_s = (e.session_crons ?? []).map((cron) => (cron.next_fire_at - Date.now()) / 1000);
    report($, "background", { tasks, wakes_in_s: wakes_in_s.filter(Number.isFinite) });
    return next(e);
  });

  on("session.compact", async ($, e, next) => {
    if (!isRunning && !e.agentId && e.trigger === "auto") {
      const answer = await Promise.race([ask($, "idle_compaction", {}), $.clock.sleep(BRIEF_MS)]).catch(ignore);
      if (answer?.skip) return { skip: answer.skip };
    }
    if (e.trigger === "precompute") return next(e); // It replaces nothing yet.
    const step = { step: ++count, agent_id: e.agentId };
    signal($, "compacting", e.agentId);
    report($, "call", { type: "began", ...step, is_compaction: true });
    let result;
    try {
      return (result = await next(e));
    } finally {
      report($, "call", { type: "ended", ...step });
      const otherwise = isRunning ? "turn_continued" : "settled";
      signal($, result?.messages ? "compacted" : otherwise, e.agentId);
    }
  });

  on("session.end", async ($, e, next) => {
    report($, "call", { type: "left" });
    report($, "signal", { session: e.sessionId, signal: "exited" });
    if (e.reason !== "clear" && e.reason !== "resume") await part($).catch(ignore);
    return next(e);
  });

  on("session.load", ($, e, next) => (report($, "change", {}), next(e))); // A rewind, among others.
  on("state.set", { plugin: "engine", key: "focus" }, ($, e, next) => ((isAway = e.value === "blurred"), next(e)));
  on("config.set", ($, e, next) => (report($, "change", { command: "config" }), next(e)));

  on("turn.step", async function* ($, e, next) {
    const step = { step: ++count, agent_id: e.agentId };
    const { model, effort = "", messageCount: messages } = e;
    report($, "call", { type: "began", ...step, model, effort: String(effort), messages });
    const result = yield* next(e);
    report($, "call", { type: "ended", ...step, usage: result.usage, stop_reason: result.stopReason });
    return result;
  });

  // Claude Code tells a mod these counts even with telemetry off. They go nowhere else.
  on("telemetry.log", { to: "collector", event: "api_request" }, ($, e, next) => {
    report($, "call", { type: "counted", record: e.attributes });
    return next(e);
  });

  // Credentials reach a mod already redacted. Under an organisation's guard, no request does.
  on("http.fetch", ($, e, next) => {
    if (whyIdle || next.origin.plugin !== "engine" || typeof e.init?.body !== "string") return next(e);
    if (isProbe(e.init.body)) return vetProbe($, e, next);
    const send = `${++count}`;
    const response = watch($, send, e, next);
    reportRequest($, send, e);
    return response;
  });
}
