// What is slowest in one run, and how far it is from the device's roofs.

const MOST_COUNTER_COLUMNS = 6; // a result's details list them all

const layerName = (layer) => (layer.origin === "captured" && layer.source) || layer.case;
const gflops = (layer) => (layer.flops ? layer.flops / layer.us / 1e3 : null);
const gbps = (layer) => (layer.nbytes ? layer.nbytes / layer.us / 1e3 : null);

/** The roof that allows a layer the least, and the share of it that the layer reaches. */
function nearestRoof(layer) {
  const { roofs } = runs.get(layer.run);
  if (!roofs || !layer.nbytes) return null;
  const [compute, bandwidth] = [gflops(layer) / roofs.gflops, gbps(layer) / roofs.gbps];
  return compute > bandwidth ? { name: "compute", share: compute } : { name: "bandwidth", share: bandwidth };
}

function roofShare(layer) {
  const roof = nearestRoof(layer);
  return roof ? `${percent(roof.share)} of ${roof.name}` : "";
}

function roofLine({ gflops: flat, gbps: slope }, x, y) {
  const start = Math.max(x.domain[0], y.domain[0] / slope);
  return [polyline(x, y, [[start, start * slope], [flat / slope, flat], [x.domain[1], flat]])];
}

function roofNote({ roofs }) {
  if (!roofs) return note("There are no roofs, because this device and driver are not on the machine that made the report.");
  const when = roofs.measured ? `on ${moment(roofs.measured)}` : "on an unknown date";
  return note(
    `The roofs are ${rounded(roofs.gflops)} GFLOP/s of fp32 multiply-adds and ${rounded(roofs.gbps)} GB/s of copying, measured ${when}. ` +
      "Caches, Winograd, narrower types and tensor cores can pass them. kreg report --remeasure measures them again.",
  );
}

function roofline(layers, colours) {
  const { roofs } = runs.get(layers[0].run);
  const points = layers.filter((r) => r.flops && r.nbytes).map((r) => ({ x: r.flops / r.nbytes, y: gflops(r), series: r.op, result: r }));
  if (!points.length) return empty("No op in this run has an operation count, so there is no roofline.");
  const across = { scale: logScale, title: "operations for each byte moved", show: rounded };
  const up = { scale: logScale, title: "GFLOP/s", show: rounded };
  if (!roofs) return scatter(points, across, up, () => [], colours);
  const ridge = roofs.gflops / roofs.gbps;
  across.also = [ridge / 4, ridge * 2];
  up.also = [roofs.gflops * 1.3];
  return scatter(points, across, up, (x, y) => roofLine(roofs, x, y), colours);
}

function counterColumns(layers) {
  const names = new Set(layers.flatMap((layer) => Object.keys(data.counters[layer.id] ?? {})));
  return [...names].slice(0, MOST_COUNTER_COLUMNS).map((name) => {
    const value = (layer) => data.counters[layer.id]?.[name];
    return { title: name, value, show: (layer) => abbreviated(value(layer)), class: "number" };
  });
}

function profile(layers) {
  const time = (layer) => layer.us * layer.count;
  const [sum, slowest] = [total(layers, time), least(layers, (layer) => -time(layer))];
  const colours = palette(layers.toSorted((a, b) => time(b) - time(a)).map((layer) => layer.op));
  const share = (layer) => meter(time(layer) / time(slowest), percent(time(layer) / sum), colours.colour(layer.op));
  const rate = (title, value) => ({ title, value, show: (layer) => (value(layer) ? rounded(value(layer)) : ""), class: "number" });
  const byShare = { title: "Share of time", value: time, show: share };
  const columns = [
    { title: "Layer", value: layerName, class: "name" },
    { title: "Time", value: (layer) => layer.us, show: (layer) => duration(layer.us) + (layer.count > 1 ? ` ×${layer.count}` : ""), class: "number" },
    byShare,
    { title: "Share of roof", value: (layer) => nearestRoof(layer)?.share, show: roofShare },
    rate("GFLOP/s", gflops),
    rate("GB/s", gbps),
    { title: "Kernel", value: kernelName },
    ...counterColumns(layers),
    { title: "Order", value: (layer) => layer.number, class: "number" },
  ];
  const table = new Table(columns, layers, { text: (layer) => `${layerName(layer)} ${layer.case} ${kernelName(layer)}`, onPick: showDetail });
  table.sort(byShare, -1);
  const reach = nearestRoof(slowest) ? `, and reaches ${roofShare(slowest).replace("of", "of the")} roof` : "";
  const answer = `${plural(total(layers, (layer) => layer.count), "layer")} in ${duration(sum)}. The slowest, ${layerName(slowest)}, takes ${percent(time(slowest) / sum)} of that${reach}.`;
  const chart = html("div", { id: "roofline" }, roofline(layers, colours), roofNote(runs.get(slowest.run)));
  return [html("p", { class: "answer" }, answer), html("div", { class: "split" }, html("div", { id: "layers" }, table.element), chart)];
}

function drawProfile() {
  const groups = groupsOf(timedResults, (result) => result.run).reverse();
  if (!groups.length) return addTo("profile", empty("Nothing is timed. Run kreg run MODEL --profile, or kreg bench."));
  const label = ([first]) => `${runLabel(runs.get(first.run))}${onDevice(first)}: ${runs.get(first.run).typed}`;
  addTo("profile", chooser("Run", groups, label, profile));
}
