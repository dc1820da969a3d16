// Building elements, and spelling numbers. Text only ever enters the page as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) {
    if (child != null && child !== false && child !== "") node.append(child);
  }
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const addTo = (id, ...children) => fill(document.getElementById(id), {}, children);
const note = (text) => html("p", { class: "note" }, text);
const empty = (text) => html("p", { class: "empty" }, text);
const badge = (status, text = status) => html("span", { class: `badge ${status}` }, text);

/** A drop-down list of `items`, above what `draw` makes of the chosen one. */
function chooser(name, items, label, draw) {
  const view = html("div");
  const options = items.map((item) => html("option", {}, label(item)));
  const show = () => view.replaceChildren(...[draw(items[list.selectedIndex])].flat().filter(Boolean));
  const list = html("select", { "aria-label": name, onchange: show }, options);
  show();
  return [html("div", { class: "controls" }, list), view];
}

const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity };

/** Makes `nodes` one stop for the Tab key. Arrows move among them, and a click, Enter or Space calls `pick(index)`. */
function pickable(nodes, pick) {
  let stop = 0;
  function move(index) {
    nodes[stop].setAttribute("tabindex", -1);
    stop = Math.min(Math.max(index, 0), nodes.length - 1);
    nodes[stop].setAttribute("tabindex", 0);
    nodes[stop].focus();
  }
  return nodes.map((node, index) => {
    function onkeydown(event) {
      if (event.key in STEPS) move(index + STEPS[event.key]);
      else if (event.key === "Enter" || event.key === " ") pick(index);
      else return;
      // Otherwise the same key press would go on to the button that a dialog has just focused.
      event.preventDefault();
    }
    const onclick = () => (move(index), pick(index));
    return fill(node, { tabindex: index ? -1 : 0, onkeydown, onclick }, []);
  });
}

function copyButton(text) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Pages served over plain HTTP have no clipboard object.
      const area = button.parentNode.appendChild(html("textarea", {}, text));
      area.select();
      document.execCommand("copy");
      area.remove();
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  const button = html("button", { onclick: copy }, "Copy");
  return button;
}

const commandLine = (text) => html("div", { class: "command" }, html("code", {}, text), copyButton(text));

const counted = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number) => Number(number.toPrecision(3)).toLocaleString("en-US", { maximumSignificantDigits: 3 });
const abbreviated = (number) => number?.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => (share == null ? "" : share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv-SE").slice(0, 16);

function duration(us) {
  if (us == null) return "";
  if (us >= 1e6) return `${rounded(us / 1e6)} s`;
  return us >= 1e3 ? `${rounded(us / 1e3)} ms` : `${rounded(us)} µs`;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

const groupsOf = (items, key) => [...groupBy(items, key).values()];
const total = (items, value) => items.reduce((sum, item) => sum + value(item), 0);
const least = (items, value) => items.reduce((best, item) => (value(item) < value(best) ? item : best));
