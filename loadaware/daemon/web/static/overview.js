// The header, the summary, the checks and the hottest nodes.

import { badge, count, duration, el, nodeLink, percent, quiet, signedPercent, table } from "./dom.js";
import { nodeBadges } from "./node_panel.js";

export const badges = (status) => [
  badge(`v${status.version}`),
  badge(`metrics: ${status.source}`),
  badge(`profiles: ${status.profiles.join(", ")}`),
  status.leader !== null && (status.leader ? badge("leader") : badge("follower: only the leader sees unbound pods", "warn")),
  status.shadow && badge("shadow mode: steers no pod", "warn"),
  status.observing && badge("observing: changes no pod", "warn"),
  !status.ready && badge("starting", "warn"),
];

export function summary(status, nodes) {
  const figure = (title, value, detail, tone = "") => el("div.figure", el("span.quiet", title), el(`strong.${tone}`, value), detail);
  const number = (test) => nodes.filter(test).length;
  const lacking = ["stale", "unknown"].map((state) => [number((node) => node.state === state), state]).filter(([n]) => n);
  const unwell = [[number((node) => !node.ready), "not ready"], ...lacking].filter(([n]) => n);
  const states = el("span.warn", unwell.map(([n, state]) => `${count(n)} ${state}`).join(", "));
  const use = (title, totals) =>
    figure(title, totals ? percent(totals.used) : "cannot tell", el("span.quiet", totals ? `${percent(totals.requested)} requested` : "no fresh metrics"));
  const flagged = number((node) => node.needEvict.length);
  const hot = number((node) => node.hot.length || node.needEvict.length);
  const called = status.lastCalledAt === null ? "never" : `${duration(Math.max(status.time - status.lastCalledAt, 0))} ago`;
  return [
    figure("Nodes", count(nodes.length), unwell.length ? states : el("span.quiet", nodes.length ? "all ready and fresh" : "none listed")),
    use("CPU in use", status.cpu),
    use("Memory in use", status.mem),
    figure("Hot nodes", hot || !lacking.length ? count(hot) : "cannot tell", el("span.quiet", `${count(flagged)} flagged for relief`), hot ? "bad" : ""),
    figure("Pods", count(status.pods), el("span.quiet", `${count(status.holds)} recent changes`)),
    figure("Scheduler called", called, el("span.quiet", "on this replica")),
  ];
}

// What the rest of the page cannot vouch for.
export function doubts(status, nodes) {
  const unseen = nodes.filter((node) => node.state !== "fresh").length;
  const failing = (...checks) => status.findings.some((finding) => !finding.ok && checks.includes(finding.check));
  return [
    unseen > 0 && `Cannot tell the load of ${count(unseen)} of ${count(nodes.length)} nodes: they have no fresh metrics.`,
    !unseen && failing("source", "auth", "query") && "Cannot tell whether load has changed: the metrics source is failing.",
    failing("watch") && "Cannot tell whether nodes and pods have changed: a watch of the API server is failing.",
  ].filter(Boolean);
}

export const faults = (findings) =>
  findings.map((finding) => el("div.alert", el("p", el("strong", `${finding.check}: `), finding.message), finding.fix && el("p.quiet", `Fix: ${finding.fix}`)));

// A finding that is ok and yet has a fix is a note.
export function checks(findings) {
  const item = (mark) => (finding) =>
    el("li", mark.cloneNode(true), el("span", el("span.quiet", `${finding.check}: `), finding.message, finding.ok && finding.fix && quiet(finding.fix)));
  const passed = findings.filter((finding) => finding.ok && !finding.fix);
  return [
    el("ul", findings.filter((finding) => !finding.ok).map(item(el("strong.bad", "fail")))),
    el("ul", findings.filter((finding) => finding.ok && finding.fix).map(item(el("span.warn", "note")))),
    el("details", el("summary.good", `${passed.length} of ${findings.length} pass`), el("ul", passed.map(item(el("span.good", "ok"))))),
  ];
}

export const tip = (node) => [
  el("p", el("strong", node.name), " ", nodeBadges(node).flatMap((mark) => [mark, " "])),
  node.state === "stale" && el("p.warn", `Last seen ${duration(node.sampleAge)} ago:`),
  el("p", `CPU ${percent(node.cpu)}, ${percent(node.cpuRequested)} requested`),
  el("p", `Memory ${percent(node.mem)}, ${percent(node.memRequested)} requested`),
  el("p.quiet", `${node.pods} pods, score ${node.schedulerScore ?? "–"}`),
];

export function hottest(nodes) {
  const old = (share) => el("span.quiet", share === null ? "?" : `was ${percent(share)}`);
  const use = (node, resource) => (node.state === "fresh" ? el(node.hot.includes(resource) ? "strong.bad" : "span", percent(node[resource])) : old(node[resource]));
  const row = (node) => [node.name, nodeLink(node.name), use(node, "cpu"), use(node, "mem"), signedPercent(node.cpuHeld), node.schedulerScore];
  return nodes.length ? table(["Node", ">CPU", ">Memory", ">CPU to come", ">Score"], nodes.map(row)) : quiet("No nodes.");
}
