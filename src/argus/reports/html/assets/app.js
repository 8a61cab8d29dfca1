// The tabs, the chosen kernel and the keys.
const PANELS = new Map([
  ["summary", ["Summary", summaryPanel]], ["regions", ["Regions", regionsPanel]], ["timeline", ["Timeline", timelinePanel]],
  ["sms", ["SMs", heatPanel]], ["hardware", ["Stalls and roofline", hardwarePanel]], ["code", ["Code", codePanel]],
  ["plan", ["Plan", planPanel]], ["data", ["Data", dataPanel]],
]);
const state = { panel: "summary", section: null, program: 0, trace: 0, lanes: 0, line: null, turn: 0 };
const chosen = () => state.section;
let report = null;

async function go(panel, changes = {}) {
  if (changes.section && changes.section !== state.section) Object.assign(state, { trace: 0, lanes: 0, line: null });
  const isAnother = panel !== state.panel, turn = ++state.turn, focused = document.activeElement.getAttribute("aria-label");
  Object.assign(state, changes, { panel });
  if (isAnother) location.hash = panel;
  delete document.body.dataset.shown;
  const content = await PANELS.get(panel)[1]();
  if (turn !== state.turn) return;
  for (const tab of document.querySelectorAll(".tab")) tab.setAttribute("aria-current", tab.dataset.panel === panel);
  const select = byId("tabs").querySelector("select");
  if (select) select.selectedIndex = report.sections.indexOf(state.section);
  byId("details").hidden = byId("tip").hidden = true;
  fill(byId("panel"), content);
  if (isAnother) scrollTo(0, 0);
  const again = [...document.querySelectorAll("select")].find((each) => each.getAttribute("aria-label") === focused);
  (again ?? document.querySelector(".lanes"))?.focus({ preventScroll: true });
  document.body.dataset.shown = panel;
}

function onKey(event) {
  if (event.key === "Escape") return hideDetails();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const panel = [...PANELS.keys()][event.key - 1];
  const section = report.sections[report.sections.indexOf(chosen()) + { "[": -1, "]": 1 }[event.key]];
  if (panel) go(panel);
  else if (section) go(state.panel, { section });
}

async function main() {
  fill(byId("panel"));
  report = await unpackReport();
  state.section = report.sections[0];
  const tabs = [...PANELS].map(([panel, [title]], n) => h("button.tab", { "data-panel": panel, onclick: () => go(panel) }, h("kbd", null, n + 1), title));
  const isShared = (section) => report.sections.some((other) => other !== section && other.path === section.path);
  const names = report.sections.map((section) => [section.path, ...(isShared(section) ? section.facts : [])].join(DOT));
  const kernels = names.length > 0 && h("label.note", { title: "Previous and next: [ and ]" }, "Kernel ", chooser("Kernel", names, 0, (n) => go(state.panel, { section: report.sections[n] })));
  fill(byId("tabs"), tabs, kernels);
  const inAddress = () => (PANELS.has(location.hash.slice(1)) ? location.hash.slice(1) : "summary");
  addEventListener("keydown", onKey);
  addEventListener("hashchange", () => inAddress() !== state.panel && go((state.panel = inAddress())));
  addEventListener("theme", () => document.querySelectorAll(".lanes").forEach((frame) => frame.redraw()));
  await go((state.panel = inAddress()));
}

main().catch((error) => {
  fill(byId("panel"), card("This page can't be shown", note("It is cut short or damaged, or the browser is from before 2023. `argus report` makes it again.")));
  throw error;
});
