// Scatter plots, bars and heat maps, as SVG and plain elements.

const PLOT = { width: 680, height: 300, left: 62, right: 14, top: 12, bottom: 38 };
const SERIES = 6;
const MOST_DOTS = 1500; // beyond this, dots that would overlap are drawn once

/** Gives the names that are commonest `among` a colour each; the rest share the last one. */
function palette(names, among = names) {
  const ranked = [...groupBy(among, (name) => name)].sort((a, b) => b[1].length - a[1].length).map(([name]) => name);
  const own = ranked.length > SERIES ? ranked.slice(0, SERIES - 1) : ranked;
  const colour = (name) => `var(--series-${own.includes(name) ? own.indexOf(name) : SERIES - 1})`;
  const entry = (name) => html("span", {}, html("i", { style: `background: ${colour(name)}` }), name ?? "others");
  const used = own.filter((name) => names.includes(name));
  const others = names.some((name) => !own.includes(name));
  return { colour, legend: html("div", { class: "legend" }, used.map(entry), others && entry(null)) };
}

const extent = (values) => [least(values, (value) => value), least(values, (value) => -value)];

function logScale(values, from, to) {
  const [smallest, largest] = extent(values);
  const [low, high] = [Math.log10(smallest) - 0.15, Math.log10(largest) + 0.15];
  const steps = high - low > 3 ? [1] : high - low > 0.9 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) ticks.push(...steps.map((step) => step * 10 ** power));
  const domain = [10 ** low, 10 ** high];
  const at = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return { at, domain, ticks: ticks.filter((tick) => tick >= domain[0] && tick <= domain[1]) };
}

function countScale(values, from, to) {
  const [smallest, largest] = extent(values);
  const span = Math.max(largest - smallest, 1);
  const unit = 10 ** Math.max(Math.floor(Math.log10(span / 8)), 0);
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => span / size <= 8);
  const ticks = [];
  for (let tick = Math.ceil(smallest / step) * step; tick <= largest; tick += step) ticks.push(tick);
  return { at: (value) => from + (0.02 + (0.96 * (value - smallest)) / span) * (to - from), ticks };
}

/** A point is {x, y, series, result}. An axis is {scale, title, show, also?}. `overlay` draws lines on the scales. */
function scatter(points, across, up, overlay = () => [], among = undefined) {
  const { width, height, left, right, top, bottom } = PLOT;
  const x = across.scale(points.map((point) => point.x).concat(across.also ?? []), left, width - right);
  const y = up.scale(points.map((point) => point.y).concat(up.also ?? []), height - bottom, top);
  const { colour, legend } = palette(points.map((point) => point.series), among);
  const cell = (point) => Math.round(x.at(point.x) / 6) * height + Math.round(y.at(point.y) / 6);
  const drawn = points.length > MOST_DOTS ? groupsOf(points, cell).map((group) => least(group, (p) => p.y)) : points;
  const dot = ({ result, ...point }) =>
    svg(
      "circle",
      { cx: x.at(point.x), cy: y.at(point.y), r: drawn.length > 200 ? 2.8 : 4.2, fill: colour(point.series), onclick: () => showDetail(result) },
      svg("title", {}, `${kernelName(result)} ${result.case}\n${result.config}\n${duration(result.us)}`),
    );
  const chart = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${up.title} by ${across.title}` },
    x.ticks.map((tick) => svg("line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: top, y2: height - bottom })),
    y.ticks.map((tick) => svg("line", { class: "grid", x1: left, x2: width - right, y1: y.at(tick), y2: y.at(tick) })),
    x.ticks.map((tick) => svg("text", { x: x.at(tick), y: height - bottom + 15, "text-anchor": "middle" }, across.show(tick))),
    y.ticks.map((tick) => svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, up.show(tick))),
    svg("text", { x: (left + width) / 2, y: height - 5, "text-anchor": "middle" }, across.title),
    svg("text", { transform: `translate(10 ${(height - bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, up.title),
    overlay(x, y),
    drawn.map(dot),
  );
  return [chart, legend];
}

const polyline = (x, y, corners) =>
  svg("polyline", { class: "line", points: corners.map(([a, b]) => `${x.at(a)},${y.at(b)}`).join(" ") });

/** A bar is {label, aside, share, text, colour?, result?}; `share` runs from 0 to 1. */
function bars(items) {
  const line = ({ label, aside, share, text, colour = "var(--series-0)", result }) =>
    html(
      "div",
      result ? { class: "bar pick", onclick: () => showDetail(result) } : { class: "bar" },
      html("span", { title: `${label} ${aside}` }, label, html("small", {}, aside)),
      html("span", {}, html("i", { style: `width: ${share * 100}%; background: ${colour}` })),
      html("span", { class: "number" }, text),
    );
  return html("div", { class: "scroll" }, items.map(line));
}

function heatMap(result) {
  const map = data.errorMaps[result.id];
  if (!map?.cells.length) return null;
  const block = (share, column, row) =>
    share > 0 &&
    svg(
      "rect",
      { x: column + 0.04, y: row + 0.04, width: 0.92, height: 0.92, "fill-opacity": 0.2 + 0.8 * share },
      svg("title", {}, `${rounded(share * 100)}% of this block is wrong`),
    );
  const blocks = map.cells.flatMap((shares, row) => shares.map((share, column) => block(share, column, row)));
  const frame = { viewBox: `0 0 ${map.cells[0].length} ${map.cells.length}`, preserveAspectRatio: "none", role: "img" };
  const caption = `${map.output}, ${map.shape.join(" × ") || "a scalar"}: last axis across, the others down. Red is wrong.`;
  return html("figure", { class: "heat" }, svg("svg", frame, blocks), html("figcaption", { class: "note" }, caption));
}
