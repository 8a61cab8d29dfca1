// Each region's PC samples, by the state of the sampled warp.
const STALL_ORDER = [
  "long_scoreboard", "barrier", "selected", "short_scoreboard", "mio_throttle", "wait",
  "math_pipe_throttle", "lg_throttle", "not_selected", "wgmma_wait", "dispatch_stall", "no_instruction",
];
const stallColour = (reason) => PALETTE[STALL_ORDER.indexOf(reason)] ?? GREYS.get("(unmarked)");
// Fewer samples than this don't rank stall reasons.
const FEWEST_SAMPLES = 20;

// The hardware counts a wait for a wgmma as a barrier.
function reasons(signals) {
  const all = new Map(family(signals, "pc.stall.")), barrier = all.get("barrier"), wgmma = signals.get("pc.wgmma_wait");
  if (barrier && wgmma?.value) {
    const rest = { value: barrier.value - wgmma.value, low: Math.max(barrier.low - wgmma.high, 0), high: barrier.high - wgmma.low };
    all.set("wgmma_wait", wgmma).set("barrier", { ...barrier, ...rest, signal: "pc.stall.barrier less pc.wgmma_wait", attribution: "derived" });
  }
  return [...all].filter(([, m]) => m.value > 0).sort((a, b) => b[1].value - a[1].value);
}

function stallsCard(title, places) {
  const sampled = places.filter(([, signals]) => signals.get("pc.samples")?.value);
  if (!sampled.length) return null;
  const samples = (signals) => signals.get("pc.samples").value;
  const most = Math.max(...sampled.map(([, signals]) => samples(signals)));
  const stack = ([, signals]) => h("div.stack", { style: { width: `${(100 * samples(signals)) / most}%` } },
    reasons(signals).map(([reason, m]) => h("button", {
      title: `${reason}: ${counted(m.value, "sample")}`, style: { flex: `${m.value} 0 0`, background: stallColour(reason) }, onclick: () => showMeasurement(m),
    }, m.value / most > 0.16 && reason)));
  const leading = ([, signals]) => samples(signals) < FEWEST_SAMPLES ? h("span.note", null, "too few samples") :
    reasons(signals).filter(([reason]) => reason !== "selected").slice(0, 2)
      .map(([reason, m]) => h("span.pair", null, reason, number(m, `${Math.round((100 * m.value) / samples(signals))}%`)));
  const count = (signal) => ([, signals]) => (signals.get(signal)?.value ? number(signals.get(signal)) : null);
  const seen = distinct(sampled.flatMap(([, signals]) => reasons(signals).map(([reason]) => reason)));
  return card(title,
    table([
      ["region", ([name]) => name], ["samples", count("pc.samples"), "number"], ["", stack, "wide"], ["top stalls", leading],
    ], sampled),
    legend([...STALL_ORDER.filter((reason) => seen.includes(reason)), ...(seen.some((reason) => !STALL_ORDER.includes(reason)) ? ["others"] : [])], stallColour),
    note("`selected` means issuing. Percentages are of the region's samples."));
}

function stallsCards() {
  const section = chosen();
  const cards = [
    section && stallsCard("Stalls", [...section.regions, ""].map((region) => [regionName(section, region), section.signals(region)])),
    ...report.summaries.map(({ run, rows }) => stallsCard(`Stalls from ${fileOf(run)}`, [...indexed(rows)].map(([path, own]) => [clipped(path), own]))),
  ].filter(Boolean);
  return cards.length ? cards : lacking("Stalls", "There are no PC samples of this kernel here.", "--signals stalls");
}
