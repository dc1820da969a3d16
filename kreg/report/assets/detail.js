// One result in full, and the table of all of them.

const FATES = {
  unchanged: "The kernel has not changed, and this check has not passed.",
  edited: "The kernel has been edited, and this check has not been run again.",
  gone: "The registry no longer has this kernel, or no longer allows it this problem and configuration.",
};

function showDetail(result) {
  const dialog = document.getElementById("detail");
  const run = runs.get(result.run);
  const facts = [
    ["Case", result.case && `${result.case} (${[result.origin, result.source].filter(Boolean).join(", ")})`],
    ["Configuration", result.config],
    ["Device", `${result.device.label}, driver ${run.driver}`],
    ["Run", `${runLabel(run)}: ${run.typed}`],
    ["Time", duration(result.us)],
    ["Untuned", duration(result.default_us)],
    ["Share of roof", result.us && roofShare(result)],
    ...Object.entries(data.counters[result.id] ?? {}).map(([name, value]) => [name, counted(value)]),
    ["Allowance used", percent(result.used)],
    ["Message", result.message],
    ["Since then", FATES[result.fate]],
    ["Warning", result.warning],
  ];
  const list = facts.filter(([, text]) => text).flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
  const close = html("button", { autofocus: "", onclick: () => dialog.close() }, "Close");
  const source = html("div");
  dialog.replaceChildren();
  fill(dialog, {}, [
    html("div", { class: "controls" }, badge(result.status), html("h2", {}, kernelName(result)), close),
    html("div", { class: "failure" }, html("div", {}, html("dl", {}, list)), heatMap(result)),
    html("h3", {}, "Replay, with the recorded source"),
    commandLine(`kreg replay ${result.id}`),
    result.reproduce && [html("h3", {}, "Reproduce, with today's source"), commandLine(result.reproduce)],
    source,
  ]);
  if (result.plan != null) {
    sourceOf(result).then((text) =>
      source.append(html("div", { class: "controls" }, html("h3", {}, "Source"), copyButton(text)), html("pre", { tabindex: 0 }, text)),
    );
  }
  if (!dialog.open) dialog.showModal();
}

const resultTable = new Table(
  [
    { title: "Result", value: (result) => result.index, show: (result) => result.id },
    { title: "Verdict", value: (result) => result.status, show: (result) => badge(result.status) },
    { title: "Kind", value: (result) => result.kind },
    { title: "Kernel", value: kernelName },
    { title: "Case", value: (result) => result.case, class: "mono" },
    { title: "Layer", value: (result) => result.source, class: "name" },
    { title: "Run", value: (result) => runs.get(result.run).name ?? String(result.run) },
    { title: "Allowance", value: (result) => result.used, show: (result) => percent(result.used), class: "number" },
    { title: "Time", value: (result) => result.us, show: (result) => duration(result.us), class: "number" },
    { title: "Configuration", value: (result) => result.config, class: "mono" },
    ...(devices.length > 1 ? [{ title: "Device", value: (result) => result.device.label }] : []),
  ],
  [...results].reverse(),
  {
    hint: "Filter, as in: conv2d fail WG=64",
    text: (r) => `${r.id} ${r.kind} ${kernelName(r)} ${r.case} ${r.source} ${r.origin} ${r.config} ${runs.get(r.run).name ?? ""} ${r.device.label}`,
    keywords: verdictWords((result) => result),
    onPick: showDetail,
  },
);

function showResults(rows, label) {
  resultTable.narrow(rows, label);
  document.getElementById("results").scrollIntoView();
  resultTable.body.firstChild?.focus({ preventScroll: true });
}
