// One tile for each node, on a canvas, since thousands of elements would make every refresh slow.

import { count, el, shortName } from "./dom.js";
import { isPointedAt } from "./patch.js";

const HEADING = 22;
const LABELLED = { width: 104, height: 44, gap: 4 };
// Tiles shrink until the map is about this high.
const HEIGHT = 480;
const SMALLEST = 7;
// Room for the ring around the chosen node.
const MARGIN = 2;

export class HeatMap {
  // `describe(node)` gives the children of the tooltip.
  constructor(frame, { describe, choose }) {
    this.canvas = frame.querySelector("canvas");
    this.tiles = [];
    this.tip = frame.querySelector("#tip");
    this.ring = frame.querySelector("#ring");
    this.describe = describe;
    // The name of the node that the pointer or the keyboard is at.
    this.cursor = null;
    this.canvas.addEventListener("pointermove", (event) => this.moveTo(this.nodeAt(event)));
    for (const type of ["pointerleave", "blur"]) this.canvas.addEventListener(type, () => this.moveTo(null));
    this.canvas.addEventListener("focus", () => this.canvas.matches(":focus-visible") && this.moveTo(this.tiles[0]?.node));
    this.canvas.addEventListener("keydown", (event) => {
      const at = this.tiles.findIndex((tile) => tile.node.name === this.cursor);
      const columns = Math.floor((frame.clientWidth - MARGIN) / this.cell.width);
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
      if (step) this.moveTo(this.tiles[Math.min(Math.max(at + step, 0), this.tiles.length - 1)]?.node);
      else if (event.key === "Enter" && at >= 0) choose(this.tiles[at].node);
      else return;
      event.preventDefault();
    });
    this.canvas.addEventListener("click", (event) => {
      const node = this.nodeAt(event);
      if (node) choose(node);
    });
  }

  // Tiles must keep their places while the reader is aiming at one.
  get inUse() {
    return isPointedAt(this.canvas) || this.canvas.matches(":focus-visible");
  }

  moveTo(node) {
    const tile = this.tiles.find((other) => other.node.name === node?.name);
    const { tip, canvas } = this;
    this.cursor = tile?.node.name ?? null;
    canvas.style.cursor = tile ? "pointer" : "";
    tip.hidden = this.ring.hidden = !tile;
    if (!tile) return;
    tip.replaceChildren(el("div", this.describe(tile.node)));
    const { width, height, gap } = this.cell;
    Object.assign(this.ring.style, { left: `${tile.x}px`, top: `${tile.y}px`, width: `${width - gap}px`, height: `${height - gap}px` });
    tip.style.left = `${Math.max(0, Math.min(tile.x, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${tile.y + height + 4}px`;
  }

  nodeAt({ offsetX, offsetY }) {
    const { width, height } = this.cell ?? {};
    return this.tiles.find(({ x, y }) => offsetX >= x && offsetX < x + width && offsetY >= y && offsetY < y + height)?.node;
  }

  // `groups` is a list of [title, nodes]; `measure` has `heat` (0-1, or null without data) and `text`.
  draw(groups, measure, chosen) {
    const { canvas } = this;
    const width = canvas.parentElement.clientWidth;
    this.cell = cellFor(groups, width - MARGIN);
    const { tiles, headings, height } = layOut(groups, width - MARGIN, this.cell);
    this.tiles = tiles;
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const theme = readTheme();
    pen.font = `12px ${theme.font}`;
    pen.fillStyle = theme.quiet;
    for (const { text, y } of headings) pen.fillText(text, 0, y + 15);
    for (const tile of tiles) drawTile(pen, theme, tile, this.cell, measure);
    const picked = tiles.find((tile) => tile.node.name === chosen);
    if (picked) outline(pen, picked, this.cell, theme.link, 1.5, -0.75);
    this.moveTo({ name: this.cursor });
  }
}

function heightOf(groups, width, cell) {
  const columns = Math.max(1, Math.floor(width / cell.width));
  return groups.reduce((sum, [title, nodes]) => sum + (title ? HEADING : 0) + Math.ceil(nodes.length / columns) * cell.height, 0);
}

function cellFor(groups, width) {
  const stretched = Math.floor(width / Math.max(1, Math.floor(width / LABELLED.width)));
  const labelled = { ...LABELLED, width: stretched, labelled: true };
  if (heightOf(groups, width, labelled) <= HEIGHT) return labelled;
  let side = 32;
  while (side > SMALLEST && heightOf(groups, width, { width: side, height: side }) > HEIGHT) side -= 1;
  return { width: side, height: side, gap: side > 14 ? 2 : 1 };
}

function layOut(groups, width, cell) {
  const columns = Math.max(1, Math.floor(width / cell.width));
  const [tiles, headings] = [[], []];
  let top = MARGIN;
  for (const [title, nodes] of groups) {
    if (title) {
      headings.push({ text: `${title} · ${count(nodes.length)}`, y: top });
      top += HEADING;
    }
    nodes.forEach((node, index) => {
      tiles.push({ node, x: MARGIN + (index % columns) * cell.width, y: top + Math.floor(index / columns) * cell.height });
    });
    top += Math.ceil(nodes.length / columns) * cell.height;
  }
  return { tiles, headings, height: top };
}

function readTheme() {
  const style = getComputedStyle(document.body);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const ramp = [0, 1, 2, 3, 4, 5].map((step) => channels(read(`heat-${step}`)));
  return { ramp, font: style.fontFamily, ...Object.fromEntries(["text", "quiet", "link", "absent"].map((name) => [name, read(name)])) };
}

function colourAt(ramp, heat) {
  const position = Math.min(Math.max(heat, 0), 1) * (ramp.length - 1);
  const step = Math.min(Math.floor(position), ramp.length - 2);
  return ramp[step].map((low, channel) => Math.round(low + (ramp[step + 1][channel] - low) * (position - step)));
}

function outline(pen, { x, y }, cell, colour, thickness, inset = thickness / 2) {
  pen.strokeStyle = colour;
  pen.lineWidth = thickness;
  pen.beginPath();
  pen.roundRect(x + inset, y + inset, cell.width - cell.gap - 2 * inset, cell.height - cell.gap - 2 * inset, cell.labelled ? 4 : 0);
  pen.stroke();
}

function drawTile(pen, theme, tile, cell, measure) {
  const { node, x, y } = tile;
  const [width, height] = [cell.width - cell.gap, cell.height - cell.gap];
  const heat = measure.heat(node);
  let ink = theme.quiet;
  if (heat === null) {
    // Crossed out, and never a cool colour: unknown is not idle.
    outline(pen, tile, cell, theme.absent, 1);
    const corner = cell.labelled ? 16 : width;
    pen.beginPath();
    pen.moveTo(x + width - corner, y + height);
    pen.lineTo(x + width, y + height - corner);
    pen.stroke();
  } else {
    const [red, green, blue] = colourAt(theme.ramp, heat);
    pen.fillStyle = `rgb(${red} ${green} ${blue})`;
    pen.beginPath();
    pen.roundRect(x, y, width, height, cell.labelled ? 4 : 0);
    pen.fill();
    ink = 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#141920" : "#fff";
  }
  if (node.needEvict.length) outline(pen, tile, cell, theme.text, cell.labelled ? 2 : 1);
  else if (node.hot.length || !node.ready) {
    pen.setLineDash(cell.labelled ? [5, 3] : [2, 1]);
    outline(pen, tile, cell, theme.text, cell.labelled ? 2 : 1);
    pen.setLineDash([]);
  }
  if (!cell.labelled) return;
  pen.fillStyle = ink;
  pen.font = `11px ${theme.font}`;
  pen.fillText(shortened(pen, shortName(node.name), width - 14), x + 7, y + 15);
  pen.font = `600 14px ${theme.font}`;
  pen.fillText(!node.ready ? "not ready" : heat === null ? (node.state === "fresh" ? "–" : "cannot tell") : measure.text(node), x + 7, y + 32);
}

function shortened(pen, name, width) {
  if (pen.measureText(name).width <= width) return name;
  let kept = name;
  while (kept.length > 1 && pen.measureText(`…${kept}`).width > width) kept = kept.slice(1);
  return `…${kept}`;
}
