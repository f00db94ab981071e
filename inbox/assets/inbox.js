// Every page works without this. It adds live updates, countdowns, local times and keys.
"use strict";

const REFRESH_PAUSE_MS = 400;
// Three of the broker's heartbeats.
const SILENCE_MAX_MS = 15000;
// A browser has six connections to one host, so a hidden tab gives up its stream and polls.
const HIDDEN_POLL_MS = 20000;
const SWEEP_AFTER_MS = 5000;
const SETTLE_MS = 1000;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const main = document.querySelector("main");
const queue = document.getElementById("queue");
const offline = document.getElementById("offline");
// A phone's clock may be wrong, and deadlines are the broker's.
let skew = Number(main.dataset.now ?? Date.now()) - Date.now();

// A signed-in page's address holds a part of the sign-in. It is kept for later links, and out of the address bar.
const address = location.href;
if (offline) {
  const base = new URL(document.baseURI).pathname;
  localStorage.setItem("base", base);
  history.replaceState(null, "", `/${location.pathname.slice(base.length)}${location.search}${location.hash.replace("#top", "")}`);
}

function timeLeft(seconds) {
  if (seconds <= 0) return "time is up";
  const two = (value) => String(Math.floor(value)).padStart(2, "0");
  if (seconds < 3600) return `${Math.floor(seconds / 60)}:${two(seconds % 60)} left`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${two((seconds % 3600) / 60)}m left`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor((seconds % 86400) / 3600)}h left`;
}

function countDown(root = document) {
  for (const clock of all("[data-deadline]", root)) {
    const seconds = Math.ceil((clock.dataset.deadline - Date.now() - skew) / 1000);
    clock.textContent = timeLeft(seconds);
    clock.classList.toggle("urgent", seconds < 120);
  }
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function localise(root) {
  for (const element of all("time", root)) {
    const time = new Date(element.dateTime);
    element.textContent = (time.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(time);
  }
  countDown(root);
}

// No row moves while someone may be aiming at it. A new one joins at the end, and one that has ended
// keeps its place until the person has left the list alone.
let lastInput = 0;
let lastSweep = -Infinity;
let isPointedAt = false;

function mergeQueue(fresh) {
  const rows = new Map([...fresh.children].map((row) => [row.id, row]));
  for (const row of queue.children) {
    const news = rows.get(row.id);
    rows.delete(row.id);
    if (news) {
      for (const part of [".about", ".summary"]) row.querySelector(part).replaceWith(news.querySelector(part));
    } else if (!row.dataset.ended) {
      row.dataset.ended = performance.now();
      row.querySelector(".side").textContent = "ended";
    }
  }
  queue.append(...rows.values());
}

function sweep() {
  const since = performance.now() - SWEEP_AFTER_MS;
  const ended = all("[data-ended]", queue).filter((row) => row.dataset.ended < since);
  if (ended.length === 0 || lastInput > since || (isPointedAt && !document.hidden)) return;
  for (const row of ended) row.remove();
  lastSweep = performance.now();
}

if (queue) {
  for (const kind of ["pointermove", "pointerdown", "keydown", "scroll"]) {
    addEventListener(kind, () => (lastInput = performance.now()), { passive: true });
  }
  queue.addEventListener("pointerenter", (event) => (isPointedAt = event.pointerType === "mouse"));
  queue.addEventListener("pointerleave", () => (isPointedAt = false));
  // A finger gives no warning, so a tap that was already on its way is dropped.
  queue.addEventListener("click", (event) => performance.now() < lastSweep + SETTLE_MS && event.preventDefault());
  setInterval(sweep, 500);
}

async function fetchAndMerge() {
  const response = await fetch(main.dataset.refresh ?? address, { signal: AbortSignal.timeout(4 * SILENCE_MAX_MS) });
  if ([401, 404].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  skew = fresh.querySelector("main").dataset.now - Date.now();
  localise(fresh);
  document.title = (/^\(\d+\) /.exec(fresh.title)?.[0] ?? "") + document.title.replace(/^\(\d+\) /, "");
  if (queue) mergeQueue(fresh.getElementById("queue"));
  // A part whose `data-live` has a value is replaced only when that value changes.
  for (const part of all("[data-live]")) {
    const news = fresh.getElementById(part.id);
    if (news && (part.dataset.live ? part.dataset.live !== news.dataset.live : !part.isEqualNode(news))) {
      holdApprovals(news);
      part.replaceWith(news);
      restoreReason();
    }
  }
}

let isStale = false;
let isRefreshing = false;
let refreshed = 0;

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    offline.hidden = await fetchAndMerge().then(() => true, () => false);
    await new Promise((resume) => setTimeout(resume, REFRESH_PAUSE_MS));
  }
  isRefreshing = false;
  refreshed = performance.now();
}

let stream;
let timer;

function listen() {
  const again = (delay) => {
    clearTimeout(timer);
    timer = setTimeout(() => (refresh(), listen()), delay);
  };
  stream?.close();
  again(document.hidden ? HIDDEN_POLL_MS : SILENCE_MAX_MS);
  if (document.hidden) return;
  stream = new EventSource("live");
  stream.onopen = refresh;
  stream.onmessage = ({ data }) => {
    again(SILENCE_MAX_MS);
    // An escalation adds to someone's list with no event.
    if (data === "changed" || !offline.hidden || (queue && performance.now() > refreshed + SILENCE_MAX_MS)) refresh();
  };
  stream.onerror = () => {
    stream.close();
    again(1000);
  };
}

// An escalation is no event, so the page watches the time for it.
function refreshIfDue() {
  if (document.querySelector("[data-changes-at]")?.dataset.changesAt < Date.now() + skew) {
    delete document.querySelector("[data-changes-at]").dataset.changesAt;
    setTimeout(refresh, SETTLE_MS);
  }
}

if (offline) {
  setInterval(refreshIfDue, 1000);
  listen();
  document.addEventListener("visibilitychange", listen);
}

function moveBy(step) {
  const links = all(".row:not([data-ended]) > a, .entry a");
  links[Math.max(0, links.indexOf(document.activeElement) + step)]?.focus();
}

// Words that are typed with no field in focus are full of shortcuts, and end in Enter. So a shortcut counts only if
// no other letter came just before it, and one that leaves the page or takes text waits to see that none follows.
let lastLetter = -Infinity;
let wasMove = false;
let aimedAt;
let leaving;

function aim(control) {
  aimedAt = control;
  control?.focus();
}

function leaveFor(page) {
  leaving = setTimeout(() => location.assign(page), SETTLE_MS / 2);
}

// Answers whether the key is part of a word.
function noteLetter(event) {
  if (event.key.length > 1 || (event.key === " " && event.target !== aimedAt && event.target.matches("button"))) return false;
  const isMove = "jk".includes(event.key);
  const isInWord = performance.now() < lastLetter + SETTLE_MS && !(isMove && wasMove);
  [lastLetter, wasMove] = [performance.now(), isMove && !isInWord];
  clearTimeout(leaving);
  if (aimedAt === event.target) {
    event.preventDefault();
    aimedAt.blur();
  }
  return isInWord;
}

// No single key answers a request: `a` and `d` only lead to the control, and Enter is the answer.
const KEYS = {
  j: () => moveBy(1),
  k: () => moveBy(-1),
  "/": () => document.querySelector("[type=search]")?.focus(),
  a: () => aim(document.querySelector("button.approve")),
  d: () => (leaving = setTimeout(() => document.getElementById("reason")?.focus(), SETTLE_MS / 2)),
  n: () => leaveFor("next"),
  u: () => leaveFor("./"),
};

addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  if (event.key === "Tab") aimedAt = undefined;
  const isTyping = event.target.matches("input, select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !offline) return;
  if (noteLetter(event) || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});

// The second half of a double click on an answer or on "Revoke" must not act on the page that it opens.
// Nor must a click that was aimed before someone edited the request.
function holdApprovals(root) {
  for (const button of all("#answer [name=scope], [data-settles]", root)) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), root === document ? SETTLE_MS / 2 : 3 * SETTLE_MS);
  }
}

holdApprovals(document);

// A second tap on a slow link would drop the first one's answer, and with it a sign-in.
let posted = -Infinity;
addEventListener("pageshow", () => (posted = -Infinity));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (performance.now() < posted + SILENCE_MAX_MS) return event.preventDefault();
  posted = performance.now();
});

// What was typed outlasts an outage, a new sign-in and a change of the form.
const draft = `reason ${location.pathname.split("/")[2] ?? "several"}`;

function restoreReason() {
  const reason = document.getElementById("reason");
  if (reason) reason.value ||= sessionStorage.getItem(draft) ?? "";
}

addEventListener("input", ({ target }) => target.id === "reason" && sessionStorage.setItem(draft, target.value));
restoreReason();

const tickAll = document.getElementById("tick-all");
if (tickAll) {
  tickAll.hidden = false;
  tickAll.addEventListener("click", () => all(".tick input").forEach((box) => (box.checked = true)));
}
if (document.querySelector(".answered")) sessionStorage.removeItem("reason several");

for (const zone of all("[name=zone]")) zone.value = new Date().getTimezoneOffset();

localise(document);
setInterval(countDown, 1000);
