// Scatter plots, bars and heat maps, as SVG and plain elements.

const PLOT = { height: 300, left: 70, right: 16, top: 12, bottom: 40 };
const TICK_GAP = 40; // pixels between the labels across
const SERIES = 6;
const MOST_DOTS = 1500; // beyond this, dots that would overlap are drawn once

/** Gives the commonest names a colour each; the rest share the last one. */
function palette(names) {
  const ranked = [...groupBy(names, (name) => name)].sort((a, b) => b[1].length - a[1].length).map(([name]) => name);
  const own = ranked.length > SERIES ? ranked.slice(0, SERIES - 1) : ranked;
  const colour = (name) => `var(--series-${own.includes(name) ? own.indexOf(name) : SERIES - 1})`;
  const entry = (name) => html("span", {}, html("i", { style: `background: ${colour(name)}` }), name ?? "others");
  return { colour, legend: html("div", { class: "legend" }, own.map(entry), ranked.length > own.length && entry(null)) };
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
function scatter(points, across, up, overlay, colours = palette(points.map((point) => point.series))) {
  // It is drawn at the size at which it is shown, so that its text stays legible on a phone.
  const frame = html("div", { class: "frame", style: `height: ${PLOT.height}px` });
  const draw = (width) => width && frame.replaceChildren(plot(points, across, up, overlay, colours.colour, width));
  new ResizeObserver(() => draw(frame.clientWidth)).observe(frame);
  return [frame, colours.legend];
}

function plot(points, across, up, overlay, colour, width) {
  const { height, left, right, top, bottom } = PLOT;
  const x = across.scale(points.map((point) => point.x).concat(across.also ?? []), left, width - right);
  const y = up.scale(points.map((point) => point.y).concat(up.also ?? []), height - bottom, top);
  const stride = Math.ceil((x.ticks.length * TICK_GAP) / (width - left - right));
  const labelled = x.ticks.filter((tick, index) => index % stride === 0);
  const cell = (point) => Math.round(x.at(point.x) / 6) * height + Math.round(y.at(point.y) / 6);
  const drawn = points.length > MOST_DOTS ? groupsOf(points, cell).map((group) => least(group, (p) => p.y)) : [...points];
  drawn.sort((a, b) => a.x - b.x); // the order in which the arrow keys visit them
  const dot = ({ result, ...point }) =>
    svg(
      "circle",
      { cx: x.at(point.x), cy: y.at(point.y), r: drawn.length > 200 ? 2.8 : 4.6, fill: colour(point.series), role: "button" },
      svg("title", {}, `${kernelName(result)} ${layerName(result)}\n${result.config}\n${duration(result.us)}`),
    );
  return svg(
    "svg",
    { class: "chart", width, height, role: "group", "aria-label": `${up.title} by ${across.title}` },
    x.ticks.map((tick) => svg("line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: top, y2: height - bottom })),
    y.ticks.map((tick) => svg("line", { class: "grid", x1: left, x2: width - right, y1: y.at(tick), y2: y.at(tick) })),
    labelled.map((tick) => svg("text", { x: x.at(tick), y: height - bottom + 15, "text-anchor": "middle" }, across.show(tick))),
    y.ticks.map((tick) => svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, up.show(tick))),
    svg("text", { x: (left + width) / 2, y: height - 5, "text-anchor": "middle" }, across.title),
    svg("text", { transform: `translate(11 ${(height - bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, up.title),
    overlay(x, y),
    pickable(drawn.map(dot), (index) => showDetail(drawn[index].result)),
  );
}

const polyline = (x, y, corners) =>
  svg("polyline", { class: "line", points: corners.map(([a, b]) => `${x.at(a)},${y.at(b)}`).join(" ") });

/** A bar with its figure beside it; `share` runs from 0 to 1. */
const meter = (share, text, colour = "var(--series-0)") =>
  html("span", { class: "meter" }, html("span", {}, html("i", { style: `width: ${share * 100}%; background: ${colour}` })), text);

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
