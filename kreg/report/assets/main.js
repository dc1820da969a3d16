// The headline figures, and the order of drawing.

function drawSummary() {
  const tile = (figure, text, tone = "") => html("div", { class: `tile ${tone}` }, html("b", {}, figure), text);
  const kernels = groupsOf(standingTests.filter((test) => test.status !== "skip"), kernelName);
  const failing = kernels.filter((tests) => tests.some(failed)).length;
  const tuned = results.filter((result) => result.kind === "winner" && result.us && result.default_us);
  const gains = groupsOf(tuned, problemKey).map((group) => Math.log(group.at(-1).default_us / group.at(-1).us));
  addTo(
    "summary",
    tile(counted(kernels.length - failing), `kernels pass, of ${counted(kernels.length)} tested`, kernels.length > failing ? "good" : ""),
    tile(counted(standingTests.filter(failed).length), `of ${plural(standingTests.length, "test")} fail`, failing ? "bad" : ""),
    tile(counted(total(studies, (trials) => trials.length)), `trials on ${plural(studies.length, "problem")}`),
    tile(gains.length ? `${Math.exp(total(gains, (gain) => gain) / gains.length).toFixed(2)}×` : "–", "mean gain from tuning"),
    tile(counted(runs.size), `${runs.size === 1 ? "run" : "runs"} on ${plural(devices.length, "device")}`),
  );
}

drawSummary();
drawVerdicts();
drawFailures();
drawRoofline();
drawLayers();
drawTuning();
drawRuns();
drawTrend();
addTo("results", resultTable.element);
document.querySelector("footer").textContent = `Made by kreg ${data.version}`;
