// What the reader has chosen in the explorer, and the parts of `data` that this selects.
//
// Envs, models and seeds are given by their indices. A group is one env × model, and a cell holds
// a group's numbers by one metric.

const controls = byId("controls").elements;
const chosenEnvs = new Set(data.envs.keys());
const chosenModels = new Set();

const chosenMetric = () => data.metrics[controls.metric.value];
const showsSeeds = () => controls.show.value === "seeds";
const showsCurves = () => ["steps", "time"].includes(controls.axis.value);
const isSmoothing = () => controls.smoothing.value > 0;

/** Each env's groups in the order of the models, each with its `index` in `data.groups`. */
const groupsByEnv = data.envs.map(() => []);
data.groups.forEach((group, index) => groupsByEnv[group.env].push({ ...group, index }));
for (const groups of groupsByEnv) groups.sort((a, b) => a.model - b.model);

/** Returns the group, model and cell of each chosen model. The cell is null without the metric. */
function chosenGroups(env) {
  return groupsByEnv[env]
    .filter((group) => chosenModels.has(group.model))
    .map((group) => ({
      group,
      model: data.models[group.model],
      cell: chosenMetric().cells[group.index],
    }));
}

/** Returns those of `chosenGroups` that have the metric. */
function measuredGroups(env) {
  return chosenGroups(env).filter(({ cell }) => cell);
}

/** Returns the chosen runs on an env that have no score by the metric, each with the reason. */
function unscoredRuns(env) {
  const runs = [];
  for (const { group, model, cell } of chosenGroups(env)) {
    for (const seed of group.seeds.keys()) {
      const reason = whyUnscored(group, model, cell, seed);
      if (reason) runs.push({ group, seed, reason });
    }
  }
  return runs;
}

function whyUnscored(group, model, cell, seed) {
  if (cell?.diverged.includes(seed)) return "diverged";
  if (group.unscored[seed]) return group.unscored[seed];
  const hasScore = cell && cell.scores[seed] !== null;
  return hasScore || model.published ? "" : `without ${chosenMetric().label}`;
}
