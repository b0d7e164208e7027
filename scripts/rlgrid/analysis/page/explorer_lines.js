// Unpacking, interpolating and smoothing the lines that explorer_lines.py packed.

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** Returns the lowest and the highest finite value, or [Infinity, -Infinity] if there is none. */
function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values.filter(Number.isFinite)) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/** Returns the index of the first of `xs` that is closest to `x`. */
function closestIndex(xs, x) {
  let best = 0;
  xs.forEach((other, index) => {
    if (Math.abs(other - x) < Math.abs(xs[best] - x)) best = index;
  });
  return best;
}

/** Interpolates a line at `x`. Beyond its ends, it keeps their values. */
function valueAt(xs, ys, x) {
  const after = xs.findIndex((other) => other >= x);
  if (after === -1) return ys.at(-1);
  if (after === 0) return ys[0];
  const before = after - 1;
  return ys[before] + ((ys[after] - ys[before]) * (x - xs[before])) / (xs[after] - xs[before]);
}

/** Returns `count` values, interpolated evenly along `knots`. */
function stretch(knots, count) {
  return Array.from({ length: count }, (_, index) => {
    const place = (index * (knots.length - 1)) / (count - 1 || 1);
    const before = Math.floor(place);
    const next = knots[before + 1] ?? knots[before];
    return knots[before] + (place - before) * (next - knots[before]);
  });
}

/** Undoes `pack`. A number is the top three bytes of a float32, and a part follows its length. */
function unpackParts(base64) {
  const bytes = bytesOf(base64);
  const bits = new Uint32Array(bytes.length / 3).map(
    (_, i) => (bytes[3 * i] << 8) | (bytes[3 * i + 1] << 16) | (bytes[3 * i + 2] << 24),
  );
  const numbers = Array.from(new Float32Array(bits.buffer));
  const parts = [];
  for (let start = 0; start < numbers.length; start += 1 + numbers[start]) {
    parts.push(numbers.slice(start + 1, start + 1 + numbers[start]));
  }
  return parts;
}

/** Returns a cell's lines, with names for the parts that `LinePacker.pack` lists. */
function linesOf(cell) {
  if (cell.unpacked) return cell.unpacked;
  const parts = unpackParts(cell.lines);
  const takeMean = () => {
    const [knots, y, ...band] = parts.splice(0, 4);
    return { knots, y, band };
  };
  // The part of the spikes is empty for a line of logged points. That of an averaged line has a 1,
  // and then the x and y of each spike.
  const takeSpikes = () => {
    const [marker, ...spikes] = parts.shift();
    return { isAveraged: marker === 1, spikes };
  };
  const bySteps = takeMean();
  const byTime = { ...takeMean(), isAveraged: true, spikes: [] };
  Object.assign(bySteps, takeSpikes());
  const seeds = [];
  while (parts.length) {
    const [knots, y, seconds] = parts.splice(0, 3);
    seeds.push({ knots, y, seconds, ...takeSpikes() });
  }
  cell.unpacked = { bySteps, byTime, seeds };
  return cell.unpacked;
}

/** Returns a smoothed copy of `ys`. A running average would lag, or bend the ends. */
function smooth(xs, ys) {
  const width = ((xs.at(-1) - xs[0]) * controls.smoothing.value) / 100;
  return ys.map((y, index) => (width ? fitAround(xs, ys, index, width / 2) : y));
}

/** Fits a straight line to the points within `reach` of one, and returns its height there. */
function fitAround(xs, ys, centre, reach) {
  const sums = { weight: 0, x: 0, xx: 0, y: 0, xy: 0 }; // for weighted least squares
  let lowest = ys[centre];
  let highest = ys[centre];
  const isNear = (index) => Math.abs(xs[index] - xs[centre]) < reach;
  const add = (index) => {
    const x = (xs[index] - xs[centre]) / reach;
    const y = ys[index];
    const weight = 1 - Math.abs(x);
    sums.weight += weight;
    sums.x += weight * x;
    sums.xx += weight * x * x;
    sums.y += weight * y;
    sums.xy += weight * x * y;
    lowest = Math.min(lowest, y);
    highest = Math.max(highest, y);
  };
  for (let index = centre; isNear(index); index--) add(index);
  for (let index = centre + 1; isNear(index); index++) add(index);

  const height = sums.xx
    ? (sums.xx * sums.y - sums.x * sums.xy) / (sums.weight * sums.xx - sums.x * sums.x)
    : sums.y / sums.weight;
  return clamp(height, lowest, highest);
}

/**
 * Returns the points to draw for one of `linesOf`: `x`, `y`, and for a mean the two edges of its
 * `band`. `kinds` has a word for each point that was not logged as it is shown.
 */
function pointsOf({ knots, y, band, isAveraged, spikes }) {
  const x = stretch(knots, y.length);
  const line = { x, y: smooth(x, y), band: band?.map((edge) => smooth(x, edge)) };
  if (isSmoothing()) return { ...line, kinds: x.map(() => "smoothed") };
  line.kinds = x.map(() => (isAveraged ? "averaged" : ""));
  for (let i = 0; i < spikes.length; i += 2) insertSpike(line, spikes[i], spikes[i + 1]);
  return line;
}

/** Adds a point to a line, in place of any that it has at the same x. */
function insertSpike(line, x, y) {
  const place = line.x.findLastIndex((other) => other < x) + 1;
  const replaced = line.x[place] === x ? 1 : 0;
  for (const edge of line.band ?? []) edge.splice(place, replaced, valueAt(line.x, edge, x));
  line.x.splice(place, replaced, x);
  line.y.splice(place, replaced, y);
  line.kinds.splice(place, replaced, "spike");
}
