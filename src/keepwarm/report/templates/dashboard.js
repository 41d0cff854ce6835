// Keeps the page current. All that it shows is rendered by the server, except the countdowns.

const POLL_MS = 2000;
const LEDGER_MS = 10000;
const byId = (id) => document.getElementById(id);
let polledAt = Date.now();
let ledgerAt = 0;

async function load(path) {
  const response = await fetch(path + location.search);
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Takes the part from a fresh page. What was unfolded stays so, and a focused link keeps the focus.
function renew(id, fresh) {
  const [old, next] = [byId(id), fresh.getElementById(id)];
  const links = [...old.querySelectorAll("a, summary")];
  const focused = links.indexOf(document.activeElement);
  for (const details of old.querySelectorAll("details[open]")) {
    fresh.getElementById(details.id)?.setAttribute("open", "");
  }
  old.replaceWith(next);
  next.querySelectorAll("a, summary")[focused]?.focus({ preventScroll: true });
}

async function poll() {
  renew("running", await load("running"));
  polledAt = Date.now();
  countDown();
  const isBehind = byId("running").dataset.revision !== byId("ledger").dataset.revision;
  if (isBehind && Date.now() - ledgerAt > LEDGER_MS) {
    const fresh = await load("./");
    renew("totals", fresh);
    renew("ledger", fresh);
    ledgerAt = Date.now();
  }
}

function countDown() {
  for (const clock of document.querySelectorAll("[data-seconds]")) {
    const left = Math.max(0, Math.ceil(clock.dataset.seconds - (Date.now() - polledAt) / 1000));
    const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
    clock.textContent = `${hours ? `${hours}h` : ""}${left >= 60 ? `${minutes}m` : ""}${left % 60}s`;
  }
}

setInterval(countDown, 250);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) byId("offline").hidden = await poll().then(() => true, () => false);
}
