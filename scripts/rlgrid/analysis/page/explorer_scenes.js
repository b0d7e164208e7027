// What a chart shows. Every statistic comes from explorer.py.
//
// A scene has `lines`, `points` and `bars` in the units of its axes, an `xTitle` and a `yTitle`.
// An axis of names has `xTicks` or `yTicks`, a Map of the names by place.
//
// A mark is a line or a point. It has the `colour`, `sign` and `label` of its model, and a `note`
// for the tooltip. A point, or a flat line, has the tooltip's `values`: a number, and perhaps its
// interval. A mark that can be clicked has an `action`, with a `title` and a function `run`.

const MOST_BANDS = 5;
const MOST_X_TICKS = 14;
const MOST_Y_TICKS = 20;
const GREY = "#b6bec7";

/** Returns the scene for a panel's subject, which is an env or a swept param. */
function sceneOf(subject) {
  if (subject.env === undefined) return sweepScene(subject);
  return showsCurves() ? curveScene(subject.env) : scoreScene(subject.env);
}

function styleOf(model) {
  return { colour: model.colour, sign: model.sign, label: model.short };
}

/** Describes a `RunCount`, as in "n = 4/5, 1 diverged". */
function countText([n, expected, diverged, unreached]) {
  const parts = [`n = ${n}/${expected}`];
  if (diverged) parts.push(`${diverged} diverged`);
  if (unreached) parts.push(`${unreached} never`);
  return parts.join(", ");
}

/** Returns all but the position of the mark for one seed. */
function seedMark({ group, model, cell }, seed) {
  const diverged = cell.diverged.includes(seed);
  return {
    ...styleOf(model),
    diverged,
    note: `seed ${group.seeds[seed]}${diverged ? ", diverged" : ""}`,
    action: { title: "Open run", run: () => openRun(group.index, seed) },
  };
}

function endsOf(lines) {
  return lines.flatMap(({ x }) => [x[0], x.at(-1)]);
}

// Curves, by steps or by time

function curveScene(env) {
  const byTime = controls.axis.value === "time";
  const groups = measuredGroups(env);
  const lines = groups
    .filter(({ cell }) => cell.lines)
    .flatMap((each) => (showsSeeds() ? seedLines(each, byTime) : meanLine(each, byTime)));
  const hasCurves = lines.length > 0;
  const [start, end] = hasCurves ? extent(endsOf(lines)) : [0, 1];
  const scene = {
    lines,
    bars: [],
    xTitle: "Env steps",
    yTitle: chosenMetric().axes[env],
    xTicks: hasCurves ? null : new Map(),
  };
  if (byTime) {
    const { name, seconds } = timeUnit(end);
    for (const line of lines) line.x = line.x.map((x) => x / seconds);
    scene.xTitle = `Wall time (${name})`;
    scene.xUnit = seconds;
  } else {
    const withoutCurve = groups.filter(({ cell }) => !cell.lines && cell.mean.length);
    lines.push(...withoutCurve.map((each) => flatLine(each, start, end)));
  }
  // A point ends each line that diverged, and stands in for one that is too short to see.
  scene.points = lines
    .filter((line) => line.diverged || line.x.length === 1)
    .map((line) => ({ ...line, line, x: line.x.at(-1), y: line.y.at(-1), size: 8 }));
  return scene;
}

function seedLines(measured, byTime) {
  return linesOf(measured.cell).seeds.flatMap((packed, seed) => {
    const { knots, y, seconds } = packed;
    if (!y.length || (byTime && !seconds.length)) return [];
    const line = { ...seedMark(measured, seed), ...pointsOf(packed) };
    if (byTime) {
      const timedSteps = stretch([knots[0], knots.at(-1)], seconds.length);
      line.x = line.x.map((step) => valueAt(timedSteps, seconds, step));
    }
    return [line];
  });
}

/** Returns a list with the line of a group's mean, or an empty one if it has no times. */
function meanLine({ model, cell }, byTime) {
  const packed = byTime ? linesOf(cell).byTime : linesOf(cell).bySteps;
  if (!packed.knots.length) return [];
  return [{ ...styleOf(model), note: countText(cell.count), ...pointsOf(packed) }];
}

/** Returns the line for a final score that has no curve. */
function flatLine({ model, cell }, start, end) {
  const [y, ...band] = cell.mean.map((value) => [value, value]);
  const x = [start, end];
  return { ...styleOf(model), note: "final score", isFlat: true, values: cell.mean, x, y, band };
}

/** Returns the unit that suits a duration, as `time_unit` of text.py does. */
function timeUnit(seconds) {
  if (seconds >= 7200) return { name: "h", seconds: 3600 };
  if (seconds >= 180) return { name: "min", seconds: 60 };
  return { name: "s", seconds: 1 };
}

// Final scores, with a row for each model

function scoreScene(env) {
  const rows = measuredGroups(env).filter(({ cell }) => cell.mean.length);
  const points = [];
  const bars = [];
  const yTicks = new Map();
  rows.forEach((measured, row) => {
    const { model, cell } = measured;
    const y = -row;
    if (rows.length <= MOST_Y_TICKS) yTicks.set(y, model.tick);
    if (showsSeeds()) {
      points.push(...seedPoints(measured, y));
    } else {
      const [x, low, high] = cell.mean;
      const note = countText(cell.count);
      bars.push({ colour: model.colour, x0: low, x1: high, y0: y, y1: y });
      points.push({ ...styleOf(model), note, values: cell.mean, x, y, size: 9 });
    }
  });
  return { lines: [], points, bars, xTitle: chosenMetric().axes[env], yTitle: "", yTicks };
}

/** Returns a point for each seed with a score. They spread around `rowY`, lest they overlap. */
function seedPoints(measured, rowY) {
  const { scores, worst } = measured.cell;
  return scores.flatMap((score, seed) => {
    const mark = seedMark(measured, seed);
    const x = mark.diverged ? worst : score;
    const y = rowY + 0.4 * (0.5 - (seed + 0.5) / scores.length);
    return x === null ? [] : [{ ...mark, values: [x], x, y, size: 7 }];
  });
}

// A sweep, with a column for each value of one param

/** `variants` has the models for each value, best first. The `best` column always gets its tick. */
function sweepScene({ ticks, best, variants }) {
  const points = [];
  const bars = [];
  variants.forEach((models, x) => {
    models.forEach((model, rank) => {
      const point = { ...variantMark(model), x, size: rank === 0 ? 9 : 6 };
      const [y, low, high] = point.values;
      points.push({ ...point, y });
      if (rank === 0) bars.push({ colour: point.colour, x0: x, x1: x, y0: low, y1: high });
    });
  });
  points.sort((a, b) => a.x - b.x || a.y - b.y); // the order in which the keys visit them
  const every = Math.ceil(ticks.length / MOST_X_TICKS);
  const xTicks = new Map([...ticks.entries()].filter(([x]) => x % every === best % every));
  return { lines: [], points, bars, xTitle: "", yTitle: "IQM, normalised", xTicks };
}

/** Returns all but the position of the mark for one variant. */
function variantMark(model) {
  const [values, count] = chosenMetric().iqm[model];
  const isChosen = chosenModels.has(model);
  return {
    ...styleOf(data.models[model]),
    colour: isChosen ? data.models[model].colour : GREY,
    note: countText(count),
    values,
    action: {
      title: isChosen ? "Drop" : "Choose",
      run: () => modelPicker.setChosen([model], !isChosen),
    },
  };
}

// The spans of the axes

function padded([low, high], share) {
  const margin = (high - low) * share || Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

function wholeXSpan({ lines, points, bars, xTicks }) {
  const barEnds = bars.flatMap(({ x0, x1 }) => [x0, x1]);
  const span = extent([...endsOf(lines), ...points.map(({ x }) => x), ...barEnds]);
  if (lines.length) return padded(span, 0.02);
  return padded(span, xTicks ? 0.12 : 0.06);
}

/** Returns the span of y that shows what lies between `start` and `end`, or all if nothing does. */
function ySpanWithin(scene, [start, end]) {
  const { lines, points, bars, yTicks } = scene;
  if (yTicks) {
    const lastRow = Math.round(extent(points.map(({ y }) => y))[0]);
    return [lastRow - 0.6, 0.6];
  }
  const isInView = (x) => start <= x && x <= end;
  const extremesInView = (xs, ys) => {
    if (start > xs.at(-1) || end < xs[0]) return [];
    const inside = ys.filter((_, index) => isInView(xs[index]));
    return [...extent(inside), valueAt(xs, ys, start), valueAt(xs, ys, end)];
  };
  const [low, high] = extent([
    ...lines.flatMap(({ x, y }) => extremesInView(x, y)),
    ...points.filter(({ x }) => isInView(x)).map(({ y }) => y),
    ...bars.filter(({ x0 }) => isInView(x0)).flatMap(({ y0, y1 }) => [y0, y1]),
  ]);
  if (low > high && start > -Infinity) return ySpanWithin(scene, [-Infinity, Infinity]);

  // Bands may widen the span by only a third at each end, or a wide one would flatten every line.
  const withBands = lines.length > MOST_BANDS ? [] : lines.filter(({ band }) => band);
  const [bandLow, bandHigh] = extent(
    withBands.flatMap(({ x, band }) => band.flatMap((edge) => extremesInView(x, edge))),
  );
  const room = (high - low) / 3 || Infinity;
  return padded([clamp(bandLow, low - room, low), clamp(bandHigh, high, high + room)], 0.05);
}
