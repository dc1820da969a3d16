// The headline figures, and the order of drawing.

function drawSummary() {
  const tile = (figure, text, tone = "") => html("div", { class: `tile ${tone}` }, html("b", {}, figure), text);
  const kernels = groupsOf(standingResults.filter((result) => result.status !== "skip"), kernelName);
  const passing = kernels.filter((checks) => !checks.some(failed)).length;
  const failures = standingFailures.length + data.failedRuns.length;
  const gains = studies.map(speedUp).filter(Boolean);
  addTo(
    "summary",
    tile(kernels.length ? `${counted(passing)} of ${counted(kernels.length)}` : "–", "kernels pass", passing && !failures ? "good" : ""),
    tile(counted(failures), failures === 1 ? "failure stands" : "failures stand", failures ? "bad" : ""),
    tile(counted(total(studies, (study) => study.trials.length)), `trials on ${plural(studies.length, "problem")}`),
    tile(gains.length ? `${Math.exp(total(gains, Math.log) / gains.length).toFixed(2)}x` : "–", "mean speed-up from tuning"),
    tile(counted(runs.size), `${runs.size === 1 ? "run" : "runs"} on ${plural(devices.length, "device")}`),
  );
}

drawSummary();
drawVerdicts();
drawFailures();
drawComparisons();
drawProfile();
drawTuning();
drawRuns();
drawTrend();
addTo("results", resultTable.element);
document.querySelector("footer").textContent = `Made by kreg ${data.version}`;
