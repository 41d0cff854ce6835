// Keeps the page current, and works its buttons. The server renders all but the countdowns.

const POLL_MS = 2000;
const REPORT_MS = 10000;
const PATIENCE_MS = 5000;
const GIVE_UP_MS = 60000;
const byId = (id) => document.getElementById(id);
let polledAt = Date.now();
let reportAt = 0;

// Changing the page in place. A node that stays keeps its selection, its focus and its scrolling.

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) return retype(node, fresh.data);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // The user folds things.
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const unused = Map.groupBy(node.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const kept = unused.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  arrange(node, children);
}

function keyOf(node) {
  return `${node.nodeName} ${node.id || node.dataset?.key || node.classList?.[0] || ""}`;
}

// Replaces only the characters that differ.
function retype(text, wanted) {
  const shorter = Math.min(text.length, wanted.length);
  let [head, tail] = [0, 0];
  while (head < shorter && text.data[head] === wanted[head]) head++;
  while (head + tail < shorter && text.data.at(-1 - tail) === wanted.at(-1 - tail)) tail++;
  if (text.data === wanted) return;
  text.replaceData(head, text.length - head - tail, wanted.slice(head, wanted.length - tail));
}

// A node that is moved loses its selection and focus, so the others move around the one in use.
function arrange(parent, children) {
  const inUse = (child) =>
    child.contains(document.activeElement) || child.contains(getSelection().anchorNode);
  let place = parent.firstChild;
  for (const child of children) {
    const isAhead = place?.compareDocumentPosition(child) === Node.DOCUMENT_POSITION_FOLLOWING;
    if (child === place || (isAhead && inUse(child))) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}

// Polling.

async function load(path) {
  const response = await fetch(path + location.search, { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function refresh() {
  const part = await load("running");
  morph(byId("running"), part.getElementById("running"));
  polledAt = Date.now();
  countDown();
  const isBehind = byId("running").dataset.revision !== byId("ledger").dataset.revision;
  if (isBehind && Date.now() - reportAt > REPORT_MS) {
    const page = await load("./");
    for (const id of ["totals", "ledger"]) morph(byId(id), page.getElementById(id));
    reportAt = Date.now();
  }
}

// A suspended server refuses nothing: it only never answers.
async function poll() {
  const patience = setTimeout(markStale, PATIENCE_MS, true);
  await refresh().then(() => markStale(false), () => markStale(true));
  clearTimeout(patience);
}

function markStale(isStale) {
  byId("offline").querySelector("time").textContent = new Date(polledAt).toLocaleString();
  byId("offline").hidden = !isStale;
}

function countDown() {
  if (!byId("offline").hidden) return;
  for (const clock of document.querySelectorAll("[data-seconds]")) {
    const left = Math.max(0, Math.ceil(clock.dataset.seconds - (Date.now() - polledAt) / 1000));
    const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
    const text = `${hours ? `${hours}h` : ""}${left >= 60 ? `${minutes}m` : ""}${left % 60}s`;
    retype(clock.firstChild, text);
  }
}

// Hold and done.

const dialog = byId("order");
const form = dialog.querySelector("form");
let target;

async function order(what, more = {}) {
  const body = JSON.stringify({ port: Number(target.port), session: target.session, ...more });
  const signal = AbortSignal.timeout(2 * PATIENCE_MS);
  const answer = await fetch(what, { method: "POST", body, signal })
    .then((response) => response.json())
    .catch(() => ({ message: "The dashboard does not answer." }));
  show(answer);
  if (answer.ok) form.choice.hidden = true;
  if (answer.ok) form.dismiss.focus();
}

// "Hold anyway" is offered only beside the quote that it accepts.
function show({ message = "", forceable = false }) {
  form.answer.value = message;
  form.force.hidden = !forceable;
}

byId("running").addEventListener("click", (event) => {
  const what = event.target.dataset.order;
  if (!what) return;
  target = { ...event.target.parentElement.dataset };
  dialog.querySelector("h2").textContent = `${event.target.textContent}: ${target.title}`;
  form.choice.hidden = what !== "hold";
  show({});
  dialog.showModal();
  if (what === "done") order("done");
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  order("hold", { duration: form.duration.value, force: event.submitter === form.force });
});
form.duration.addEventListener("input", () => show({}));
form.dismiss.addEventListener("click", () => dialog.close());

setInterval(countDown, 250);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) await poll();
}
