// What changed from one named run to the next, marked as `kreg compare` marks it.

function changeBadge({ change, regression }) {
  if (!change) return html("span", { class: "note" }, "within noise");
  return badge(regression ? "fail" : ["fixed", "faster"].includes(change) ? "pass" : "skip", change);
}

function comparison(found) {
  const rows = found.rows.map((row) => ({ ...row, before: results[row.before], after: results[row.after] }));
  const ratio = ({ before, after }) => (before?.us && after.us ? after.us / before.us : null);
  const showRatio = (row) => (ratio(row) ? `${ratio(row).toFixed(2)}x${row.noise == null ? "" : ` (noise ${percent(row.noise)})`}` : "");
  const side = (title, name) => ({
    title,
    value: (row) => row[name]?.us,
    show: (row) => (row[name]?.us ? duration(row[name].us) : row[name]?.status),
    class: "number",
  });
  const kernels = ({ before, after }) => (before && before.kernel !== after.kernel ? `${kernelName(before)} → ${after.kernel}` : kernelName(after));
  const columns = [
    { title: "Change", value: (row) => row.change, show: changeBadge },
    { title: "Time, after over before", value: ratio, show: showRatio },
    side("Before", "before"),
    side("After", "after"),
    { title: "Kernel", value: kernels },
    { title: "Case", value: (row) => layerName(row.after), class: "mono" },
  ];
  const text = (row) => `${row.change ?? "within noise"} ${kernels(row)} ${layerName(row.after)} ${row.after.case}`;
  const table = new Table(columns, rows, { text, keywords: verdictWords((row) => row.after), onPick: (row) => showDetail(row.after) });
  const changes = groupsOf(rows.filter((row) => row.change), (row) => row.change).map((group) => `${counted(group.length)} ${group[0].change}`);
  const answer = `${changes.join(", ") || "No change"} in ${plural(found.shared, "shared result")}; ${counted(found.onlyBefore)} only before, ${counted(found.onlyAfter)} only after.`;
  const drifted = rows.some((row) => row.change === "drifted");
  return [
    html("p", { class: "answer" }, answer),
    rows.length > 0 && table.element,
    drifted && note("Drifted means that the same code on the same driver took another time, so the machine's state differed."),
  ];
}

function drawComparisons() {
  if (!data.comparisons.length) return document.querySelectorAll("#comparison, [href='#comparison']").forEach((node) => node.remove());
  const side = (id) => `${runLabel(runs.get(id))}${onDevice(runs.get(id))}`;
  addTo("comparison", chooser("Pair of runs", data.comparisons, (found) => `${side(found.before)} → ${side(found.after)}`, comparison));
}
