// Keeps the page current. The server renders every view, and this script only copies the differences, so that focus,
// typed text, a selection and open details stay as they are.

const pollTime = 500;
const timeout = 5000;

let version = document.documentElement.dataset.version;
let lastAnswer = new Date();
let request = new AbortController();
let timer;

// morph makes a node like its new version.
function morph(old, next) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = next.nodeValue;
    return;
  }
  if (old === document.activeElement && old.matches("select")) return; // Its list may be open.
  if (!old.matches("details")) {
    for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A child with an id keeps its node wherever it moves. The others are matched in order, by their kind.
  const spare = Map.groupBy(old.childNodes, keyOf);
  const children = [...next.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  children.forEach((child, i) => {
    if (old.childNodes[i] !== child) old.insertBefore(child, old.childNodes[i] ?? null);
  });
}

function keyOf(node) {
  return `${node.nodeName} ${node.id ?? ""}`;
}

function show(next) {
  const focused = document.activeElement;
  for (const id of ["scope", "banners", "main"]) morph(document.getElementById(id), next.getElementById(id));
  // A node that moves loses the focus.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  document.title = next.title;
  version = next.documentElement.dataset.version;
}

function showStale() {
  version = "";
  if (document.getElementById("unanswered")) return;
  const banner = Object.assign(document.createElement("p"), { id: "unanswered", className: "banner" });
  banner.textContent = `Stale. spanlb ui has not answered since ${lastAnswer.toLocaleTimeString()}. ` +
    "Start it again on this address, and the page goes on by itself.";
  document.getElementById("banners").append(banner);
  document.getElementById("freshness").textContent = "Stale";
  if (!document.title.startsWith("Stale")) document.title = `Stale: ${document.title}`;
}

async function refresh() {
  clearTimeout(timer);
  request.abort();
  const mine = (request = new AbortController());
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(timeout)]);
    const response = await fetch(location.href, { headers: { "If-None-Match": version }, signal });
    if (response.status !== 304) show(new DOMParser().parseFromString(await response.text(), "text/html"));
    lastAnswer = new Date();
  } catch {
    if (mine.signal.aborted) return; // A newer request has taken over.
    showStale();
  }
  if (!document.hidden && mine === request) timer = setTimeout(refresh, pollTime);
}

// Filters apply as they are typed, and the address stays a link to what is shown.
document.addEventListener("input", ({ target }) => {
  if (!target.form) return;
  const url = new URL(target.form.action);
  url.search = new URLSearchParams([...new FormData(target.form)].filter(([, value]) => value));
  version = "";
  clearTimeout(timer);
  request.abort();
  timer = setTimeout(() => {
    history.replaceState(null, "", url);
    refresh();
  }, 100);
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
