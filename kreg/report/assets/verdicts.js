// The op-by-device matrix, and the failures behind its red cells.

function verdictCell(op, tests) {
  if (!tests) return "";
  const failures = tests.filter(failed);
  const passes = tests.filter((test) => test.status === "pass").length;
  const status = failures.length ? "fail" : passes ? "pass" : "skip";
  const text = { fail: `✕ ${failures.length} of ${failures.length + passes} fail`, pass: `✓ ${passes} pass`, skip: "skipped" }[status];
  const onclick = () => showResults([...failures, ...tests.filter((test) => !failed(test))], op);
  return html("button", { class: `badge ${status}`, onclick }, text);
}

function drawVerdicts() {
  if (!standingResults.length) return addTo("verdicts", empty("No tests are recorded. Run kreg test --all."));
  const rows = [...groupBy(standingResults, (test) => test.op)].map(([op, tests]) => ({
    op,
    kernels: [...new Set(tests.filter((test) => test.status !== "skip").map((test) => test.kernel))],
    failures: tests.filter(failed).length,
    byDevice: groupBy(tests, (test) => test.device),
  }));
  rows.sort((a, b) => Boolean(b.failures) - Boolean(a.failures) || collator.compare(a.op, b.op));
  const deviceColumn = (device) => ({
    title: `${device.name}\n${device.detail}`,
    value: (row) => row.byDevice.get(device)?.filter(failed).length,
    show: (row) => verdictCell(row.op, row.byDevice.get(device)),
  });
  const columns = [
    { title: "Op", value: (row) => row.op },
    ...devices.filter((device) => rows.some((row) => row.byDevice.has(device))).map(deviceColumn),
    { title: "Kernels", value: (row) => row.kernels.length, class: "number" },
  ];
  const keywords = new Map([["fail", (row) => row.failures > 0], ["pass", (row) => !row.failures]]);
  addTo("verdicts", new Table(columns, rows, { text: (row) => `${row.op} ${row.kernels.join(" ")}`, keywords }).element);
  if (columns.length > 4) ["verdicts", "failures"].forEach((id) => document.getElementById(id).classList.add("wide"));
}

/** Of one kernel's failures, the one whose map shows the most: some of it wrong, and some of it right. */
function mostTelling(failures) {
  const contrast = (failure) => {
    const shares = data.errorMaps[failure.id]?.cells.flat() ?? [];
    const wrong = shares.filter(Boolean).length;
    return shares.length ? 1 + Math.min(wrong, shares.length - wrong) : 0;
  };
  return least(failures, (failure) => -contrast(failure));
}

function failureStory(group) {
  const failure = mostTelling(group);
  const story = html(
    "div",
    {},
    badge(failure.status),
    html("p", { class: "mono" }, `${layerName(failure)} ${failure.config}`),
    html("p", { class: "scroll" }, failure.message),
    note(`Found by kreg ${runs.get(failure.run).command}, in ${runLabel(runs.get(failure.run))}. ${FATES[failure.fate] ?? ""}`),
    commandLine(`kreg replay ${failure.id}`),
    html("button", { onclick: () => showDetail(failure) }, "Show the source"),
  );
  return html("div", { class: "failure" }, heatMap(failure), story);
}

function drawFailures() {
  const groups = groupsOf(standingFailures, (failure) => `${failure.device.index} ${kernelName(failure)}`);
  const label = (group) => `${kernelName(group[0])}: ${plural(group.length, "failure")}${onDevice(group[0])}`;
  const failedRuns = data.failedRuns.map((id) => runs.get(id));
  const gone = results.filter((result) => result.fate === "gone");
  const showGone = html("button", { onclick: () => showResults(gone, "no longer in the registry") }, "Show");
  addTo(
    "failures",
    groups.length ? chooser("Failing kernel", groups, label, failureStory) : !failedRuns.length && empty("No failure stands."),
    failedRuns.map((run) => html("p", {}, badge("fail"), ` ${runLabel(run)} failed without recording where: ${run.typed}`)),
    gone.length > 0 && html("p", { class: "note" }, `Not counted: ${plural(gone.length, "failure")} of kernels or configurations that the registry no longer has. `, showGone),
  );
}
