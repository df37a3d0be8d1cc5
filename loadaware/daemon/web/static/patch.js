// Changes the page in place, so that a refresh takes away no focus, selection, scrolling or click.

const hasMouse = matchMedia("(hover: hover)");
// While a button or finger is down, changes wait: by element, the newest children.
const waiting = new Map();
let pressedAt = null;
const LONGEST_PRESS_MS = 5000;

addEventListener("pointerdown", () => (pressedAt = performance.now()), true);
for (const type of ["pointerup", "pointercancel"]) {
  // The click comes after the release.
  addEventListener(type, () => setTimeout(release), true);
}

function release() {
  pressedAt = null;
  for (const [target, children] of waiting) patchChildren(target, children);
  waiting.clear();
}

export const isPointedAt = (element) => hasMouse.matches && element.matches(":hover");

export function patch(target, children) {
  waiting.set(target, children);
  if (pressedAt === null || performance.now() - pressedAt > LONGEST_PRESS_MS) release();
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isInUse = (node) => node.contains(document.activeElement) || isSelected(node) || node.open === true;
// Nodes with a `data-key` pair up by it, and others by their order among those of their kind.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, children) {
  const old = Map.groupBy(parent.childNodes, identity);
  let wanted = children.map((child) => {
    const match = old.get(identity(child))?.shift();
    return match ? patchNode(match, child) : child;
  });
  const gone = [...old.values()].flat();
  if (parent.classList.contains("rows")) {
    // Rows under the pointer keep their places. One that is gone is struck out, until the reader is done with it.
    const pointed = isPointedAt(parent);
    const kept = gone.filter((row) => pointed || isInUse(row));
    for (const row of kept) row.classList.add("gone");
    wanted = [...new Set([...(pointed ? [...parent.childNodes] : []), ...wanted, ...kept])];
  }
  for (const node of gone) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, index) => {
    // Moving a node drops its focus and selection, so the others move around it.
    if (node.parentNode === parent && isInUse(node)) while (parent.childNodes[index] !== node) parent.childNodes[index].remove();
    else if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patchNode(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    // Selected text that has changed stays, and is struck out.
    if (node.data !== wanted.data && isSelected(node)) node.parentElement.classList.add("gone");
    else if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, [...wanted.childNodes]);
  return node;
}
