// Fetches the daemon's state and keeps the page in step with it.

import { capacityPanel } from "./capacity_panel.js";
import { decisionsPanel, observedPanel, podsPanel } from "./decisions_panel.js";
import { byId, clock, count, el, fill, keyed, nodeAddress, percent, quiet, shortenNames } from "./dom.js";
import { evictionPanel } from "./eviction_panel.js";
import { HeatMap } from "./heatmap.js";
import { nodePanel } from "./node_panel.js";
import * as overview from "./overview.js";

// A pause and a wait together stay under 10 s, so that nothing older than that is shown as current.
const PAUSE_MS = 2000;
const LARGE_PAUSE_MS = 3500;
const TIMEOUT_MS = 6000;
const TYPING_MS = 250;
const HOTTEST = 8;

const share = (label, read, needsFresh = true) => ({
  label,
  ends: ["0%", "100%"],
  heat: (node) => (needsFresh && node.state !== "fresh" ? null : read(node)),
  text: (node) => percent(read(node)),
});
const MEASURES = [
  share("CPU or memory, the higher", (node) => Math.max(node.cpu, node.mem)),
  share("CPU", (node) => node.cpu),
  share("memory", (node) => node.mem),
  share("CPU, with what is to come", (node) => Math.max(node.cpu + node.cpuHeld, 0)),
  share("CPU requested", (node) => node.cpuRequested, false),
  share("memory requested", (node) => node.memRequested, false),
  {
    label: "score",
    ends: ["100", "0"],
    heat: (node) => (node.schedulerScore === null ? null : 1 - node.schedulerScore / 100),
    text: (node) => String(node.schedulerScore),
  },
];

let nodes = [];
let status = null;
// By name: each node's place on the map.
let places = new Map();
// Shown until the reader picks a node. It is chosen once, so that the panel does not jump about.
let firstNode = null;
// The nodes of the pods that the search has found. They stay on the map.
let nodesOfPods = new Set();

const searched = () => byId("search").value.trim().toLowerCase();
const chosenNode = () => new URLSearchParams(location.hash.slice(1)).get("node") ?? firstNode;
const byHeat = (measure) => (a, b) => (measure.heat(b) ?? -1) - (measure.heat(a) ?? -1);
const map = new HeatMap(byId("map"), { describe: overview.tip, choose: (node) => (location.hash = nodeAddress(node.name)) });

async function get(path) {
  const reply = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS), cache: "no-store" }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? `no answer in ${TIMEOUT_MS / 1000} seconds` : "no connection");
  });
  const type = reply.headers.get("Content-Type") ?? "";
  if (reply.ok && type.startsWith("application/json")) return reply.json();
  // Our own errors are plain text. A proxy's page would only be noise.
  throw new Error((type.startsWith("text/plain") && (await reply.text()).slice(0, 300).trim()) || `HTTP ${reply.status} from a proxy`);
}

// Fills one panel from some routes. A reply that a newer request has overtaken is dropped.
const newest = {};
async function load(id, paths, render) {
  const ticket = (newest[id] = {});
  const cannotTell = (error) => el("p.warn", `Cannot tell: ${error.message}.`);
  const children = await Promise.all(paths.map(get)).then((replies) => render(...replies), cannotTell);
  if (newest[id] === ticket) fill(id, children);
}

async function loadNode() {
  const name = chosenNode();
  const path = `nodes/${encodeURIComponent(name)}`;
  return name ? load("node", [path, `${path}/explain`], nodePanel) : fill("node", quiet("No nodes."));
}

function loadDecisions() {
  const search = searched();
  return load("decisions", [`decisions?${new URLSearchParams({ search })}`], (reply) => decisionsPanel(reply, search));
}

async function loadPods() {
  const search = searched();
  byId("pods").parentElement.hidden = !search;
  if (!search) return;
  await load("pods", [`pods?${new URLSearchParams({ search })}`], (reply) => {
    if (search === searched()) nodesOfPods = new Set(reply.pods.map((pod) => pod.node));
    drawNodes({ keepPlaces: map.inUse });
    return podsPanel(reply, search);
  });
}

const loadCapacity = () =>
  load("capacity", ["capacity"], (report) => {
    fill("capacity-mode", report.mode);
    return capacityPanel(report);
  });

const loadEviction = () =>
  load("eviction", ["evictions"], (plan) => {
    fill("eviction-mode", plan.mode);
    return evictionPanel(plan, status, nodes);
  });

async function loadObserved() {
  byId("observed").parentElement.hidden = !status.observing;
  if (status.observing) await load("observed", ["observed"], observedPanel);
}

const matchingNodes = () => nodes.filter((node) => node.terms.includes(searched()) || nodesOfPods.has(node.name));

function drawNodes({ keepPlaces = false } = {}) {
  const [text, measure] = [searched(), MEASURES[byId("measure").selectedIndex]];
  const matching = matchingNodes();
  const hottestFirst = [...matching].sort(byHeat(measure));
  const zoned = byId("zones").checked && nodes.some((node) => node.zone);
  const place = (node) => places.get(node.name) ?? places.size;
  const ordered = keepPlaces ? matching.toSorted((a, b) => place(a) - place(b)) : byId("order").value === "name" ? matching : hottestFirst;
  places = new Map(ordered.map((node, index) => [node.name, index]));
  const groups = new Map();
  for (const node of ordered) {
    const title = zoned ? node.zone || "no zone" : "";
    if (!groups.has(title)) groups.set(title, []);
    groups.get(title).push(node);
  }
  map.draw([...groups].sort(([a], [b]) => a.localeCompare(b)), measure, chosenNode());
  fill("matches", text && `${count(matching.length)} of ${count(nodes.length)} match`);
  fill("coolest", measure.ends[0]);
  fill("hottest", measure.ends[1]);
  fill("top", keyed(`${text} ${measure.label}`, overview.hottest(hottestFirst.slice(0, HOTTEST))));
}

function show() {
  shortenNames(status.nodes.name);
  const columns = Object.entries(status.nodes);
  nodes = status.nodes.name.map((_, index) => {
    const node = Object.fromEntries(columns.map(([field, values]) => [field, values[index]]));
    const marks = [node.state, node.needEvict.length ? "flagged needs relief" : "", node.hot.length ? "hot" : "", node.ready ? "" : "not ready", node.cordoned ? "cordoned" : ""];
    return Object.assign(node, { terms: [node.name, node.zone, ...marks].join("\n").toLowerCase() });
  });
  if (!nodes.some((node) => node.name === firstNode)) firstNode = [...nodes].sort(byHeat(MEASURES[0]))[0]?.name ?? null;
  const failing = status.findings.filter((finding) => !finding.ok);
  byId("faults").hidden = !failing.length;
  fill("faults", overview.faults(failing));
  fill("badges", overview.badges(status));
  fill("summary", overview.summary(status, nodes));
  fill("checks", overview.checks(status.findings));
  fill("updated", `as of ${clock(status.time)}`);
  drawNodes({ keepPlaces: map.inUse });
}

function warn(texts, { outdated }) {
  byId("outage").hidden = !texts.length;
  document.body.classList.toggle("outdated", outdated);
  // Not through `fill`, which waits while a button is down.
  if (byId("outage").textContent !== texts.join(" ")) byId("outage").textContent = texts.join(" ");
}

function warnOutdated(cause) {
  const since = status ? ` What you see is from ${clock(status.time)}.` : "";
  warn([`Cannot tell what the cluster is doing: ${cause}.${since}`], { outdated: true });
}

async function loadStatus() {
  try {
    status = await get("status");
    show();
    warn(overview.doubts(status, nodes), { outdated: false });
  } catch (error) {
    warnOutdated(`the daemon does not answer (${error.message})`);
  }
}

// Each part has its own loop, so that a slow one holds up no other.
async function keepLoading(loader) {
  for (;;) {
    if (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    await loader().catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, nodes.length > 500 ? LARGE_PAUSE_MS : PAUSE_MS));
  }
}

async function openSoleMatch() {
  const search = searched();
  const exact = nodes.filter((node) => node.name === search);
  let names = (exact.length ? exact : matchingNodes()).map((node) => node.name);
  if (!names.length) names = (await get(`pods?${new URLSearchParams({ search })}`)).pods.map((pod) => pod.node);
  if (names.length === 1 && names[0]) location.hash = nodeAddress(names[0]);
}

let typing;
byId("search").addEventListener("input", () => {
  nodesOfPods = new Set();
  drawNodes();
  clearTimeout(typing);
  typing = setTimeout(() => Promise.all([loadDecisions(), loadPods()]), TYPING_MS);
});
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && openSoleMatch());
addEventListener("hashchange", () => {
  drawNodes({ keepPlaces: true });
  loadNode().then(() => byId("node").scrollIntoView({ block: innerWidth > 1000 ? "nearest" : "start" }));
});
addEventListener("visibilitychange", () => document.hidden && warnOutdated("this tab was in the background"));
fill("measure", MEASURES.map((measure) => el("option", measure.label)));
for (const id of ["measure", "order", "zones"]) byId(id).addEventListener("change", drawNodes);
addEventListener("resize", () => drawNodes({ keepPlaces: true }));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawNodes);

let panelsStarted = false;
keepLoading(async () => {
  await loadStatus();
  if (status && !panelsStarted) [loadNode, loadDecisions, loadPods, loadCapacity, loadEviction, loadObserved].forEach(keepLoading);
  panelsStarted ||= Boolean(status);
});
