// Why each pod went where it did, and the pods that a search finds.

import { bytes, clock, cores, count, duration, el, keyed, nodeLink, percent, quiet, table, tail } from "./dom.js";

const OUTCOMES = {
  followed: ["bound", "good"],
  overruled: ["bound elsewhere", "warn"],
  pending: ["being bound", "quiet"],
  withdrawn: ["never bound", "quiet"],
  refused: ["no node", "bad"],
};
const IN_SHADOW = { followed: ["same pick", "good"], overruled: ["other pick", "warn"] };

function figures(decision) {
  const fresh = (node, share) => (node.state === "fresh" ? percent(share) : "?");
  const row = (role, node) => [
    role, role, nodeLink(node.name), fresh(node, node.cpu), fresh(node, node.mem), cores(node.heldCpuCores),
    Object.assign(el("span", node.score.toFixed(1)), { title: Object.entries(node.plugins).map((pair) => pair.join(": ")).join("\n") }),
    node.preference.toFixed(1),
  ];
  const rows = [["Picked", decision.pick], ["Next", decision.runnerUp], ["Preferred", decision.favoured]]
    .filter(([, node]) => node).map(([role, node]) => row(role, node));
  return rows.length > 0 && table(["", "Node", ">CPU", ">Memory", ">Cores to come", ">Score", ">Pod's preferences"], rows, "cards");
}

function entry(decision) {
  const [word, tone] = (decision.shadow && IN_SHADOW[decision.outcome]) || OUTCOMES[decision.outcome];
  const { estimate } = decision;
  return keyed(decision.pod, el("details.decision",
    el("summary", el("span.quiet", clock(decision.time)), tail(decision.pod), el("span", nodeLink(decision.landedOn ?? decision.pick?.name)), el(`span.${tone}`, word)),
    el("p.answer", decision.reason),
    figures(decision),
    el("ul", Object.entries(decision.rejected).map(([reason, nodes]) => el("li", `${count(nodes)} rejected by ${reason}`))),
    quiet(`The pod was expected to use ${cores(estimate.cpuCores)} cores and ${bytes(estimate.memoryBytes)}, going by ${estimate.source}${decision.historySeconds ? ` (${duration(decision.historySeconds)} of it)` : ""}.`),
  ));
}

export const decisionsPanel = (reply, search) => [
  reply.decisions.length
    ? keyed(search, el("div.scroll.rows", reply.decisions.map(entry)))
    : quiet(search ? "No decision matches." : "No scheduler has asked about a pod yet."),
  reply.notes.map(quiet),
];

export const podsPanel = (reply, search) => [
  reply.pods.length
    ? keyed(search, table(["Pod", "Node", "Phase"], reply.pods.map((found) => [found.pod, tail(found.pod), nodeLink(found.node), found.phase]), "cards"))
    : quiet("No pod matches."),
  reply.more && quiet("More match; type more of the name."),
];

export function observedPanel(report) {
  const load = (node) => el("span", nodeLink(node.name), el("span.quiet", ` CPU ${percent(node.cpu)}, memory ${percent(node.mem)}`));
  const row = (example) => [example.pod, clock(example.boundAt), tail(example.pod), example.outcome === "wasHot" ? "was hot" : "became hot", load(example.node), load(example.safeNode)];
  return [
    el("p.answer", `${count(report.misplaced)} of ${count(report.judged)} judged pods went to a node that was or became hot while a safe one was free.`),
    quiet(`${count(report.bound)} pods were bound since ${clock(report.since)}: ${count(report.judged)} judged, of which ${count(report.following)} are still being watched, and ${count(report.notJudged)} that could not be judged.`),
    quiet(`Most nodes are hot above ${percent(report.hotCpu)} CPU or ${percent(report.hotMem)} memory.`),
    report.examples.length > 0 && table(["Time", "Pod", "Its node", "Went to", "Safe, with the pod"], report.examples.map(row), "cards"),
  ];
}
