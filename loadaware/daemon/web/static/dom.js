// Builds elements. Strings only ever become text nodes, so what comes from the cluster is never read as markup.

import { patch } from "./patch.js";

export const RESOURCE_NAMES = { cpu: "CPU", mem: "memory", memory: "Memory" };

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);

// `spec` is a tag with optional classes, such as "span.badge.bad".
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

// A refresh pairs an element with the old one of the same key, and replaces one whose key has changed.
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

export const fill = (id, ...children) => patch(byId(id), [...el("div", children).childNodes]);

// A row is its key and then its cells. A header that starts with ">" makes a column of numbers.
// On a narrow screen, a table of the kind "cards" shows each row as a block.
export function table(headers, rows, kind = "") {
  const columns = headers.map((header) => ({ title: header.replace(">", ""), kind: header[0] === ">" ? "number" : "" }));
  const cell = (value, index) => {
    const td = el(`td.${columns[index].kind}`, value ?? "–");
    td.dataset.title = columns[index].title;
    return td;
  };
  const head = el("tr", columns.map((column) => el(`th.${column.kind}`, column.title)));
  const body = el("tbody.rows", rows.map(([key, ...cells]) => keyed(key, el("tr", cells.map(cell)))));
  return el("div.scroll", el(`table.${kind}`, el("thead", head), body));
}

// By node name: the part that tells it from the others.
const shortNames = new Map();
export const shortName = (name) => shortNames.get(name) ?? name;

// Names such as ip-10-0-12-34.eu-west-1.compute.internal lose their domain, as far as they still differ without it.
export function shortenNames(names) {
  shortNames.clear();
  let left = names.filter((name) => !/^[\d.]+$/.test(name));
  for (let labels = 1; left.length && labels < 10; labels++) {
    const groups = Map.groupBy(left, (name) => name.split(".", labels).join("."));
    left = [];
    for (const [start, alike] of groups) alike.length === 1 ? shortNames.set(alike[0], start) : left.push(...alike);
  }
}

// What is still too long differs at its end, so it is the start that is cut.
export const tail = (name, tag = "span") => Object.assign(el(`${tag}.tail`, el("bdi", shortName(name))), { title: name });
export const nodeAddress = (name) => `#${new URLSearchParams({ node: name })}`;
export const nodeLink = (name) => (name ? keyed(name, Object.assign(tail(name, "a"), { href: nodeAddress(name) })) : null);
// The address changes every ten seconds, which makes the browser ask again.
export function trend(description, query) {
  const src = `api/v1/trend?${new URLSearchParams({ ...query, at: Math.floor(Date.now() / 10_000) })}`;
  return Object.assign(el("img.trend"), { alt: description, src });
}
export const quiet = (text) => el("p.quiet", text);
export const badge = (text, tone = "quiet") => el(`span.badge.${tone}`, text);

export const cores = (number) => number.toFixed(2);
export const thresholdsOf = (shares) => Object.entries(shares).map(([resource, share]) => `${RESOURCE_NAMES[resource]} ${percent(share)}`).join(", ");
export const count = (number) => number.toLocaleString("en-US");
export const percent = (share) => (share === null || share === undefined ? "–" : `${Math.round(share * 100)}%`);
export const signedPercent = (share) => (Math.abs(share) < 0.005 ? "–" : `${share > 0 ? "+" : ""}${percent(share)}`);
export const bytes = (size) => (Math.abs(size) < 2 ** 30 ? `${Math.round(size / 2 ** 20)} MiB` : `${+(size / 2 ** 30).toFixed(1)} GiB`);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 120) return `${Math.round(seconds)}s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)}m` : `${Math.round(seconds / 3600)}h`;
}
