// What eviction will do, and what it has done.

import { clock, count, el, keyed, nodeLink, percent, quiet, RESOURCE_NAMES, table, tail, thresholdsOf } from "./dom.js";

const MOST_PLANS = 20;
const MOST_NAMED = 3;

// A node needs relief until it is `hysteresis` below its threshold.
const levels = (node, hysteresis) =>
  Object.entries(node.thresholds)
    .filter(([resource, threshold]) => node.use[resource] > threshold - hysteresis)
    .map(([resource, threshold]) => `${RESOURCE_NAMES[resource]} ${percent(node.use[resource])} → ${percent(node.after[resource])}, threshold ${percent(threshold)}`)
    .join("; ");

const outcome = (eviction) => (eviction.cooledAnyway ? "cooled anyway" : eviction.state);

// An all-clear is given only for nodes that we can see.
function verdict(plan, nodes) {
  if (plan.mode === "off") return quiet("Eviction is off.");
  const unseen = nodes.filter((node) => node.state !== "fresh").sort((a, b) => Math.max(b.cpu, b.mem) - Math.max(a.cpu, a.mem));
  if (unseen.length) {
    const seen = unseen.filter((node) => node.state === "stale").slice(0, MOST_NAMED);
    const last = seen.map((node) => el("span", " ", nodeLink(node.name), ` was last seen at ${percent(Math.max(node.cpu, node.mem))}.`));
    return el("p.warn", `Cannot tell whether ${count(unseen.length)} of ${count(nodes.length)} nodes need relief: they have no fresh metrics.`, last);
  }
  if (!plan.time || plan.stopped.length) return !plan.nodes.length && el("p.warn", "Cannot tell whether a node needs relief.");
  return !plan.nodes.length && !heating(nodes) && quiet("No node needs relief.");
}

// A node is flagged only after some minutes above its threshold.
function heating(nodes) {
  const hot = nodes.filter((node) => node.hot.length && !node.needEvict.length);
  const named = hot.slice(0, MOST_NAMED).map((node) => el("span", " ", nodeLink(node.name), ` is at ${percent(Math.max(node.cpu, node.mem))}.`));
  return hot.length > 0 && el("p.warn", `Hot, but not for long enough to be flagged: ${count(hot.length)}.`, named);
}

export function evictionPanel(plan, status, nodes) {
  const hot = plan.nodes.slice(0, MOST_PLANS);
  const victims = hot.flatMap((node) => node.pods.filter((pod) => pod.action === "evict").map((pod) => [node, pod]));
  const move = (pod) => el("span", el("strong.warn", plan.mode === "enforce" ? "evict" : "would evict"), " → ", nodeLink(pod.destination));
  const victimRow = ([node, pod]) => [pod.pod, nodeLink(node.name), tail(pod.pod), percent(pod.cpu), percent(pod.mem), move(pod)];
  const recentRow = (eviction) => [`${eviction.pod} ${eviction.time}`, el("span.quiet", clock(eviction.time)), tail(eviction.pod), nodeLink(eviction.node), nodeLink(eviction.landedOn), outcome(eviction)];
  const pools = Object.entries(status.thresholds).map(([pool, thresholds]) => `${thresholdsOf(thresholds) || "none"} in ${pool}`);
  const part = (key, ...children) => keyed(key, el("div", ...children));
  return [
    part("state", plan.stopped.map((stop) => el("p.bad", `Stopped: ${stop.message}`)), plan.warnings.map((text) => el("p.warn", text)), heating(nodes), verdict(plan, nodes)),
    part("nodes", hot.map((node) => keyed(node.name, el("p", nodeLink(node.name), ` (${levels(node, status.hysteresis)}): ${node.summary}`)))),
    part("victims", victims.length > 0 && table(["Node", "Pod", ">CPU", ">Memory", "Plan"], victims.map(victimRow), "cards")),
    part("notes",
      plan.nodes.length > MOST_PLANS && quiet(`${plan.nodes.length - MOST_PLANS} more nodes; see loadaware evict.`),
      plan.backoffs.map((backoff) => quiet(`${backoff.workload} is left alone until ${clock(backoff.until)}: ${backoff.reason}`)),
      pools.length > 0 && quiet(`Thresholds: ${pools.join("; ")}.`),
    ),
    part("recent", plan.recent.length > 0 && [el("h3", "Evicted in the last hour"), table(["Time", "Pod", "From", "To", "State"], plan.recent.map(recentRow), "cards")]),
  ];
}
