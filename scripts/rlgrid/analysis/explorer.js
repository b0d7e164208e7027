// The page's explorer. Every statistic comes from explorer.py. Users' text only ever becomes a
// text node or a plain tick label, never markup.
(() => {
  "use strict";
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("explorer-data").textContent);
  const controls = byId("controls").elements;
  const PANELS_PER_PAGE = 12, TIP_ROWS = 12, MOST_BANDS = 5, REACH = 14, GREY = "#b6bec7";
  const CROSS = { marker: "x", size: 11, width: 2, colour: "#1c2128" };
  const DISC = { marker: "circle", width: 1 };
  const chosen = new Set();
  const groupsByEnv = data.envs.map(() => []);
  data.groups.forEach((group, id) => groupsByEnv[group.env].push({ ...group, id }));
  groupsByEnv.forEach((groups) => groups.sort((a, b) => a.model - b.model));
  let page = 0;

  const metric = () => data.metrics[controls.metric.value];
  const showsSeeds = () => controls.show.value === "seeds";
  const showsCurves = () => ["steps", "time"].includes(controls.axis.value);

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function dot(colour) {
    return element("i", { className: "dot", style: `background: ${colour}` });
  }

  function number(value, digits = 4) {
    if (!Number.isFinite(value)) return "–";
    const size = Math.abs(value), rounded = (x) => Number(x.toPrecision(digits));
    if (size >= 1e12 || (size && size < 1e-3)) return rounded(value).toExponential();
    const [unit, name] = [[1e9, "B"], [1e6, "M"], [1e3, "k"]].find(([u]) => size >= u) ?? [];
    return size >= 1e4 ? rounded(value / unit) + name : String(rounded(value));
  }

  const interval = (low, high) => (Number.isFinite(low) ? `[${number(low)}, ${number(high)}]` : "");
  const counted = ([n, expected, diverged]) =>
    `n = ${n}/${expected}${diverged ? `, ${diverged} diverged` : ""}`;
  const shorten = (text, n) => (text.length > n ? `${text.slice(0, 4)}…${text.slice(5 - n)}` : text);
  const bytesOf = (base64) => Uint8Array.from(atob(base64), (sign) => sign.charCodeAt(0));
  const matches = (text, words) =>
    words.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));

  function extent(values) {
    let low = Infinity, high = -Infinity;
    for (const value of values.filter(Number.isFinite)) {
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
    return [low, high];
  }

  // Lines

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

  function stretch(knots, count) {
    return Array.from({ length: count }, (_, i) => {
      const place = (i * (knots.length - 1)) / (count - 1 || 1), k = Math.floor(place);
      return knots[k] + (place - k) * ((knots[k + 1] ?? knots[k]) - knots[k]);
    });
  }

  /** A line is fitted around each point. A running average would lag, or bend the ends. */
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

  function valueAt(xs, ys, x) {
    const slack = 1e-4 * Math.abs(xs.at(-1));
    if (x < xs[0] - slack || x > xs.at(-1) + slack) return NaN;
    const k = xs.findIndex((other) => other >= x);
    if (k < 1) return ys.at(k);
    return ys[k - 1] + ((ys[k] - ys[k - 1]) * (x - xs[k - 1])) / (xs[k] - xs[k - 1]);
  }

  // Scenes: what a panel shows, as lines, points and bars in the units of its axes

  function cellsOf(env) {
    return groupsByEnv[env]
      .map((group) => ({ group, model: data.models[group.model], cell: metric().cells[group.id] }))
      .filter(({ group, cell }) => cell && chosen.has(group.model));
  }

  function curveScene(env) {
    const timed = controls.axis.value === "time", lines = [], levels = [];
    for (const { group, model, cell } of cellsOf(env)) {
      const parts = unpack(cell), common = { colour: model.colour, label: model.short };
      const add = (knots, y, facts, low, high) => {
        if (!knots.length || !y.length) return;
        const x = stretch(knots, y.length), band = low && [smooth(x, low), smooth(x, high)];
        lines.push({ ...common, ...facts, x, y: smooth(x, y), band });
      };
      if (!parts.length) {
        if (cell.mean.length && !timed) levels.push({ ...common, mean: cell.mean });
      } else if (showsSeeds()) {
        group.seeds.forEach((name, seed) => {
          const [steps, seconds, y] = parts.slice(8 + 3 * seed), lost = cell.diverged.includes(seed);
          const note = `seed ${name}${lost ? ", diverged" : ""}`;
          add(timed ? seconds : steps, y, { note, lost, act: () => openRun(group, seed) });
        });
      } else {
        const [knots, y, low, high] = parts.slice(4 * timed);
        add(knots, y, { note: counted(cell.count) }, low, high);
      }
    }
    let [start, end] = extent(lines.flatMap(({ x }) => [x[0], x.at(-1)]));
    if (!lines.length) [start, end] = [0, 1];
    const [size, unit] = end >= 7200 ? [3600, "h"] : end >= 180 ? [60, "min"] : [1, "s"];
    if (timed) lines.forEach((line) => (line.x = line.x.map((x) => x / size)));
    const hasX = lines.length > 0;
    for (const { mean: [y, low, high], ...level } of levels) {
      const facts = { note: "final score", flat: true, band: [[low, low], [high, high]] };
      lines.push({ ...level, ...facts, x: [start, end], y: [y, y] });
    }
    const ends = lines.filter((line) => line.lost || line.x.length === 1);
    return {
      lines,
      points: ends.map((line) => ({ ...line, x: line.x.at(-1), y: line.y.at(-1), size: 8 })),
      bars: [],
      xTitle: timed ? `Wall time (${unit})` : "Env steps",
      yTitle: metric().axes[env],
      xTicks: hasX ? null : new Map(),
    };
  }

  function scoreScene(env) {
    const cells = cellsOf(env).filter(({ cell }) => cell.mean.length), points = [], bars = [];
    cells.forEach(({ group, model, cell }, row) => {
      const common = { colour: model.colour, label: model.short }, [x, low, high] = cell.mean;
      if (!showsSeeds()) {
        bars.push({ ...common, x0: low, x1: high, y0: -row, y1: -row });
        points.push({ ...common, x, y: -row, size: 9, values: cell.mean, note: counted(cell.count) });
        return;
      }
      cell.scores.forEach((score, seed) => {
        const lost = cell.diverged.includes(seed), x = lost ? cell.worst : score;
        if (x === null) return;
        const y = -row + 0.4 * (0.5 - (seed + 0.5) / cell.scores.length);
        const note = `seed ${group.seeds[seed]}${lost ? ", diverged" : ""}`;
        const act = () => openRun(group, seed);
        points.push({ ...common, x, y, size: 7, values: [x], note, lost, act });
      });
    });
    const names = cells.map(({ model }, row) => [-row, model.tick]);
    const yTicks = new Map(cells.length <= 20 ? names : []);
    return { lines: [], points, bars, xTitle: metric().axes[env], yTitle: "", yTicks };
  }

  function sweepScene({ values }) {
    const numbers = values.map(([value]) => (value.trim() ? Number(value) : NaN));
    const [least, most] = extent(numbers), isLog = least > 0 && most >= 8 * least;
    const places = numbers.every(Number.isFinite)
      ? numbers.map((value) => (isLog ? Math.log10(value) : value))
      : numbers.map((_, i) => i);
    const points = [], bars = [];
    values.forEach(([, variants], i) => variants.forEach((index, rank) => {
      const model = data.models[index], [estimate, count] = metric().iqm[index], x = places[i];
      const colour = chosen.has(index) ? model.colour : GREY, [y, low, high] = estimate;
      if (!rank) bars.push({ colour, x0: x, x1: x, y0: low, y1: high });
      const act = () => choose([index], !chosen.has(index));
      const facts = { label: model.short, values: estimate, note: counted(count), act };
      points.push({ ...facts, colour, x, y, size: rank ? 6 : 9 });
    }));
    points.sort((a, b) => a.x - b.x || a.y - b.y);
    const [first, last] = extent(places), xTicks = new Map();
    let free = -Infinity;
    for (const i of [...places.keys()].sort((a, b) => places[a] - places[b])) {
      const name = Number.isFinite(numbers[i]) ? number(numbers[i]) : shorten(values[i][0], 10);
      const half = ((name.length + 1) * (last - first)) / 64;
      if (places[i] - half < free) continue;
      xTicks.set(places[i], name);
      free = places[i] + half;
    }
    return { lines: [], points, bars, xTitle: "", yTitle: "IQM, normalised", xTicks };
  }

  function limits({ lines, points, bars, xTicks, yTicks }) {
    const padded = ([low, high], share) => {
      const margin = (high - low) * share || Math.abs(low) / 10 || 1;
      return [low - margin, high + margin];
    };
    const all = (axis) => [
      ...[...lines, ...points].flatMap((mark) => mark[axis]),
      ...bars.flatMap((bar) => [bar[`${axis}0`], bar[`${axis}1`]]),
    ];
    let [low, high] = extent(all("y"));
    const x = padded(extent(all("x")), lines.length ? 0.02 : xTicks ? 0.12 : 0.06);
    if (yTicks) return [x, [Math.round(low) - 0.6, 0.6]];
    // The band of a few seeds that disagree is so wide that it would flatten every line.
    const bands = lines.length > MOST_BANDS ? [] : lines.flatMap((line) => line.band ?? []);
    const [bottom, top] = extent(bands.flat()), room = (high - low) / 3 || Infinity;
    low = Math.min(low, Math.max(bottom, low - room));
    high = Math.max(high, Math.min(top, high + room));
    return [x, padded([low, high], 0.05)];
  }

  // Panels

  class Panel {
    constructor() {
      this.title = element("h3");
      this.count = element("small");
      this.runs = element("button", { onclick: () => this.openRuns() }, "Runs");
      this.cursor = element("i", { className: "cursor", hidden: true });
      this.chart = element("div", { className: "chart", tabIndex: 0, role: "img" }, this.cursor);
      const head = element("div", { className: "head" }, this.title, this.count, this.runs);
      this.box = element("div", { className: "panel" }, head, this.chart);
      this.box.panel = this;
      const listeners = {
        pointermove: (event) => this.describe(this.nearest(event)),
        pointerdown: (event) => (this.pressed = event),
        pointerleave: (event) => event.pointerType === "mouse" && this.describe(),
        blur: () => this.describe(),
        click: (event) => this.click(event),
        dblclick: () => this.fit(),
        keydown: (event) => this.press(event),
      };
      for (const [name, listener] of Object.entries(listeners)) {
        this.chart.addEventListener(name, (event) => this.view && listener(event), true);
      }
      onScreen.observe(this.box);
    }

    /** `subject` has a title, and an env or the values of a param. */
    set(subject) {
      this.box.hidden = !subject;
      Object.assign(this, { subject, stale: true, step: -1, found: undefined });
      if (!subject) return;
      this.title.title = subject.title;
      this.title.textContent = subject.title.replace(/^(?:dm_control\/|MiniGrid-)(.+)-v0$/, "$1");
      this.chart.ariaLabel = `${metric().label}: ${subject.title}`;
      this.runs.hidden = !("env" in subject);
      const cells = this.runs.hidden ? [] : cellsOf(subject.env).map(({ cell }) => cell);
      const [n, expected, diverged] = [0, 1, 2].map((i) => cells.reduce((sum, { count }) => sum + count[i], 0));
      const faults = [n < expected && `${expected - n} missing`, diverged && `${diverged} diverged`].filter(Boolean);
      const seeds = [...new Set(extent(cells.map(({ count }) => count[0])))].join("–");
      this.count.textContent = faults.join(", ") || (cells.length ? `n = ${seeds}` : "");
      this.count.className = faults.length ? "short" : "";
      this.draw();
    }

    create() {
      const text = { text_font: "system-ui, sans-serif", text_color: "#59636e" };
      const styled = (prefix) => Object.entries(text).map(([key, value]) => [prefix + key, value]);
      this.figure = Bokeh.Plotting.figure({
        x_range: [0, 1], y_range: [0, 1], sizing_mode: "stretch_both", outline_line_color: null,
        tools: ["box_zoom"], toolbar_location: null, min_border_right: 14,
      });
      for (const axis of this.figure.axes) {
        axis.setv({
          ...Object.fromEntries([...styled("major_label_"), ...styled("axis_label_")]),
          axis_label_text_font_style: "normal", axis_label_text_font_size: "11px",
          axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null,
          major_tick_out: 0, minor_tick_out: 0, axis_label_standoff: 3,
          major_label_policy: new Bokeh.NoOverlap({ min_distance: 3 }),
        });
      }
      for (const grid of this.figure.center) grid.grid_line_color = "#e9edf1";
      this.sources = {};
      const add = (name, glyph, fields, fixed) => {
        const empty = Object.fromEntries(Object.values(fields).map((field) => [field, []]));
        const source = (this.sources[name] = new Bokeh.ColumnDataSource({ data: empty }));
        const columns = Object.entries(fields).map(([key, field]) => [key, { field }]);
        this.figure[glyph]({ ...Object.fromEntries(columns), ...fixed, source });
      };
      const line = { xs: "x", ys: "y", line_color: "colour" };
      add("bands", "patches", { xs: "x", ys: "y", fill_color: "colour" }, { fill_alpha: 0.14, line_color: null });
      add("levels", "multi_line", line, { line_width: 1.5, line_dash: "dashed" });
      add("lines", "multi_line", { ...line, line_width: "width", line_alpha: "alpha" }, { line_join: "round" });
      add("bars", "segment", { x0: "x0", y0: "y0", x1: "x1", y1: "y1", line_color: "colour" }, { line_width: 5, line_alpha: 0.35 });
      add("points", "scatter", { x: "x", y: "y", size: "size", marker: "marker", line_width: "width", fill_color: "colour", line_color: "colour" }, { fill_alpha: 0.8 });
      add("lit", "multi_line", line, { line_width: 2.8, line_join: "round" });
    }

    fill(name, rows) {
      const source = this.sources[name], fields = Object.keys(source.data);
      source.data = Object.fromEntries(fields.map((field) => [field, rows.map((row) => row[field])]));
    }

    draw() {
      if (!this.visible || !this.stale || !this.subject) return;
      const { env } = this.subject, isNew = !this.figure;
      this.stale = false;
      if (isNew) this.create();
      const scene = (this.scene =
        env === undefined ? sweepScene(this.subject) : showsCurves() ? curveScene(env) : scoreScene(env));
      const { lines, points, bars } = scene, isEmpty = !lines.length && !points.length;
      this.chart.classList.toggle("empty", isEmpty);
      this.chart.style.minHeight = `${60 + 17 * (scene.yTicks?.size ?? 0)}px`;
      const many = lines.length > TIP_ROWS;
      const look = { width: showsSeeds() || many ? 1.3 : 2, alpha: lines.length > 60 ? 0.45 : 1 };
      this.fill("levels", lines.filter((line) => line.flat));
      this.fill("lines", lines.filter((line) => !line.flat).map((line) => ({ ...line, ...look })));
      this.fill("bars", bars.filter((bar) => [bar.x0, bar.y0].every(Number.isFinite)));
      this.fill("points", points.map((point) => ({ ...point, ...(point.lost ? CROSS : DISC) })));
      this.light();
      this.label(this.figure.below[0], scene.xTitle, scene.xTicks, this.figure.center[0]);
      this.label(this.figure.left[0], scene.yTitle, scene.yTicks, this.figure.center[1]);
      if (!isEmpty) this.fit();
      if (isNew) Bokeh.Plotting.show(this.figure, this.chart).then((view) => (this.view = view));
    }

    /** Many bands would hide each other, so then only the line that is lit has one. */
    light(mark) {
      const { lines } = this.scene, lit = lines.filter((line) => line === mark);
      this.fill("lit", lines.length > 1 && !mark?.flat ? lit : []);
      this.fill("bands", (lines.length > MOST_BANDS ? lit : lines)
        .filter(({ band }) => band?.flat().every(Number.isFinite))
        .map(({ x, band: [low, high], colour }) => (
          { x: [...x, ...x.toReversed()], y: [...low, ...high.toReversed()], colour })));
    }

    label(axis, title, ticks, grid) {
      const format = (tick) => (ticks ? (ticks.get(tick) ?? "") : number(Number(tick.toFixed(12)), 6));
      const ticker = ticks
        ? new Bokeh.FixedTicker({ ticks: [...ticks.keys()].sort((a, b) => a - b) })
        : new Bokeh.BasicTicker({ desired_num_ticks: this.scene.yTicks ? 3 : 4 });
      axis.setv({
        ticker,
        formatter: new Bokeh.CustomJSTickFormatter({ args: { format }, code: "return format(tick)" }),
        // A string with $$ would be taken for LaTeX.
        axis_label: title ? new Bokeh.PlainText({ text: shorten(title, 30) }) : null,
      });
      grid.ticker = ticker;
    }

    fit() {
      limits(this.scene).forEach(([start, end], i) =>
        this.figure[i ? "y_range" : "x_range"].setv({ start, end }));
    }

    /** The mark that is nearest to the pointer, with its x and its distance in pixels. */
    nearest({ clientX, clientY }) {
      const box = this.chart.getBoundingClientRect(), { x_scale, y_scale, bbox } = this.view.frame;
      const [left, top] = [clientX - box.left, clientY - box.top], { lines, points } = this.scene;
      if (!bbox.contains(left, top)) return undefined;
      const at = x_scale.invert(left);
      let best;
      for (const mark of lines.length ? lines : points) {
        const x = lines.length ? Math.min(Math.max(at, mark.x[0]), mark.x.at(-1)) : mark.x;
        const y = lines.length ? valueAt(mark.x, mark.y, x) : mark.y;
        const distance = Math.hypot(x_scale.compute(x) - left, y_scale.compute(y) - top);
        if (distance < (best?.distance ?? Infinity)) best = { mark, x, distance };
      }
      if (best && lines.length) {
        const xs = best.mark.flat ? lines[0].x : best.mark.x;
        best.x = xs.reduce((a, b) => (Math.abs(b - at) < Math.abs(a - at) ? b : a));
      }
      return best;
    }

    click(event) {
      const { clientX, clientY } = this.pressed ?? event;
      if (Math.hypot(event.clientX - clientX, event.clientY - clientY) > 4) return; // a zoom
      const found = this.nearest(event);
      this.describe(found);
      if (found?.distance < REACH) found.mark.act?.();
    }

    press(event) {
      const { lines, points } = this.scene, marks = lines.length ? lines : points;
      const along = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      const across = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      const within = (index, list) => Math.min(Math.max(index, 0), list.length - 1);
      if (event.key === "Escape") return this.describe();
      if (!marks.length || !(along || across || event.key === "Enter")) return undefined;
      event.preventDefault();
      if (event.key === "Enter") return this.found?.mark.act?.();
      const move = lines.length ? (across ?? 0) : (across ?? along);
      const mark = marks[within(marks.indexOf(this.found?.mark) + move, marks)];
      if (lines.length) this.step = within(this.step + (along ?? 0), mark.x);
      return this.describe({ mark, x: lines.length ? mark.x[this.step] : mark.x });
    }

    /** Shows the values at a mark, or without one, hides them. */
    describe(found) {
      const tip = byId("tip"), { lines, xTitle } = this.scene;
      if (found?.mark !== this.found?.mark) this.light(found?.mark);
      this.found = found;
      tip.hidden = !found;
      this.cursor.hidden = !found || !lines.length;
      if (!found) return;
      const { mark, x } = found, { x_scale, y_scale, bbox } = this.view.frame;
      const valuesOf = (one) => one.values ?? [one.y, ...(one.band ?? [])].map((y) => valueAt(one.x, y, x));
      const listed = lines.length && !mark.act && lines.length <= TIP_ROWS ? lines : [mark];
      const rows = listed.map((one) => [one, valuesOf(one)]).filter(([, [y]]) => Number.isFinite(y));
      rows.sort(([, [a]], [, [b]]) => b - a);
      tip.replaceChildren(
        lines.length && !lines[0].flat ? element("small", {}, `${xTitle}: ${number(x)}`) : "",
        element("table", {}, ...rows.map(([one, [y, low, high]]) => element(
          "tr", { className: one === mark ? "best" : "" },
          element("td", {}, dot(one.colour), one.label, " ", element("small", {}, one.note)),
          element("td", { className: "n" }, number(y), " ", element("small", {}, interval(low, high))),
        ))),
      );
      const box = this.chart.getBoundingClientRect(), left = x_scale.compute(x);
      this.cursor.style = `left: ${left}px; top: ${bbox.top}px; height: ${bbox.height}px`;
      // A list would hide the lines, so it goes beside the chart if there is room, or else below.
      const width = tip.offsetWidth, room = document.documentElement.clientWidth - 8;
      const near = [box.left + left + 14, box.left + left - 14 - width];
      const places = rows.length > 1 && box.width < 600 ? [box.right, box.left - width] : near;
      const beside = places.find((at) => at >= 8 && at + width <= room);
      const top = lines.length ? bbox.top : y_scale.compute(mark.y) + 8;
      tip.style.left = `${scrollX + (beside ?? Math.max(8, Math.min(box.left, room - width)))}px`;
      tip.style.top = `${scrollY + (beside ? box.top + top : box.bottom)}px`;
    }

    openRuns() {
      const groups = groupsByEnv[this.subject.env];
      openRun(groups.find((group) => chosen.has(group.model)) ?? groups[0], 0);
    }
  }

  // One run

  let details;

  async function openRun(group, seed) {
    details ??= new Response(
      new Blob([bytesOf(byId("explorer-runs").textContent)]).stream().pipeThrough(new DecompressionStream("deflate")),
    ).json();
    const { shared, runs } = (await details)[group.id], { log, ...own } = runs[seed];
    const others = groupsByEnv[group.env], models = byId("run-model"), seeds = byId("run-seed");
    byId("run-env").textContent = data.envs[group.env].label;
    models.replaceChildren(...others.map((other) => new Option(data.models[other.model].label)));
    seeds.replaceChildren(...group.seeds.map((name) => new Option(name)));
    [models.selectedIndex, seeds.selectedIndex] = [others.indexOf(group), seed];
    models.onchange = () => {
      const other = others[models.selectedIndex];
      openRun(other, Math.max(0, other.seeds.indexOf(group.seeds[seed])));
    };
    seeds.onchange = () => openRun(group, seeds.selectedIndex);
    const scores = data.metrics.flatMap(({ label, cells: { [group.id]: cell } }) => {
      const score = cell?.diverged.includes(seed) ? `diverged, counted as ${number(cell.worst, 6)}` : cell?.scores[seed];
      return (score ?? null) === null ? [] : [element("span", {}, `${label} `, element("b", {}, score)), " "];
    });
    const facts = Object.entries({ ...shared, ...own }).map(([name, fact]) =>
      [name, ["Params", "Command", "Folder", "Error"].includes(name) ? element("code", {}, fact) : fact]);
    if (scores.length) facts.unshift(["Scores", ...scores]);
    byId("run-facts").replaceChildren(...facts.flatMap(([name, ...fact]) =>
      [element("dt", {}, name), element("dd", {}, ...fact)]));
    Object.assign(byId("run-log"), { textContent: log ?? "", hidden: !log });
    byId("tip").hidden = true;
    if (!byId("run").open) byId("run").showModal();
    byId("run-log").scrollTop = byId("run-log").scrollHeight;
  }

  // Controls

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

  let wantedAxis = "steps"; // comes back when the metric has it again

  function update() {
    const hasCurves = metric().cells.some((cell) => cell?.lines);
    const offered = { steps: hasCurves, time: hasCurves, models: true, params: metric().sweeps.length > 0 };
    for (const input of controls.axis) input.disabled = !offered[input.value];
    controls.axis.value = offered[wantedAxis] ? wantedAxis : hasCurves ? "steps" : "models";
    const isSweep = controls.axis.value === "params";
    for (const input of [...controls.show, controls.envs]) input.disabled = isSweep;
    controls.smoothing.disabled = !showsCurves();
    controls.width.value = controls.smoothing.value > 0 ? `${controls.smoothing.value}%` : "off";

    const wanted = controls.envs.value.split(",").filter((words, i) => !i || words.trim());
    const subjects = isSweep ? metric().sweeps : data.envs.flatMap(({ label, words }, env) =>
      wanted.some((some) => matches(`${label} ${words}`, some)) ? [{ env, title: label }] : []);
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
    byId("place").textContent = pages ? `${first + 1}–${first + shown.length} of ${subjects.length}` : "No env matches";
    byId("previous").disabled = page === 0;
    byId("next").disabled = page >= pages - 1;
    byId("chosen").textContent = `${chosen.size} of ${data.models.length} chosen`;
    byId("note").textContent = note();
    byId("tip").hidden = true;
    panels.forEach((panel) => (panel.cursor.hidden = true));
  }

  function choose(indices, wanted) {
    for (const index of indices) {
      chosen[wanted ? "add" : "delete"](index);
      chips[index].control.checked = wanted;
    }
    update();
  }

  function chooseBest() {
    chosen.clear();
    chips.forEach((chip) => (chip.control.checked = false));
    choose([...chips.keys()].filter((index) => data.models[index].shown), true);
  }

  function turn(by) {
    page += by;
    update();
    if (byId("panels").getBoundingClientRect().top < 0) byId("explorer").scrollIntoView();
  }

  const panels = [];
  const onScreen = new IntersectionObserver((entries) => {
    for (const { target: { panel }, isIntersecting } of entries) {
      panel.visible = isIntersecting;
      panel.draw();
    }
  }, { rootMargin: "150px" });
  const chips = data.models.map((model, index) => element(
    "label", { title: model.label, style: `--colour: ${model.colour}` },
    element("input", { type: "checkbox", onchange: (event) => choose([index], event.target.checked) }),
    element("span", {}, model.short),
    model.published ? element("small", {}, "published") : "",
  ));
  const found = () => [...chips.keys()].filter((index) => !chips[index].hidden);

  byId("models").append(...chips);
  byId("models").style.setProperty("--letters", extent(data.models.map(({ short }) => short.length))[1]);
  controls.metric.append(...data.metrics.map(({ label }, index) => new Option(label, index)));
  controls.envs.parentNode.hidden = data.envs.length < 4;
  controls.axis[3].parentNode.hidden = !data.metrics.some(({ sweeps }) => sweeps.length);
  byId("picker").hidden = data.models.length < 6;
  byId("best").hidden = data.models.every((model) => model.shown);
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("controls").oninput = ({ target }) => {
    if (target.name === "axis") wantedAxis = target.value;
    if (target.name === "envs") page = 0;
    update();
  };
  byId("find").oninput = ({ target }) =>
    chips.forEach((chip, index) => {
      chip.hidden = !matches(`${chip.title} ${chip.textContent} ${data.models[index].words}`, target.value);
    });
  byId("all").onclick = () => choose(found(), true);
  byId("none").onclick = () => choose(found(), false);
  byId("best").onclick = chooseBest;
  byId("previous").onclick = () => turn(-1);
  byId("next").onclick = () => turn(1);
  Bokeh.logger.set_level("warn");
  chooseBest();
  byId("explorer").hidden = false;
  document.body.classList.add("exploring");
})();
