// The drawer that says where a number came from.
const ATTRIBUTIONS = new Map([
  ["exact", "counted for this region alone"],
  ["sampled", "estimated from samples"],
  ["shared", "interleaved with other regions"],
  ["derived", "worked out from other measurements"],
  ["kernel", "not separable within the kernel"],
]);
let opener = null;

const facts = (pairs) =>
  h("dl", null, pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));

function showDetails(title, ...children) {
  if (!byId("details").contains(document.activeElement)) opener = document.activeElement;
  const close = h("button.close", { onclick: hideDetails, "aria-label": "Close", title: "Esc" }, "\u00d7");
  fill(byId("details"), close, h("h2", null, title), children).hidden = false;
}

function hideDetails() {
  if (byId("details").contains(document.activeElement)) opener?.focus();
  byId("details").hidden = true;
}

const change = (ratio) => `${ratio < 1 ? "" : "+"}${(100 * (ratio - 1)).toFixed(1)}%`;
const slowdownOf = (run) =>
  run.disturbance?.slowdown && run.disturbance.verdict !== "reference" ? change(run.disturbance.slowdown) : null;

function runFacts(id) {
  const run = report.runById.get(id);
  if (!run) return h("h3", null, `Run ${id}`);
  const d = run.disturbance ?? {};
  const interval = d.slowdown_low && d.slowdown_high ? ` (${change(d.slowdown_low)} to ${change(d.slowdown_high)})` : "";
  const lost = run.dropped ?? run.traces.reduce((sum, trace) => sum + trace.dropped, 0);
  return [
    h("h3", null, `Run ${id}: ${run.collector}`),
    facts([
      ["measures", run.tasks.join(", ")], ["binary", run.variant], ["code hash", run.code_hash],
      ["imported from", run.source], ["start", run.start], ["rank", run.rank], ["launches", run.launches.join(", ")],
      ["kernel took", run.duration_ns && formatted(run.duration_ns, "ns") || null],
      ["slowdown", slowdownOf(run) && slowdownOf(run) + interval],
      ["verdict", d.verdict && d.verdict + (run.superseded ? ": superseded" : "")],
      ["outputs", d.outputs && [d.outputs, d.outputs_note].filter(Boolean).join(": ")],
      ["registers", d.registers === d.clean_registers ? d.registers : `${d.clean_registers} \u2192 ${d.registers}`],
      ["passes", run.passes], ["records lost", lost ? whole(lost) : null],
      ["paused for", run.paused_ns ? formatted(run.paused_ns, "ns") : null],
      ["away from pauses", run.undisturbed < 1 && `${formatted(run.undisturbed, "fraction")} of its GPU records`],
      ["clock within", run.clock_uncertainty_ns ? formatted(run.clock_uncertainty_ns, "ns") : null],
      ["isolated", run.isolated && "replayed without the application"],
      ["caches", run.cache], ["clocks", run.clocks], ["GPU", run.gpu],
      ["tools", Object.entries(run.tools).map((tool) => tool.join(" ")).join(", ")],
    ]),
  ];
}

const contextOf = (m) => Object.entries(m.context).map(([name, value]) => `${name}=${value ?? "none"}`).join(" ");

function showMeasurement(m) {
  const known = report.signals.find(([stem, isFamily]) => stem && (isFamily ? `${m.signal}.`.startsWith(stem) : m.signal === stem));
  const exactly = (value) => (value == null ? "?" : value.toLocaleString("en-US", Math.abs(value) < 1e3 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 }));
  const shown = (value) => (m.unit === "fraction" ? formatted(value, m.unit) : exactly(value));
  const unit = m.unit === "fraction" ? "" : ` ${m.unit}`;
  showDetails(
    m.signal,
    h("p.big", null, shown(m.value), h("small", null, unit)),
    known && note(`${known[2][0].toUpperCase()}${known[2].slice(1)}.`),
    facts([
      ["bounds", m.low === m.high ? "equal to the value" : `${shown(m.low)} to ${shown(m.high)}${unit}`],
      ["attribution", [m.attribution].flat().map((name) => `${name}: ${ATTRIBUTIONS.get(name)}`).join("; ")],
      ["region", m.region], ["scope", contextOf(m)], ["sum of", m.parts && counted(m.parts, "measurement")],
    ]),
    [m.run].flat().map(runFacts),
  );
}
