// What a chart shows, as lines, points and bars in the units of its axes. Every statistic comes
// from explorer.py.
const controls = byId("controls").elements;
const MOST_BANDS = 5, MOST_TICKS = 14, GREY = "#b6bec7";
const chosen = new Set(); // the indices of the models that are drawn
const groupsByEnv = data.envs.map(() => []);
data.groups.forEach((group, id) => groupsByEnv[group.env].push({ ...group, id }));
groupsByEnv.forEach((groups) => groups.sort((a, b) => a.model - b.model));

const metric = () => data.metrics[controls.metric.value];
const showsSeeds = () => controls.show.value === "seeds";
const showsCurves = () => ["steps", "time"].includes(controls.axis.value);
const counted = ([n, expected, diverged, never]) =>
  `n = ${n}/${expected}${diverged ? `, ${diverged} diverged` : ""}${never ? `, ${never} never` : ""}`;
const styleOf = ({ colour, sign, short }) => ({ colour, sign, label: short });

function extent(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values.filter(Number.isFinite)) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/** Undoes `pack` of explorer_lines.py. */
function unpack(cell) {
  if (cell.parts) return cell.parts;
  const bytes = atob(cell.lines), at = (i) => bytes.charCodeAt(i);
  const bits = new Uint32Array(bytes.length / 3).map(
    (_, i) => (at(3 * i) << 8) | (at(3 * i + 1) << 16) | (at(3 * i + 2) << 24));
  const numbers = Array.from(new Float32Array(bits.buffer));
  cell.parts = [];
  for (let i = 0; i < numbers.length; i += numbers[i] + 1) {
    cell.parts.push(numbers.slice(i + 1, i + 1 + numbers[i]));
  }
  return cell.parts;
}

/** Returns `count` values, interpolated evenly along `knots`. */
function stretch(knots, count) {
  return Array.from({ length: count }, (_, i) => {
    const place = (i * (knots.length - 1)) / (count - 1 || 1), k = Math.floor(place);
    return knots[k] + (place - k) * ((knots[k + 1] ?? knots[k]) - knots[k]);
  });
}

/** Smooths y by fitting a straight line around each point. A running average would lag, or bend the ends. */
function smooth(x, y) {
  const reach = ((x.at(-1) - x[0]) * controls.smoothing.value) / 200;
  if (!reach) return y;
  return y.map((value, i) => {
    let w = 0, wx = 0, wxx = 0, wy = 0, wxy = 0, least = value, most = value;
    for (const way of [-1, 1]) {
      for (let k = i + (way > 0); Math.abs(x[k] - x[i]) < reach; k += way) {
        const dx = (x[k] - x[i]) / reach, weight = 1 - Math.abs(dx);
        w += weight;
        wx += weight * dx;
        wxx += weight * dx * dx;
        wy += weight * y[k];
        wxy += weight * dx * y[k];
        least = Math.min(least, y[k]);
        most = Math.max(most, y[k]);
      }
    }
    const fitted = wxx ? (wxx * wy - wx * wxy) / (w * wxx - wx * wx) : wy / w;
    return Math.min(Math.max(fitted, least), most);
  });
}

/** Interpolates a line at `x`. Beyond its ends, it keeps their values. */
function valueAt(xs, ys, x) {
  const k = xs.findIndex((other) => other >= x);
  if (k < 1) return ys.at(k);
  return ys[k - 1] + ((ys[k] - ys[k - 1]) * (x - xs[k - 1])) / (xs[k] - xs[k - 1]);
}

/** Builds a line from packed parts. Its `kinds` mark each point that was not logged as it is shown. */
function curve(knots, columns, [isAveraged, ...spikes]) {
  const x = stretch(knots, columns[0].length), isSmoothed = controls.smoothing.value > 0;
  const [y, ...band] = columns.map((values) => [...smooth(x, values)]);
  const kinds = x.map(() => (isSmoothed ? "smoothed" : isAveraged ? "averaged" : ""));
  for (let i = 0; i < spikes.length && !isSmoothed; i += 2) {
    const place = x.findLastIndex((other) => other < spikes[i]) + 1, replaced = x[place] === spikes[i];
    for (const edge of band) edge.splice(place, replaced, valueAt(x, edge, spikes[i]));
    x.splice(place, replaced, spikes[i]);
    y.splice(place, replaced, spikes[i + 1]);
    kinds.splice(place, replaced, "spike");
  }
  return { x, y, kinds, band: band.length ? band : undefined };
}

const groupsOf = (env) => groupsByEnv[env].filter((group) => chosen.has(group.model))
  .map((group) => ({ group, model: data.models[group.model], cell: metric().cells[group.id] }));
const cellsOf = (env) => groupsOf(env).filter(({ cell }) => cell);

/** Returns the runs on an env that have no score for the metric, each with a word that says why. */
function unscoredRuns(env) {
  return groupsOf(env).flatMap(({ group, model, cell }) => group.seeds.flatMap((_, seed) => {
    const lacks = !model.published && (cell?.scores[seed] ?? null) === null && `without ${metric().label}`;
    const word = cell?.diverged.includes(seed) ? "diverged" : (group.unscored[seed] ?? lacks);
    return word ? [{ id: group.id, seed, word }] : [];
  }));
}

function seedFacts(group, cell, seed) {
  const diverged = cell.diverged.includes(seed), note = `seed ${group.seeds[seed]}${diverged ? ", diverged" : ""}`;
  return { note, diverged, action: "Open run", act: () => openRun(group.id, seed) };
}

function curveScene(env) {
  const timed = controls.axis.value === "time", lines = [], levels = [];
  for (const { group, model, cell } of cellsOf(env)) {
    const parts = unpack(cell);
    if (!parts.length) {
      if (cell.mean.length && !timed) levels.push({ ...styleOf(model), mean: cell.mean });
    } else if (showsSeeds()) {
      group.seeds.forEach((_, seed) => {
        const [steps, y, seconds, spikes] = parts.slice(9 + 4 * seed); // after the mean's nine parts
        if (!y.length || (timed && !seconds.length)) return;
        const line = curve(steps, [y], spikes), paced = stretch([steps[0], steps.at(-1)], seconds.length);
        if (timed) line.x = line.x.map((step) => valueAt(paced, seconds, step));
        lines.push({ ...styleOf(model), ...seedFacts(group, cell, seed), ...line });
      });
    } else {
      const [knots, ...columns] = timed ? parts.slice(4, 8) : parts.slice(0, 4);
      if (!knots.length) continue;
      lines.push({ ...styleOf(model), note: counted(cell.count), ...curve(knots, columns, timed ? [1] : parts[8]) });
    }
  }
  const hasX = lines.length > 0, [start, end] = hasX ? extent(lines.flatMap(({ x }) => [x[0], x.at(-1)])) : [0, 1];
  const [unit, name] = !timed ? [1] : end >= 7200 ? [3600, "h"] : end >= 180 ? [60, "min"] : [1, "s"];
  if (timed) lines.forEach((line) => (line.x = line.x.map((x) => x / unit)));
  for (const { mean: [y, low, high], ...level } of levels) {
    const facts = { note: "final score", flat: true, values: [y, low, high], band: [[low, low], [high, high]] };
    lines.push({ ...level, ...facts, x: [start, end], y: [y, y] });
  }
  const ends = lines.filter((line) => line.diverged || line.x.length === 1);
  return {
    lines,
    points: ends.map((line) => ({ ...line, line, x: line.x.at(-1), y: line.y.at(-1), size: 8 })),
    bars: [],
    unit,
    xTitle: timed ? `Wall time (${name})` : "Env steps",
    yTitle: metric().axes[env],
    xTicks: hasX ? null : new Map(),
  };
}

function scoreScene(env) {
  const cells = cellsOf(env).filter(({ cell }) => cell.mean.length), points = [], bars = [];
  cells.forEach(({ group, model, cell }, row) => {
    const look = styleOf(model), [x, low, high] = cell.mean;
    if (!showsSeeds()) {
      bars.push({ ...look, x0: low, x1: high, y0: -row, y1: -row });
      points.push({ ...look, x, y: -row, size: 9, values: cell.mean, note: counted(cell.count) });
      return;
    }
    cell.scores.forEach((score, seed) => {
      const facts = seedFacts(group, cell, seed), x = facts.diverged ? cell.worst : score;
      const y = -row + 0.4 * (0.5 - (seed + 0.5) / cell.scores.length);
      if (x !== null) points.push({ ...look, ...facts, x, y, size: 7, values: [x] });
    });
  });
  const names = cells.map(({ model }, row) => [-row, model.tick]);
  const yTicks = new Map(cells.length <= 20 ? names : []);
  return { lines: [], points, bars, xTitle: metric().axes[env], yTitle: "", yTicks };
}

function sweepScene({ ticks, best, variants }) {
  const points = [], bars = [];
  variants.forEach((models, x) => models.forEach((index, rank) => {
    const model = data.models[index], [values, count] = metric().iqm[index];
    const colour = chosen.has(index) ? model.colour : GREY, [y, low, high] = values;
    if (!rank) bars.push({ colour, x0: x, x1: x, y0: low, y1: high });
    const facts = { action: chosen.has(index) ? "Drop" : "Choose", act: () => modelList.choose([index], !chosen.has(index)) };
    points.push({ ...styleOf(model), ...facts, values, note: counted(count), colour, x, y, size: rank ? 6 : 9 });
  }));
  points.sort((a, b) => a.x - b.x || a.y - b.y);
  const every = Math.ceil(ticks.length / MOST_TICKS);
  const xTicks = new Map([...ticks.entries()].filter(([x]) => x % every === best % every));
  return { lines: [], points, bars, xTitle: "", yTitle: "IQM, normalised", xTicks };
}

function padded([low, high], share) {
  const margin = (high - low) * share || Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

function xLimits({ lines, points, bars, xTicks }) {
  const xs = [...lines.flatMap(({ x }) => [x[0], x.at(-1)]), ...points.map(({ x }) => x), ...bars.flatMap(({ x0, x1 }) => [x0, x1])];
  return padded(extent(xs), lines.length ? 0.02 : xTicks ? 0.12 : 0.06);
}

/** Returns the span of y that shows what lies between `start` and `end`, or all if nothing does. */
function yLimits(scene, [start, end]) {
  const { lines, points, bars, yTicks } = scene, isIn = (x) => start <= x && x <= end;
  if (yTicks) return [Math.round(extent(points.map(({ y }) => y))[0]) - 0.6, 0.6];
  const seen = (x, y) => (start > x.at(-1) || end < x[0] ? []
    : [...extent(y.filter((_, i) => isIn(x[i]))), valueAt(x, y, start), valueAt(x, y, end)]);
  const [low, high] = extent([
    ...lines.flatMap(({ x, y }) => seen(x, y)),
    ...points.filter(({ x }) => isIn(x)).map(({ y }) => y),
    ...bars.filter(({ x0 }) => isIn(x0)).flatMap(({ y0, y1 }) => [y0, y1]),
  ]);
  if (low > high && start > -Infinity) return yLimits(scene, [-Infinity, Infinity]);
  // Bands may widen the span by only a third at each end, or a wide one would flatten every line.
  const bands = lines.length > MOST_BANDS ? [] : lines.flatMap(({ x, band = [] }) => band.flatMap((y) => seen(x, y)));
  const [bottom, top] = extent(bands), room = (high - low) / 3 || Infinity;
  return padded([Math.min(low, Math.max(bottom, low - room)), Math.max(high, Math.min(top, high + room))], 0.05);
}
