// The roofline, and where a model's time goes.

const timedOps = timedResults.map((result) => result.op); // so that an op has one colour in both charts

function roofs({ gflops, gbps }, x, y) {
  const start = Math.max(x.domain[0], y.domain[0] / gbps);
  const [ridge, end] = [gflops / gbps, x.domain[1]];
  const text = `${rounded(gflops)} GFLOP/s, ${rounded(gbps)} GB/s`;
  return [
    polyline(x, y, [[start, start * gbps], [ridge, gflops], [end, gflops]]),
    svg("text", { class: "label", x: x.at(end), y: y.at(gflops) - 6, "text-anchor": "end" }, text),
  ];
}

function roofline(timed) {
  const { limits } = timed[0].device;
  const latest = groupsOf(timed, problemKey).map((group) => group.at(-1));
  const points = latest.map((r) => ({ x: r.flops / r.nbytes, y: r.flops / r.us / 1e3, series: r.op, result: r }));
  const across = { scale: logScale, title: "operations for each byte of input and output", show: rounded };
  const up = { scale: logScale, title: "GFLOP/s", show: rounded };
  if (!limits) {
    return [...scatter(points, across, up), note("No roofs: this device is not on the machine that made the report.")];
  }
  const ridge = limits.gflops / limits.gbps;
  across.also = [ridge / 4, ridge * 2];
  up.also = [limits.gflops * 1.3];
  const chart = scatter(points, across, up, (x, y) => roofs(limits, x, y), timedOps);
  return [...chart, note("Measured fp32 and copy roofs. Caches, Winograd and tensor cores can beat them.")];
}

function drawRoofline() {
  const groups = groupsOf(timedResults.filter((result) => result.flops && result.nbytes), (result) => result.device);
  if (!groups.length) return addTo("roofline", empty("Nothing with an operation count is timed. Run kreg bench conv2d."));
  addTo("roofline", chooser("Device", groups, (group) => group[0].device.label, roofline));
}

function layerBars(layers) {
  const time = (layer) => layer.us * layer.count;
  const [sum, longest] = [total(layers, time), time(least(layers, (layer) => -time(layer)))];
  const { colour, legend } = palette(layers.map((layer) => layer.op), timedOps);
  const bar = (layer) => ({
    label: layer.origin === "captured" && layer.source ? layer.source.split("/").slice(-2).join("/") : layer.case,
    aside: `${layer.kernel}${layer.count > 1 ? ` ×${layer.count}` : ""}`,
    share: time(layer) / longest,
    text: duration(time(layer)),
    colour: colour(layer.op),
    result: layer,
  });
  return [bars(layers.map(bar)), legend, note(`${duration(sum)} in all, over ${plural(total(layers, (layer) => layer.count), "layer")}.`)];
}

function drawLayers() {
  const groups = groupsOf(timedResults, (result) => result.run).reverse();
  if (!groups.length) return addTo("layers", empty("Nothing is timed. Run kreg run MODEL, or kreg bench."));
  groups.sort((a, b) => (b[0].kind === "layer") - (a[0].kind === "layer"));
  const label = ([first]) => `${runLabel(runs.get(first.run))}: ${runs.get(first.run).typed}${onDevice(first)}`;
  addTo("layers", chooser("Run", groups, label, layerBars));
}
