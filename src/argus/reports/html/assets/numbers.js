// Numbers as text, and as buttons that show where they came from.
const whole = (value) => Math.round(value).toLocaleString("en-US");
const digits = (value) => (Math.abs(value) >= 100 ? whole(value) : String(Number(value.toPrecision(3))));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const TIMES = [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"], [1, "ns"]];
const PREFIXES = [[1e15, "P"], [1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]];
const SYMBOLS = new Map([["bytes", "B"], ["bytes/s", "B/s"], ["ops", "op"], ["ops/s", "op/s"]]);
const scaleOf = (value, scales) => scales.find(([factor]) => Math.abs(value) >= factor) ?? scales.at(-1);

function formatted(value, unit) {
  if (value == null) return "?";
  if (unit === "fraction") return `${(100 * value).toFixed(1)}%`;
  if (unit === "ratio") return `${value.toFixed(2)}\u00d7`;
  const [factor, prefix] = scaleOf(value, unit === "ns" ? TIMES : PREFIXES);
  if (unit === "ns" || SYMBOLS.has(unit)) return `${digits(value / factor)} ${prefix}${SYMBOLS.get(unit) ?? ""}`;
  return factor >= 1e6 ? digits(value / factor) + prefix : digits(value);
}

// Its bounds are the sums of the bounds, which hold whichever way the parts err.
function summed(parts, region) {
  if (parts.length < 2) return parts[0];
  const total = (field) => parts.reduce((sum, m) => sum + m[field], 0);
  const all = (field) => distinct(parts.flatMap((m) => m[field]));
  const [value, low, high] = ["value", "low", "high"].map(total);
  const signal = all("signal").length > 1 ? parts[0].signal.split(".").slice(0, 2).join(".") : parts[0].signal;
  return {
    ...parts[0], signal, value, low, high: parts[0].unit === "fraction" ? Math.min(high, 1) : high,
    region: region ?? parts[0].region, context: {}, run: all("run"), attribution: all("attribution"),
    parts: parts.reduce((sum, m) => sum + (m.parts ?? 1), 0),
  };
}

// The members of a family of signals, by what follows the prefix, greatest first.
const family = (signals, prefix) =>
  [...signals].filter(([name, m]) => name.startsWith(prefix) && m.value)
    .map(([name, m]) => [name.slice(prefix.length), m]).sort((a, b) => b[1].value - a[1].value);

// Bounds further from the value than this part of it are marked.
const LOOSE = 0.25;
// A value under this part of its upper bound says less than the bound.
const NEGLIGIBLE = 0.01;

function number(m, text) {
  if (!m) return null;
  const isLoose = Math.max(m.high - m.value, m.value - m.low) > LOOSE * Math.abs(m.value);
  const title = m.low === m.high ? null : `${formatted(m.low, m.unit)} to ${formatted(m.high, m.unit)}`;
  const shown = text ?? (m.value >= 0 && m.value < NEGLIGIBLE * m.high ? `\u2264 ${formatted(m.high, m.unit)}` : formatted(m.value, m.unit));
  return h(isLoose ? "button.value.loose" : "button.value", { title, onclick: () => showMeasurement(m) }, shown);
}

// A bar for the value, and a line for its bounds.
function bar(m, most, background) {
  if (!m || !most) return null;
  const part = (value) => `${100 * Math.min(Math.max(value / most, 0), 1)}%`;
  const bounds = m.low !== m.high && h("u", { style: { left: part(m.low), width: part(m.high - m.low) } });
  return h("span.bar", { onclick: () => showMeasurement(m) }, h("i", { style: { width: part(m.value), background } }), bounds);
}
