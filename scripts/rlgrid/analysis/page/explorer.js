// The explorer's controls, its legend, and which charts they call for.
const PANELS_PER_PAGE = 12, FEW_MODELS = 10;
const panels = [], chosenEnvs = new Set(data.envs.keys());
let page = 0, wantedAxis = "steps"; // the axis last picked; it comes back once a metric offers it

/** The pop-up list `id` of explorer.html. It keeps the indices of the ticked `items` in `ticked`. */
class Picker {
  constructor(id, items, ticked) {
    Object.assign(this, { items, ticked, opener: byId(`${id}-opener`), rows: [] });
    const list = byId(id), find = list.querySelector("[type=search]");
    const rows = items.map((item, index) => this.row(index, item.label)), every = [...items.keys()];
    const found = () => every.filter((index) => !rows[index].hidden);
    const actions = {
      all: () => this.choose(found(), true),
      none: () => this.choose(found(), false),
      best: () => this.only(every.filter((index) => items[index].shown)),
    };
    // Place the list below its button by hand, since WebKit misplaces CSS anchors in a sticky bar.
    list.addEventListener("beforetoggle", () => {
      const { left, bottom } = this.opener.getBoundingClientRect();
      list.style.inset = `min(${bottom + 4}px, 60vh - 5rem) auto auto clamp(0.5rem, ${left}px, 100vw - 27.5rem)`;
    });
    list.querySelector(".items").append(...rows);
    for (const button of list.querySelectorAll("button")) button.onclick = actions[button.value];
    find.addEventListener("keydown", ({ key }) => key === "Enter" && this.only(found()));
    find.oninput = () => { // commas separate alternatives, and an item must have all the words of one
      const wanted = find.value.toLowerCase().split(",").filter((words, i) => !i || words.trim());
      items.forEach(({ label, words, published }, index) => {
        const text = `${label} ${words} ${published ? "published" : ""}`.toLowerCase();
        rows[index].hidden = !wanted.some((some) => some.split(/\s+/).every((word) => text.includes(word)));
      });
    };
  }

  /** Returns a checkbox for an item, which may have one in the list and one in the legend. */
  row(index, text) {
    const item = this.items[index];
    const box = element("input", { type: "checkbox", onchange: () => this.choose([index], box.checked) });
    this.rows.push([index, box]);
    return element("label", { title: item.label }, box, item.sign ? signOf(item) : "",
      element("span", {}, text, item.published ? element("small", {}, " published") : ""));
  }

  only(indices) {
    this.ticked.clear();
    this.choose(indices, true);
  }

  choose(indices, wanted) {
    for (const index of indices) this.ticked[wanted ? "add" : "delete"](index);
    update();
  }

  show() {
    for (const [index, box] of this.rows) box.checked = this.ticked.has(index);
    this.opener.textContent = `${this.ticked.size} of ${this.items.length}`;
  }
}

/** Returns the text below the charts, which explains the present view. */
function note() {
  const axis = controls.axis.value, parts = [];
  if (axis === "params") {
    parts.push(`Each variant's IQM over the envs. The best at each value has a bar: ${data.intervals}.`,
      "Click a variant to choose it, or to drop it.");
  } else if (showsSeeds()) {
    parts.push(showsCurves() ? "A line for each seed; × marks where one diverged."
      : "A dot for each seed's final score; × is what a diverged one counts as.");
  } else if (showsCurves()) {
    parts.push(`The mean across seeds, with pointwise ${data.intervals}. A line spans what all its seeds cover.`,
      "From where it diverged, a run counts as the worst outcome on its env.");
    if (chosen.size > MOST_BANDS) parts.push(`Among more than ${MOST_BANDS} lines, point at one for its band.`);
  } else {
    parts.push(`The mean of the final scores, with ${data.intervals}.`);
  }
  const cells = data.envs.flatMap((_, env) => cellsOf(env));
  if (axis === "steps" && cells.some(({ cell }) => cell.mean.length && !cell.lines)) {
    parts.push("A dashed line is a final score that has no curve.");
  }
  if (axis === "time" && cells.some(({ model }) => model.published)) {
    parts.push("Published baselines have no times.");
  }
  if (showsCurves() && controls.smoothing.value > 0) {
    parts.push("Smoothing fits a straight line around each point, over that share of the curve.");
    if (!showsSeeds()) parts.push("It smooths a band's edges in the same way, so the band is no longer a 95% interval.");
  }
  if (metric().cost) parts.push(axis === "params" ? "Normalised, higher is better." : "Lower is better.");
  return parts.join(" ");
}

/** Brings the controls, the legend and the charts in line with what is chosen. */
function update() {
  const hasCurves = metric().cells.some((cell) => cell?.lines);
  const offered = { steps: hasCurves, time: hasCurves, models: true, params: metric().sweeps.length > 0 };
  for (const input of controls.axis) input.disabled = !offered[input.value];
  controls.axis.value = offered[wantedAxis] ? wantedAxis : hasCurves ? "steps" : "models";
  const isSweep = controls.axis.value === "params";
  for (const input of [...controls.show, envList.opener]) input.disabled = isSweep;
  controls.smoothing.disabled = !showsCurves();
  controls.width.value = controls.smoothing.value > 0 ? `${controls.smoothing.value}%` : "off";
  envList.show();
  modelList.show();
  legend.forEach((entry, index) => {
    entry.hidden = legend.length > FEW_MODELS && !chosen.has(index) && !entry.contains(document.activeElement);
  });

  const subjects = isSweep ? metric().sweeps
    : data.envs.map((facts, env) => ({ ...facts, env })).filter(({ env }) => chosenEnvs.has(env));
  const pages = Math.ceil(subjects.length / PANELS_PER_PAGE);
  page = Math.max(0, Math.min(page, pages - 1));
  const first = page * PANELS_PER_PAGE, shown = subjects.slice(first, first + PANELS_PER_PAGE);
  while (panels.length < shown.length) {
    panels.push(new Panel());
    byId("panels").append(panels.at(-1).box);
  }
  byId("panels").dataset.columns = { 1: 1, 2: 2, 4: 2 }[pages > 1 || shown.length] ?? 3;
  panels.forEach((panel, i) => panel.set(shown[i]));
  byId("pager").hidden = pages === 1;
  byId("place").textContent = pages ? `${first + 1}–${first + shown.length} of ${subjects.length}` : "No env is chosen";
  // ariaDisabled, because a button with `disabled` would lose the keyboard's focus.
  byId("previous").ariaDisabled = page === 0;
  byId("next").ariaDisabled = page >= pages - 1;
  byId("note").textContent = note();
}

function turnPage(by) {
  page += by;
  update();
  if (byId("panels").getBoundingClientRect().top < 0) byId("explorer").scrollIntoView();
}

const envList = new Picker("env-list", data.envs, chosenEnvs), modelList = new Picker("model-list", data.models, chosen);
const legend = data.models.map((model, index) => modelList.row(index, model.short));
byId("legend").append(...legend);
controls.metric.append(...data.metrics.map(({ label }, index) => new Option(label, index)));
controls.axis[3].parentNode.hidden = !data.metrics.some(({ sweeps }) => sweeps.length);
envList.opener.parentNode.hidden = data.envs.length < 2;
modelList.opener.parentNode.hidden = data.models.length < 4;
byId("controls").onsubmit = (event) => event.preventDefault();
byId("controls").oninput = ({ target }) => {
  if (target.name === "axis") wantedAxis = target.value;
  if (target.name) update();
};
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
new ResizeObserver(() => {
  byId("panels").style.setProperty("--bar", `${byId("bar").offsetHeight || byId("key").offsetHeight}px`);
}).observe(byId("key"));
Bokeh.logger.set_level("warn");
byId("explorer").hidden = false;
document.body.classList.add("exploring");
modelList.only([...data.models.keys()].filter((index) => data.models[index].shown));
