// Keeps the page current, and works its buttons. The server renders all but the countdowns.

const POLL_MS = 2000;
const REPORT_MS = 10000;
const PATIENCE_MS = 5000;
const GIVE_UP_MS = 60000;
const SUCCESS_SHOWN_MS = 8000;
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

// Replaces only the words that differ, so a selection between two changing numbers stays.
function retype(text, wanted) {
  if (text.data === wanted) return;
  const [had, words] = [text.data, wanted].map((each) => each.split(/(\s+)/));
  while (had.length && had.at(-1) === words.at(-1)) [had, words].forEach((list) => list.pop());
  for (let index = 0, at = 0; index < Math.max(had.length, words.length); index++) {
    const [old, word] = [had[index] ?? "", words[index] ?? ""];
    if (old !== word) text.replaceData(at, old.length, word);
    at += word.length;
  }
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

// The row under the pointer stays there, whatever comes and goes, so a click meets what it aimed at.

const main = document.querySelector("main");
const rowsIn = (page) => [...page.querySelectorAll("#running .session")];
const rowUnderPointer = () => document.querySelector("#running .session:hover");

function update(page, ids) {
  const aimedAt = rowUnderPointer();
  const top = aimedAt?.getBoundingClientRect().top;
  if (aimedAt && !rowsIn(page).some((row) => row.dataset.key === aimedAt.dataset.key)) {
    const ended = aimedAt.cloneNode(true);
    const state = ended.querySelector(".state");
    ended.classList.add("ended");
    state.className = "state";
    state.firstChild.outerHTML = "<strong>Ended</strong>";
    const next = rowsIn(page)[rowsIn(document).indexOf(aimedAt)];
    page.getElementById("running").insertBefore(ended, next ?? null);
  }
  for (const id of ids) morph(byId(id), page.getElementById(id));
  markPending();
  if (!aimedAt) return;
  const moved = aimedAt.getBoundingClientRect().top - top;
  main.style.top = `${parseFloat(main.style.top || 0) - moved}px`;
}

byId("running").addEventListener("pointerleave", () => main.style.removeProperty("top"));

// Polling.

async function load(path) {
  const query = new URLSearchParams(location.search);
  query.set("shown", byId("timeline")?.dataset.session ?? "");
  query.set("aimed", rowUnderPointer()?.dataset.key ?? "");
  const response = await fetch(`${path}?${query}`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function refresh() {
  const part = await load("running");
  update(part, ["running"]);
  polledAt = Date.now();
  countDown();
  const isBehind = byId("running").dataset.revision !== byId("ledger").dataset.revision;
  if (isBehind && Date.now() - reportAt > REPORT_MS) {
    update(await load("./"), ["period", "totals", "ledger"]);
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

// Hold and done. Each order has a dialog of its own: in the middle while it asks, else in a corner.

const pending = new Set();

function markPending() {
  for (const row of rowsIn(document)) {
    row.querySelector(".buttons").disabled = pending.has(row.dataset.key);
  }
}

// "Hold anyway" is offered only beside the quote that it accepts.
function show(form, { result = "", message = "", forceable = false }) {
  form.answer.className = result;
  form.answer.value = message;
  form.force.hidden = !forceable;
  form.choice.disabled = result === "pending";
  form.choice.hidden ||= result === "success";
}

async function send(form, what, order) {
  show(form, { result: "pending", message: "waiting for the proxy…" });
  pending.add(order.session);
  markPending();
  const [body, signal] = [JSON.stringify(order), AbortSignal.timeout(GIVE_UP_MS)];
  const answer = await fetch(what, { method: "POST", body, signal })
    .then((response) => response.json())
    .catch(() => ({ result: "error", message: "the dashboard is not answering" }));
  pending.delete(order.session);
  markPending();
  show(form, answer);
  const dialog = form.parentElement;
  if (dialog.matches(":modal")) form.choice.hidden ? form.dismiss.focus() : form.duration.select();
  else if (answer.result === "success") setTimeout(() => dialog.remove(), SUCCESS_SHOWN_MS);
  poll();
}

function begin(button) {
  const { key: session, title } = button.closest(".session").dataset;
  const dialog = byId("order").content.firstElementChild.cloneNode(true);
  const form = dialog.querySelector("form");
  dialog.ariaLabel = dialog.querySelector("h2").textContent = `${button.textContent}: ${title}`;
  dialog.addEventListener("close", () => {
    if (form.answer.className === "pending") dialog.open = true;
    else dialog.remove();
  });
  form.dismiss.addEventListener("click", () => dialog.close());
  form.duration.addEventListener("input", () => show(form, {}));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const duration = form.duration.value || form.duration.placeholder;
    send(form, "hold", { session, duration, force: event.submitter === form.force });
  });
  byId("orders").append(dialog);
  if (button.dataset.order === "hold") return dialog.showModal();
  form.choice.hidden = dialog.open = true;
  send(form, "done", { session });
}

byId("running").addEventListener("click", ({ target }) => target.dataset.order && begin(target));

setInterval(countDown, 250);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) await poll();
}
