// Source beside IR and SASS. A line's source location joins the three.
const CODE_ROW_PX = 18;
const IR_STAGES = ["ttgir", "ttir", "ptx"];

// Only the rows in sight are elements.
function codePane(lines, section, onpick) {
  const rows = h("div"), most = Math.max(1, ...lines.filter((line) => line.samples).map((line) => line.samples.value));
  const pane = h("div.code", { tabindex: 0 }, h("div", { style: { height: `${lines.length * CODE_ROW_PX}px` } }, rows));
  const hasSamples = lines.some((line) => line.samples);
  let cursor = -1;
  const row = (line, n) => {
    const colour = line.region ? regionColour(section, line.region) : "transparent";
    const style = { borderLeftColor: colour, background: GREYS.has(line.region) ? "" : `color-mix(in srgb, ${colour} 13%, transparent)` };
    const heat = line.samples && { background: `color-mix(in srgb, var(--hot) ${(60 * line.samples.value) / most}%, transparent)` };
    return h(line.place && line.place === state.line ? "div.line.picked" : "div.line", { style, title: line.about, onclick: () => onpick(lines[(cursor = n)], pane) },
      h("span.gutter", null, line.number), hasSamples && h("span.gutter", { style: heat ?? {} }, number(line.samples)), line.text);
  };
  pane.onscroll = pane.draw = () => {
    const first = Math.floor(pane.scrollTop / CODE_ROW_PX);
    rows.style.transform = `translateY(${first * CODE_ROW_PX}px)`;
    fill(rows, lines.slice(first, first + innerHeight / CODE_ROW_PX + 2).map((line, n) => row(line, first + n)));
  };
  pane.reveal = () => {
    const found = lines.findIndex((line) => line.place && line.place === state.line);
    if (found >= 0) pane.scrollTop = ((cursor = found) - 8) * CODE_ROW_PX;
    pane.draw();
  };
  pane.onkeydown = (event) => {
    const next = cursor + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!lines[next]) return;
    event.preventDefault();
    pane.scrollTop = Math.min(Math.max(pane.scrollTop, (next + 2) * CODE_ROW_PX - pane.clientHeight), next * CODE_ROW_PX);
    onpick(lines[(cursor = next)], pane);
  };
  new ResizeObserver(pane.reveal).observe(pane);
  return pane;
}

function sourceLines(section, file) {
  const size = (mark) => mark.last_line - mark.first_line;
  const marks = section.marks.filter((mark) => [file.name, file.path].includes(mark.file)).sort((a, b) => size(a) - size(b));
  const samples = groupBy(section.rows.filter((m) => m.signal.startsWith("pc.line.") && m.value), (m) => m.signal);
  return file.lines.map((text, n) => {
    const place = `${file.name}:${n + 1}`, region = marks.find((mark) => mark.first_line <= n + 1 && n < mark.last_line)?.path;
    return { number: n + 1, text: text.replace(/\r$/, ""), place, region, about: region, samples: summed(samples.get(`pc.line.${place}`) ?? [], section.path) };
  });
}

const stageLines = (code, stage) => code.stages[stage].map(([at, text, index]) => {
  const owner = code.owners[index];
  return {
    number: stage === "sass" ? at.toString(16).padStart(4, "0") : at, text, place: owner?.line,
    region: owner && (owner.candidates.length === 1 ? owner.candidates[0] : "(ambiguous)"),
    about: owner && [owner.candidates.join(" or ") || "any region", `by ${owner.method}`, owner.line].filter(Boolean).join(DOT),
  };
});

async function codePanel() {
  const section = chosen(), block = report.builds.indexOf(section?.build);
  if (!section) return lacking("Code", "There is no kernel's code here.", "--signals compiler");
  if (block < 0) return card("Code", note("This page has no room for this kernel's. `argus report --kernel NAME` has."));
  const code = await unpackJson(`code-${block}`), status = h("p.note", null, "Click a line to find it in the other panes.");
  const [hottest] = section.rows.filter((m) => m.signal.startsWith("pc.line.")).sort((a, b) => b.value - a.value);
  const marked = code.owners.find((owner) => owner?.line && owner.candidates.some((name) => !GREYS.has(name)));
  state.line ??= hottest?.signal.slice("pc.line.".length) ?? marked?.line ?? code.owners[1]?.line;
  const fileAt = (place) => code.files.findIndex((file) => place?.startsWith(`${file.name}:`));
  const [source, ir, sass] = [h("div"), h("div"), h("div")];
  let shownFile = -1;
  const onpick = (line, from) => {
    state.line = line.place;
    fill(status, line.about ?? line.place ?? "This line is no code.");
    if (fileAt(line.place) >= 0 && !source.contains(from) && fileAt(line.place) !== shownFile) showFile(fileAt(line.place));
    for (const pane of document.querySelectorAll(".code")) (pane === from ? pane.draw : pane.reveal)();
  };
  const absent = (stage) => h("p.lacking", null, prose(`No ${stage === "source" ? stage : stage.toUpperCase()}: ${code.absent[stage]}.`),
    code.absent[stage].includes("`compiler`") && [" ", h("code", null, "argus run --signals compiler"), " gives it."]);
  const stagePane = (stage) => (code.stages[stage] ? codePane(stageLines(code, stage), section, onpick) : absent(stage));
  function showFile(n) {
    const file = code.files[(shownFile = n)], names = code.files.map((each) => each.name);
    fill(source, h("div.controls", null, h("b", null, "Source"), file && chooser("File", names, n, showFile)), file ? codePane(sourceLines(section, file), section, onpick) : absent("source"));
  }
  function showStage(n) {
    const names = IR_STAGES.map((stage) => stage.toUpperCase());
    fill(ir, h("div.controls", null, h("b", null, "IR"), chooser("Stage", names, n, showStage)), stagePane(IR_STAGES[n]));
  }
  showFile(Math.max(fileAt(state.line), 0));
  showStage(Math.max(IR_STAGES.findIndex((stage) => code.stages[stage]), 0));
  fill(sass, h("div.controls", null, h("b", null, "SASS")), stagePane("sass"));
  return h("section", null, legend(section.regions, (region) => regionColour(section, region)),
    h(IR_STAGES.some((stage) => code.stages[stage]) ? "div.panes" : "div.panes.two", null, source, ir, sass), status,
    hottest && note("The source's second column has each line's PC samples."));
}
