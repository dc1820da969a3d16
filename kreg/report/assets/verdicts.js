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
  if (!standingTests.length) return addTo("verdicts", empty("No tests are recorded. Run kreg test --all."));
  const rows = [...groupBy(standingTests, (test) => test.op)].map(([op, tests]) => ({
    op,
    kernels: [...new Set(tests.filter((test) => test.status !== "skip").map((test) => test.kernel))],
    failures: tests.filter(failed).length,
    byDevice: groupBy(tests, (test) => test.device),
  }));
  rows.sort((a, b) => Boolean(b.failures) - Boolean(a.failures) || collator.compare(a.op, b.op));
  const deviceColumn = (device) => ({
    title: `${device.name}\n${device.platform}`,
    value: (row) => row.byDevice.get(device)?.filter(failed).length,
    show: (row) => verdictCell(row.op, row.byDevice.get(device)),
  });
  const columns = [
    { title: "Op", value: (row) => row.op },
    { title: "Kernels", value: (row) => row.kernels.length, class: "number" },
    ...devices.filter((device) => rows.some((row) => row.byDevice.has(device))).map(deviceColumn),
  ];
  const text = (row) => `${row.op} ${row.kernels.join(" ")} ${row.failures ? "fail" : "pass"}`;
  addTo("verdicts", new Table(columns, rows, { text }).element);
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

function drawFailures() {
  const groups = groupsOf(standingTests.filter(failed), (test) => `${test.device.index} ${kernelName(test)}`);
  if (!groups.length) return addTo("failures", empty("No test fails."));
  const label = (group) => `${kernelName(group[0])}: ${plural(group.length, "failure")}${onDevice(group[0])}`;
  const draw = (group) => {
    const failure = mostTelling(group);
    const story = html(
      "div",
      {},
      badge(failure.status),
      html("p", { class: "mono" }, `${failure.case} ${failure.config}`),
      html("p", { class: "scroll" }, failure.message),
      commandLine(`kreg replay ${failure.id}`),
      html("button", { onclick: () => showDetail(failure) }, "Show the source"),
    );
    return html("div", { class: "failure" }, heatMap(failure), story);
  };
  addTo("failures", chooser("Failing kernel", groups, label, draw));
}
