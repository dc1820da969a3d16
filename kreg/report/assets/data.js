// The embedded data, turned from columns into one object for each result.

const data = JSON.parse(document.getElementById("data").textContent);
const namesakes = (device) => data.devices.filter((other) => other.name === device.name && other.platform === device.platform).length > 1;
const devices = data.devices.map((device, index) => {
  const detail = device.platform + (namesakes(device) ? `, ${plural(device.units, "compute unit")}` : "");
  return { name: device.name, detail, index, label: `${device.name} (${detail})` };
});
const runs = new Map(data.runs.map((run) => [run.id, { ...run, device: devices[run.device] }]));

const textColumns = Object.entries(data.texts);
const numberColumns = Object.entries(data.numbers);
const results = data.numbers.run.map((runId, index) => {
  const result = { index, id: `${runId}.${data.numbers.number[index]}`, device: runs.get(runId).device };
  for (const [name, column] of textColumns) result[name] = column.values[column.indices[index]];
  for (const [name, column] of numberColumns) result[name] = column[index];
  return result;
});

const failed = (result) => result.status !== "pass" && result.status !== "skip";
const kernelName = (result) => (result.kernel ? `${result.op}.${result.kernel}` : result.op);
const problemKey = (result) => `${result.device.index} ${result.op} ${result.case}`;
const onDevice = (result) => (devices.length > 1 ? ` on ${result.device.label}` : "");
const runLabel = (run) => `run ${run.id}${run.name ? ` (${run.name})` : ""}`;

/** For a table's filter: "fail" takes in crashes, timeouts and build errors, and a verdict never matches a name. */
const verdictWords = (resultOf) =>
  new Map([
    ...["pass", "skip", "crash", "timeout", "build-error"].map((status) => [status, (row) => resultOf(row).status === status]),
    ...["fail", "fails", "failed", "failure"].map((word) => [word, (row) => failed(resultOf(row))]),
  ]);

// Only a failure that no later run has settled has a fate.
const standingFailures = results.filter((result) => result.fate && result.fate !== "gone");
const standingResults = [...standingFailures, ...results.filter((result) => result.standingPass)];
const timedResults = results.filter((result) => result.kind !== "trial" && result.us);

/** Sources stay compressed until one is asked for. */
async function sourceOf(result) {
  const chunk = document.getElementById("sources").textContent.split("\n")[Math.floor(result.plan / data.chunkSize)];
  const bytes = Uint8Array.from(atob(chunk), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[result.plan % data.chunkSize];
}
