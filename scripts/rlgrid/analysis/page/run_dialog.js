// The dialog that shows one run. A group is one env × model, as run_details.py describes it.

const FACTS_AS_CODE = ["Params", "Command", "Folder", "Error"];

/** A promise of all groups. They are inflated only when a run is first opened. */
let runGroups;

/** Opens the dialog at a run, given by the index of its group and by its own index there. */
async function openRun(groupIndex, seedIndex) {
  runGroups ??= inflated(byId("runs")).json();
  const groups = await runGroups;
  const group = groups[groupIndex];
  // What is left of a run without these three are its facts, by title.
  const { seed, unscored, log, ...ownFacts } = group.runs[seedIndex];

  offerOtherRuns(groups, group, group.runs[seedIndex]);
  showFacts(scoresOf(groupIndex, seedIndex), { ...group.shared, ...ownFacts });
  const logBox = byId("run-log");
  logBox.textContent = log ?? "";
  logBox.hidden = !log;
  if (!byId("run").open) byId("run").showModal();
  logBox.scrollTop = logBox.scrollHeight;
}

/** Fills the menus of envs, models and seeds. A choice in one keeps the other two, if it can. */
function offerOtherRuns(groups, group, run) {
  const groupsOn = (env) => groups.filter((other) => other.env === env);
  const openGroup = (other) => {
    const sameSeed = other.runs.findIndex(({ seed }) => seed === run.seed);
    openRun(groups.indexOf(other), Math.max(0, sameSeed));
  };
  fillMenu(byId("run-env"), {
    items: [...new Set(groups.map(({ env }) => env))],
    selected: group.env,
    labelParts: (env) => [env],
    onChoice: (env) => {
      const sameModel = groupsOn(env).find(({ model }) => model === group.model);
      openGroup(sameModel ?? groupsOn(env)[0]);
    },
  });
  fillMenu(byId("run-model"), {
    items: groupsOn(group.env),
    selected: group,
    labelParts: ({ model, runs }) => [model, tally(runs.map(({ unscored }) => unscored))],
    onChoice: openGroup,
  });
  fillMenu(byId("run-seed"), {
    items: group.runs,
    selected: run,
    labelParts: ({ seed, unscored }) => [seed, unscored],
    onChoice: (other) => openRun(groups.indexOf(group), group.runs.indexOf(other)),
  });
}

function fillMenu(menu, { items, selected, labelParts, onChoice }) {
  const labels = items.map((item) => labelParts(item).filter(Boolean).join(" · "));
  menu.replaceChildren(...labels.map((label) => new Option(label)));
  menu.selectedIndex = items.indexOf(selected);
  menu.onchange = () => onChoice(items[menu.selectedIndex]);
}

/** Returns the nodes that show a run's score by each metric that it has. */
function scoresOf(groupIndex, seedIndex) {
  const nodes = [];
  for (const { label, cells } of data?.metrics ?? []) {
    const cell = cells[groupIndex];
    if (!cell) continue;
    const score = cell.diverged.includes(seedIndex)
      ? `diverged, counted as ${formatNumber(cell.worst, 6)}`
      : cell.scores[seedIndex];
    if (score !== null) nodes.push(element("span", {}, `${label} `, element("b", {}, score)), " ");
  }
  return nodes;
}

function showFacts(scores, facts) {
  const list = byId("run-facts");
  const add = (title, ...content) =>
    list.append(element("dt", {}, title), element("dd", {}, ...content));
  list.replaceChildren();
  if (scores.length) add("Scores", ...scores);
  for (const [title, fact] of Object.entries(facts)) {
    add(title, FACTS_AS_CODE.includes(title) ? element("code", {}, fact) : fact);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.run) openRun(...target.dataset.run.split(" ").map(Number));
});
