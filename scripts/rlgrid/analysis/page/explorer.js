// The explorer's controls, its legend, and which charts they call for. This script starts it.

const PANELS_PER_PAGE = 12;
const MOST_IN_LEGEND = 10; // of more models, it lists only those that are chosen

const envPicker = new Picker("env-list", data.envs, chosenEnvs, update);
const modelPicker = new Picker("model-list", data.models, chosenModels, update);
const legend = data.models.map((model, index) => modelPicker.makeRow(index, model.short));
const panels = [];
let pageIndex = 0;
let wantedAxis = "steps"; // the axis last picked; it comes back once a metric offers it

/** Brings the controls, the legend and the charts in line with what is chosen. */
function update() {
  updateControls();
  updateLegend();
  updatePanels();
  byId("note").textContent = explanation().join(" ");
}

function updateControls() {
  const { cells, sweeps } = chosenMetric();
  const hasCurves = cells.some((cell) => cell?.lines);
  const isOffered = { steps: hasCurves, time: hasCurves, models: true, params: sweeps.length > 0 };
  for (const input of controls.axis) input.disabled = !isOffered[input.value];
  controls.axis.value = [wantedAxis, "steps", "models"].find((axis) => isOffered[axis]);

  const isSweep = controls.axis.value === "params";
  for (const input of [...controls.show, envPicker.opener]) input.disabled = isSweep;
  controls.smoothing.disabled = !showsCurves();
  controls.width.value = isSmoothing() ? `${controls.smoothing.value}%` : "off";
  envPicker.update();
  modelPicker.update();
}

function updateLegend() {
  legend.forEach((entry, model) => {
    const stays = chosenModels.has(model) || entry.contains(document.activeElement);
    entry.hidden = legend.length > MOST_IN_LEGEND && !stays;
  });
}

/** Returns what the charts are of: the swept params, or the chosen envs. */
function chosenSubjects() {
  if (controls.axis.value === "params") return chosenMetric().sweeps;
  return data.envs
    .map((names, env) => ({ ...names, env }))
    .filter(({ env }) => chosenEnvs.has(env));
}

function updatePanels() {
  const subjects = chosenSubjects();
  const pages = Math.ceil(subjects.length / PANELS_PER_PAGE);
  pageIndex = Math.max(0, Math.min(pageIndex, pages - 1));
  const first = pageIndex * PANELS_PER_PAGE;
  const onPage = subjects.slice(first, first + PANELS_PER_PAGE);
  while (panels.length < onPage.length) {
    panels.push(new Panel());
    byId("panels").append(panels.at(-1).box);
  }
  byId("panels").dataset.columns = columnsFor(subjects.length);
  panels.forEach((panel, index) => panel.setSubject(onPage[index]));

  byId("pager").hidden = pages === 1;
  byId("place").textContent = pages
    ? `${first + 1}–${first + onPage.length} of ${subjects.length}`
    : "No env is chosen";
  // ariaDisabled, because a button with `disabled` would lose the keyboard's focus.
  byId("previous").ariaDisabled = pageIndex === 0;
  byId("next").ariaDisabled = pageIndex >= pages - 1;
}

function columnsFor(charts) {
  if (charts === 1) return 1;
  return charts === 2 || charts === 4 ? 2 : 3;
}

function turnPage(by) {
  pageIndex += by;
  update();
  if (byId("panels").getBoundingClientRect().top < 0) byId("explorer").scrollIntoView();
}

/** Returns the sentences below the charts, which explain the present view. */
function explanation() {
  const axis = controls.axis.value;
  const sentences = whatTheMarksAre();
  const groups = data.envs.flatMap((_, env) => measuredGroups(env));
  if (axis === "steps" && groups.some(({ cell }) => cell.mean.length && !cell.lines)) {
    sentences.push("A dashed line is a final score that has no curve.");
  }
  if (axis === "time" && groups.some(({ model }) => model.published)) {
    sentences.push("Published baselines have no times.");
  }
  if (showsCurves() && isSmoothing()) {
    sentences.push(
      "Smoothing fits a straight line around each point, over that share of the curve.",
    );
    if (!showsSeeds()) {
      sentences.push(
        "It smooths a band's edges in the same way, so the band is no longer a 95% interval.",
      );
    }
  }
  if (chosenMetric().cost) {
    sentences.push(axis === "params" ? "Normalised, higher is better." : "Lower is better.");
  }
  return sentences;
}

function whatTheMarksAre() {
  if (controls.axis.value === "params") {
    return [
      `Each variant's IQM over the envs. The best at each value has a bar: ${data.intervals}.`,
      "Click a variant to choose it, or to drop it.",
    ];
  }
  if (showsSeeds()) {
    return showsCurves()
      ? ["A line for each seed; × marks where one diverged."]
      : ["A dot for each seed's final score; × is what a diverged one counts as."];
  }
  if (!showsCurves()) return [`The mean of the final scores, with ${data.intervals}.`];
  const sentences = [
    `The mean across seeds, with pointwise ${data.intervals}.`,
    "A line spans what all its seeds cover.",
    "From where it diverged, a run counts as the worst outcome on its env.",
  ];
  if (chosenModels.size > MOST_BANDS) {
    sentences.push(`Among more than ${MOST_BANDS} lines, point at one for its band.`);
  }
  return sentences;
}

/** Tells the style sheet how high the sticky part is: the bar or, on a small screen, the legend. */
function noteStickyHeight() {
  const height = byId("bar").offsetHeight || byId("key").offsetHeight;
  byId("panels").style.setProperty("--bar", `${height}px`);
}

function startExplorer() {
  byId("legend").append(...legend);
  controls.metric.append(...data.metrics.map(({ label }, index) => new Option(label, index)));
  const paramsChoice = byId("controls").querySelector("[value=params]").parentNode;
  paramsChoice.hidden = !data.metrics.some(({ sweeps }) => sweeps.length);
  envPicker.opener.parentNode.hidden = data.envs.length < 2;
  modelPicker.opener.parentNode.hidden = data.models.length < 4;

  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("controls").oninput = ({ target }) => {
    if (target.name === "axis") wantedAxis = target.value;
    if (target.name) update(); // the pickers' inputs have no name
  };
  byId("previous").onclick = () => turnPage(-1);
  byId("next").onclick = () => turnPage(1);
  new ResizeObserver(noteStickyHeight).observe(byId("key"));

  Bokeh.logger.set_level("warn");
  byId("explorer").hidden = false;
  document.body.classList.add("exploring");
  modelPicker.chooseBest();
}

startExplorer();
