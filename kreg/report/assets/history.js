// The runs, and each problem's time across them.

function runVerdict(run) {
  if (run.exit == null) return "unfinished";
  return ["pass", "fail", "nothing ran"][run.exit];
}

function drawRuns() {
  const started = (run) => moment(run.started);
  const counts = (run) => Object.entries(run.counts).map(([what, number]) => `${counted(number)} ${what}`).join(", ");
  const columns = [
    { title: "Run", value: (run) => run.id, show: (run) => `${run.id} ${run.name ?? ""}` },
    { title: "Started", value: (run) => run.started, show: started },
    { title: "Outcome", value: runVerdict, show: (run) => badge(["pass", "fail"][run.exit] ?? "skip", runVerdict(run)) },
    { title: "Results", value: (run) => total(Object.values(run.counts), (number) => number), show: counts },
    { title: "Command", value: (run) => run.typed, class: "mono" },
    { title: "Device", value: (run) => `${run.device.label}${run.host ? ` on ${run.host}` : ""}` },
  ];
  const text = (run) => `${runLabel(run)} ${started(run)} ${runVerdict(run)} ${counts(run)} ${run.typed} ${run.device.label} ${run.host ?? ""}`;
  const onPick = (run) => showResults(results.filter((result) => result.run === run.id), runLabel(run));
  addTo("history", new Table(columns, [...runs.values()].reverse(), { text, onPick }).element);
}

function drawTrend() {
  const repeated = groupsOf(timedResults, problemKey).filter((group) => group[0].run !== group.at(-1).run);
  if (!repeated.length) return addTo("trend", empty("No problem has been timed in two runs yet."));
  repeated.sort((a, b) => b.length - a.length || b.at(-1).us - a.at(-1).us);
  const draw = (group) => {
    const points = group.map((result) => ({ x: result.run, y: result.us, series: result.kernel, result }));
    const line = (x, y) => [polyline(x, y, points.map((point) => [point.x, point.y]))];
    return scatter(points, { scale: countScale, title: "run", show: String }, { scale: logScale, title: "time", show: duration }, line);
  };
  addTo("trend", chooser("Problem", repeated, ([first]) => `${first.op} ${first.case}${onDevice(first)}`, draw));
}
