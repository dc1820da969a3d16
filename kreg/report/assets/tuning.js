// How each search went, and what its results say about the tunables.

// A run also records the earlier trials that still hold, so its own results are the whole search, with no older source in it.
const distinctTrials = (trials) => groupsOf(trials, (t) => `${t.kernel} ${t.config}`).map((group) => group.at(-1));
const searches = groupsOf(results.filter((r) => r.kind === "trial" || r.kind === "winner"), (r) => `${r.run} ${problemKey(r)}`)
  .map((group) => ({
    first: group[0],
    trials: distinctTrials(group.filter((result) => result.kind === "trial")),
    winner: group.findLast((result) => result.kind === "winner" && result.status === "pass"),
  }))
  .filter((search) => search.trials.length);
const studies = groupsOf(searches, (search) => problemKey(search.first)).map((group) => group.at(-1));
const speedUp = ({ winner }) => (winner?.us && winner.default_us ? winner.default_us / winner.us : null);

function studyOutcome(study) {
  const { winner, first } = study;
  if (!winner) return runs.get(first.run).exit == null ? "The run did not finish, so there is no winner yet." : "There is no winner.";
  const gain = speedUp(study) ? ` Untuned: ${duration(winner.default_us)}, so the speed-up is ${speedUp(study).toFixed(2)}x.` : "";
  return `Winner: ${winner.kernel} ${winner.config}, ${duration(winner.us)}.${gain}`;
}

function progressChart(trials) {
  const points = trials.map((trial, index) => ({ x: index + 1, y: trial.us, series: trial.kernel, result: trial })).filter((point) => point.y);
  const rejected = `${plural(trials.length, "trial")}, ${counted(trials.length - points.length)} rejected`;
  if (!points.length) return [empty(`${rejected}.`)];
  const corners = [[points[0].x, points[0].y]];
  for (const { x, y } of points) {
    const best = corners.at(-1)[1];
    if (y < best) corners.push([x, best], [x, y]);
  }
  corners.push([points.at(-1).x, corners.at(-1)[1]]);
  const across = { scale: countScale, title: "trial", show: counted };
  const chart = scatter(points, across, { scale: logScale, title: "time", show: duration }, (x, y) => [polyline(x, y, corners)]);
  return [...chart, note(`${rejected}. A dot is a trial's first timing. The leaders are timed again to pick the winner.`)];
}

/** The share of the variance in log time that each tunable explains, less what chance would (omega squared). */
function effects(trials) {
  const mean = total(trials, (trial) => Math.log(trial.us)) / trials.length;
  const variation = total(trials, (trial) => (Math.log(trial.us) - mean) ** 2);
  const settings = trials.flatMap((trial) => trial.config.split(/ (?=\w+=)/).map((setting) => ({ setting, us: trial.us })));
  const byName = groupBy(groupsOf(settings, (item) => item.setting), (level) => level[0].setting.split("=")[0]);
  const found = [...byName].filter(([, levels]) => levels.length > 1).map(([name, levels]) => {
    const offset = (level) => total(level, (item) => Math.log(item.us)) / level.length - mean;
    const between = total(levels, (level) => level.length * offset(level) ** 2);
    const chance = (variation - between) / Math.max(trials.length - levels.length, 1);
    const share = (between - (levels.length - 1) * chance) / (variation + chance) || 0;
    return { name, share: Math.min(Math.max(share, 0), 1), best: least(levels, offset)[0].setting.slice(name.length + 1) };
  });
  return found.sort((a, b) => b.share - a.share);
}

function effectBars(trials) {
  const found = trials.length < 4 ? [] : effects(trials);
  if (!found.length) return empty("Too few timed configurations to tell.");
  const bar = ({ name, share, best }) =>
    html("div", { class: "bar" }, html("span", {}, name, html("small", {}, ` best on average: ${best}`)), meter(share, percent(share)));
  return [html("div", { class: "scroll", tabindex: 0 }, found.map(bar)), note("Each bar is the share of the variation in time, among these trials, that the tunable explains alone.")];
}

function winnersTable() {
  const time = (title, value) => ({ title, value, show: (study) => duration(value(study)), class: "number" });
  const columns = [
    { title: "Problem", value: ({ first }) => `${first.op} ${first.case}`, class: "name" },
    time("Untuned", ({ winner }) => winner?.default_us),
    time("Best", ({ winner }) => winner?.us),
    { title: "Speed-up", value: speedUp, show: (study) => speedUp(study) && `${speedUp(study).toFixed(2)}x`, class: "number" },
    { title: "Winner", value: ({ winner }) => (winner ? `${winner.kernel} ${winner.config}` : "none"), class: "mono" },
    { title: "Trials", value: (study) => study.trials.length, class: "number" },
    { title: "Run", value: ({ first }) => first.run, show: ({ first }) => `${runLabel(runs.get(first.run))}${onDevice(first)}` },
  ];
  const text = (study) => columns.map((column) => (column.show ?? column.value)(study)).join(" ");
  return new Table(columns, studies, { text, onPick: ({ winner, trials }) => showDetail(winner ?? trials[0]) }).element;
}

function drawTuning() {
  if (!studies.length) {
    ["progress", "tunables"].forEach((id) => document.getElementById(id).remove());
    return addTo("winners", empty("No trials are recorded. Run kreg tune conv2d."));
  }
  addTo("winners", winnersTable());
  const tunables = addTo("tunables", html("div")).lastChild;
  const label = ({ first, trials }) => `${first.op} ${first.case}: ${plural(trials.length, "trial")}${onDevice(first)}`;
  const draw = (study) => {
    const kernels = groupsOf(study.trials.filter((trial) => trial.us), (trial) => trial.kernel).sort((a, b) => b.length - a.length);
    const kernelLabel = (group) => `${kernelName(group[0])}: ${plural(group.length, "timed trial")}`;
    tunables.replaceChildren(...(kernels.length ? chooser("Kernel", kernels, kernelLabel, effectBars) : [empty("No trial passed.")]));
    return [html("p", { class: "answer" }, studyOutcome(study)), ...progressChart(study.trials)];
  };
  addTo("progress", chooser("Problem", [...studies].sort((a, b) => b.trials.length - a.trials.length), label, draw));
}
