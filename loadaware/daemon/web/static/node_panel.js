// One node: why it is as loaded as it is.

import { badge, bytes, cores, duration, el, keyed, nodeLink, percent, quiet, RESOURCE_NAMES, table, thresholdsOf, trend } from "./dom.js";

export const nodeBadges = (node) =>
  [
    node.state !== "fresh" && badge(node.state === "stale" ? "stale metrics" : "no metrics", "warn"),
    !node.ready && badge("not ready", "warn"),
    node.cordoned && badge("cordoned", "warn"),
    ...node.needEvict.map((resource) => badge(`needs relief: ${RESOURCE_NAMES[resource]}`, "bad")),
    ...node.hot.filter((resource) => !node.needEvict.includes(resource)).map((resource) => badge(`hot: ${RESOURCE_NAMES[resource]}`, "bad")),
  ].filter(Boolean);

const amount = ({ cpuCores, memoryBytes }) => (cpuCores === null || memoryBytes === null ? "cannot tell" : `${cores(cpuCores)} cores, ${bytes(memoryBytes)}`);
const isAny = ({ cpuCores, memoryBytes }) => cpuCores >= 0.005 || memoryBytes >= 2 ** 20;

function podRow(pod) {
  const against = (field, show) => {
    const [used, requested] = [pod.used[field], pod.requested[field]];
    return el("span", el(used > requested ? "strong.warn" : "span", used === null ? "?" : show(used)), el("span.quiet", ` of ${show(requested)}`));
  };
  const notes = [
    pod.stage !== "running" && el("span.quiet", `${pod.stage} `),
    pod.expected.cpuCores >= 0.005 && el("span.quiet", `${cores(pod.expected.cpuCores)} cores to come `),
    pod.eviction?.action === "evict" && el("span.warn", "plan: move to ", nodeLink(pod.eviction.destination)),
    pod.eviction?.action === "stay" && Object.assign(el("span.quiet", `stays: ${pod.eviction.reason}`), { title: pod.eviction.detail }),
  ];
  return [pod.pod, el("div.wrap", pod.pod, el("div.note", notes)), against("cpuCores", cores), against("memoryBytes", bytes)];
}

function windows(detail) {
  const row = (signal) => {
    const show = (value) => (signal.name in RESOURCE_NAMES || value === null ? percent(value) : String(+value.toPrecision(3)));
    const mean = (span) => el("span", show(span.mean), span.std !== null && el("span.quiet", ` ±${show(span.std).replace("%", "")}`));
    return [signal.name, RESOURCE_NAMES[signal.name] ?? signal.name, show(signal.latest), ...signal.windows.map(mean)];
  };
  return table(["", detail.node.state === "fresh" ? ">Now" : ">Last seen", ">5 min", ">10 min", ">15 min"], detail.signals.map(row));
}

export function nodePanel(detail, account) {
  const { node } = account;
  const age = node.sampleAge === null ? "no sample" : `sample ${duration(node.sampleAge)} old`;
  const labels = [...Object.entries(detail.labels).map((pair) => pair.join("=")), ...detail.taints.map((taint) => `taint ${taint}`)];
  const fact = (title, text) => el("p", el("span.quiet", `${title}: `), text);
  return keyed(node.name, el("div",
    el("h2", node.name, el("span", nodeBadges(node))),
    quiet(`${+detail.cpuCores.toFixed(1)} cores · ${bytes(detail.memoryBytes)} · ${node.pods} pods · ${age}`),
    trend("CPU and memory use over the last hours", { node: node.name }),
    el(node.state === "fresh" ? "p.answer" : "p.answer.warn", account.summary),
    el("div",
      node.state !== "fresh" && el("p.warn", "Without fresh metrics it is scored from requests, and never evicted from."),
      fact("Load that no pod explains", amount(account.unexplained)),
      fact("Still to arrive", isAny(account.expected) ? amount(account.expected) : "nothing"),
      isAny(account.departed) && fact("Gone, but still in the metrics", amount(account.departed)),
      fact("Hot above", thresholdsOf(account.thresholds) || "none"),
      fact("Eviction", account.eviction),
      account.notes.map((text) => el("p.warn", text)),
    ),
    keyed("pods", el("div", el("h3", "Pods: use of request"), account.pods.length ? table(["Pod", ">Cores", ">Memory"], account.pods.map(podRow)) : quiet("None."))),
    keyed("windows", el("div", el("h3", "Mean use"), windows(detail))),
    el("details", el("summary", "Labels and taints"), el("ul", labels.map((text) => el("li", text)))),
  ));
}
