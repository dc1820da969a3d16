// How each search went, and what its results say about the tunables.

// A later run that takes over a trial records it again.
const distinctTrials = (trials) => groupsOf(trials, (t) => `${t.kernel} ${t.config} ${t.plan}`).map((group) => group.at(-1));
const studies = groupsOf(results.filter((result) => result.kind === "trial"), problemKey).map(distinctTrials);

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
  const best = least(points, (point) => point.y).result;
  return [...chart, note(`${rejected}. Fastest: ${duration(best.us)}, ${best.kernel} ${best.config}`)];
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
  const bar = ({ name, share, best }) => ({ label: name, aside: `fastest on average at ${best}`, share, text: percent(share) });
  return [bars(found.map(bar)), note("The share of the variation in time, among these trials, that each explains alone.")];
}

function drawTuning() {
  if (!studies.length) {
    return ["progress", "tunables"].forEach((id) => addTo(id, empty("No trials are recorded. Run kreg tune conv2d.")));
  }
  const tunables = addTo("tunables", html("div")).lastChild;
  const label = (trials) => `${trials[0].op} ${trials[0].case}: ${plural(trials.length, "trial")}${onDevice(trials[0])}`;
  const draw = (trials) => {
    const kernels = groupsOf(trials.filter((trial) => trial.us), (trial) => trial.kernel).sort((a, b) => b.length - a.length);
    const kernelLabel = (group) => `${kernelName(group[0])}: ${plural(group.length, "timed trial")}`;
    tunables.replaceChildren(...(kernels.length ? chooser("Kernel", kernels, kernelLabel, effectBars) : [empty("No trial passed.")]));
    return progressChart(trials);
  };
  addTo("progress", chooser("Problem", [...studies].sort((a, b) => b.length - a.length), label, draw));
}
