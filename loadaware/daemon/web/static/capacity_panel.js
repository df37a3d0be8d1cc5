// How many nodes each pool has and needs, and its use against its capacity.

import { count, el, keyed, quiet, trend } from "./dom.js";

// Only the first few pools have their charts open, since each costs two requests.
const MOST_OPEN = 2;

function poolEntry(pool, index) {
  const short = pool.needed > pool.nodes;
  const figures = [`has ${count(pool.nodes)}`, pool.needed !== null && `needs ${count(pool.needed)}`, pool.floor !== null && `floor ${count(pool.floor)} of at most ${count(pool.maximum)}`];
  const charts = [["cpu", "Cores"], ["memory", "Memory"]].map(([resource, title]) =>
    Object.assign(trend(`${title} in use against allocatable`, { pool: pool.name, resource }), { loading: "lazy" }));
  const title = el("summary", el(short ? "strong.bad" : "strong", pool.name), ` ${figures.filter(Boolean).join(", ")}`);
  return keyed(pool.name, Object.assign(el("details.pool", title, el("p", pool.why), charts), { open: index < MOST_OPEN }));
}

export function capacityPanel(report) {
  if (report.mode === "off") return quiet("Capacity is off.");
  const shortFirst = report.pools.toSorted((a, b) => (b.needed > b.nodes) - (a.needed > a.nodes));
  return [report.warnings.map((text) => el("p.warn", text)), shortFirst.length ? shortFirst.map(poolEntry) : quiet("No pool has been sized yet.")];
}
