// One chart: its head, its BokehJS figure, its zoom, and what a pointer or a key does in it.
const CLICK_RADIUS = 14; // in pixels
const CROSS = { marker: "x", size: 11, width: 2, colour: "#1c2128" }, DISC = { marker: "circle", width: 1 };
const zooms = new Map(); // by `zoomKey`: the span of x and, if a box was drawn, that of y with its metric
const onScreen = new IntersectionObserver((entries) => {
  for (const { target: { panel }, isIntersecting } of entries) {
    panel.visible = isIntersecting;
    panel.draw();
  }
}, { rootMargin: "150px" });

class Panel {
  constructor() {
    const button = (sign, name, onclick) => element("button", { title: name, ariaLabel: name, onclick }, sign);
    this.title = element("h3");
    this.count = element("small");
    this.runs = element("button", { onclick: () => this.openRuns() }, "Runs");
    this.zoomOuts = [button("↺", "Show all", () => this.zoomBy(Infinity)), button("−", "Zoom out", () => this.zoomBy(2))];
    this.zoomIn = button("+", "Zoom in", () => this.zoomBy(0.5));
    this.cursor = element("i", { className: "cursor", hidden: true });
    this.chart = element("div", { className: "chart", tabIndex: 0, role: "img" }, this.cursor);
    const head = element("div", { className: "head" },
      element("div", {}, this.title, " ", this.count), ...this.zoomOuts, this.zoomIn, this.runs);
    this.box = element("div", { className: "panel" }, head, this.chart);
    this.box.panel = this;
    const listeners = {
      pointermove: (event) => event.pointerType !== "touch" && this.describe(this.nearest(event)),
      pointerdown: (event) => (this.pressed = event),
      pointerleave: (event) => event.pointerType !== "touch" && this.describe(),
      blur: () => this.describe(),
      click: (event) => this.click(event),
      dblclick: () => this.zoomBy(Infinity),
      keydown: (event) => this.press(event),
    };
    for (const [name, listener] of Object.entries(listeners)) {
      this.chart.addEventListener(name, (event) => this.view && listener(event), true);
    }
    // Scroll a focused panel out from under the sticky bar, which the browser does not do itself.
    this.box.addEventListener("focusin", ({ target }) =>
      target.matches(":focus-visible") && this.box.scrollIntoView({ block: "nearest" }));
    onScreen.observe(this.box);
  }

  /** Shows `subject`, which has a title, and an env or the values of a param. Without one, hides the panel. */
  set(subject) {
    this.box.hidden = !subject;
    this.describe();
    Object.assign(this, { subject, stale: true, step: -1, pointed: undefined });
    if (!subject) return;
    const { env, title, label = title } = subject, isEnv = env !== undefined;
    Object.assign(this.title, { textContent: title, title: label });
    this.chart.ariaLabel = `${metric().label}: ${label}`;
    Object.assign(this.runs, { hidden: !isEnv, ariaLabel: `Runs on ${label}` });
    const unscored = isEnv ? tally(unscoredRuns(env).map(({ word }) => word)) : "";
    const sizes = isEnv ? cellsOf(env).map(({ cell }) => cell.count[0]) : [];
    this.count.textContent = unscored || (sizes.length ? `n = ${[...new Set(extent(sizes))].join("–")}` : "");
    this.count.className = unscored ? "short" : "";
    this.zoomOuts.forEach((button) => (button.hidden = !zooms.has(this.zoomKey)));
    this.draw();
  }

  openRuns() {
    const { env } = this.subject, { id } = groupsOf(env)[0]?.group ?? groupsByEnv[env][0];
    const unscored = unscoredRuns(env), run = unscored.find(({ word }) => word === "failed") ?? unscored[0] ?? { id, seed: 0 };
    openRun(run.id, run.seed);
  }

  // Drawing

  create() {
    const text = { text_font: "system-ui, sans-serif", text_color: "#59636e" };
    const styled = (prefix) => Object.entries(text).map(([key, value]) => [prefix + key, value]);
    this.figure = Bokeh.Plotting.figure({
      x_range: [0, 1], y_range: [0, 1], sizing_mode: "stretch_both", outline_line_color: null,
      tools: ["box_zoom"], toolbar_location: null, min_border_right: 14,
    });
    this.figure.on_event("rangesupdate", ({ x0, x1, y0, y1 }) => this.zoomTo([x0, x1], [y0, y1]));
    for (const axis of this.figure.axes) {
      axis.setv({
        ...Object.fromEntries([...styled("major_label_"), ...styled("axis_label_")]),
        axis_label_text_font_style: "normal", axis_label_text_font_size: "11px",
        axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null,
        major_tick_out: 0, minor_tick_out: 0, axis_label_standoff: 3,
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
    add("signs", "text", { x: "x", y: "y", text: "sign", text_color: "colour" },
      { text_font: text.text_font, text_font_size: "12px", text_align: "center", text_baseline: "middle" });
    add("bars", "segment", { x0: "x0", y0: "y0", x1: "x1", y1: "y1", line_color: "colour" }, { line_width: 5, line_alpha: 0.35 });
    add("highlighted", "multi_line", line, { line_width: 2.8, line_join: "round" });
    add("points", "scatter", { x: "x", y: "y", size: "size", marker: "marker", line_width: "width", fill_color: "colour", line_color: "colour" }, { fill_alpha: 0.8 });
  }

  fill(name, rows) {
    const source = this.sources[name], fields = Object.keys(source.data);
    source.data = Object.fromEntries(fields.map((field) => [field, rows.map((row) => row[field])]));
  }

  async draw() {
    if (!this.visible || !this.stale || !this.subject) return;
    const { env } = this.subject, isNew = !this.figure;
    this.stale = false;
    if (isNew) this.create();
    const scene = (this.scene =
      env === undefined ? sweepScene(this.subject) : showsCurves() ? curveScene(env) : scoreScene(env));
    const { lines, points, bars } = scene;
    this.zoomIn.disabled = !lines.length && !points.length;
    this.chart.classList.toggle("empty", this.zoomIn.disabled);
    this.chart.style.minHeight = `${60 + 17 * (scene.yTicks?.size ?? 0)}px`;
    const look = { width: showsSeeds() || lines.length > TIP_ROWS ? 1.3 : 2, alpha: lines.length > 60 ? 0.45 : 1 };
    this.fill("levels", lines.filter((line) => line.flat));
    this.fill("lines", lines.filter((line) => !line.flat).map((line) => ({ ...line, ...look })));
    this.fill("bars", bars.filter((bar) => [bar.x0, bar.y0].every(Number.isFinite)));
    this.fill("points", points.map((point) => ({ ...point, ...(point.diverged ? CROSS : DISC) })));
    this.highlight();
    this.labelAxis(this.figure.below[0], scene.xTitle, scene.xTicks, this.figure.center[0]);
    this.labelAxis(this.figure.left[0], scene.yTitle, scene.yTicks, this.figure.center[1]);
    const names = [...(scene.xTicks?.values() ?? [])], letters = extent(names.map((name) => name.length))[1];
    this.figure.below[0].major_label_orientation = 9 * letters * names.length > this.chart.clientWidth - 60 ? 0.9 : "horizontal";
    this.fit();
    if (!isNew) return;
    this.view = await Bokeh.Plotting.show(this.figure, this.chart);
    this.view.canvas_view.events_el.removeAttribute("tabindex"); // the chart itself takes the focus
  }

  /** Highlights a line and draws the bands. Among many lines, only the highlighted one has its band. */
  highlight(mark) {
    const { lines } = this.scene, highlighted = lines.filter((line) => line === mark);
    this.fill("highlighted", lines.length > 1 && !mark?.flat ? highlighted : []);
    this.fill("bands", (lines.length > MOST_BANDS ? highlighted : lines)
      .filter(({ band }) => band?.flat().every(Number.isFinite))
      .map(({ x, band: [low, high], colour }) => (
        { x: [...x, ...x.toReversed()], y: [...low, ...high.toReversed()], colour })));
  }

  labelAxis(axis, title, ticks, grid) {
    const format = (tick) => (ticks ? (ticks.get(tick) ?? "") : number(Number(tick.toFixed(12)), 6));
    const ticker = ticks
      ? new Bokeh.FixedTicker({ ticks: [...ticks.keys()].sort((a, b) => a - b) })
      : new Bokeh.BasicTicker({ desired_num_ticks: this.scene.yTicks ? 3 : 4 });
    axis.setv({
      ticker,
      formatter: new Bokeh.CustomJSTickFormatter({ args: { format }, code: "return format(tick)" }),
      major_label_policy: ticks ? new Bokeh.AllLabels() : new Bokeh.NoOverlap({ min_distance: 3 }),
      // A string with $$ would be taken for LaTeX.
      axis_label: title ? new Bokeh.PlainText({ text: title.replace(/^(.{4}).{2,}(.{25})$/, "$1…$2") }) : null,
    });
    grid.ticker = ticker;
  }

  // Zooming

  /** The key in `zooms`. Views with the same x axis share it. */
  get zoomKey() {
    return [controls.axis.value, controls.axis.value === "models" && controls.metric.value, this.subject.title].join();
  }

  /** Zooms to the spans `x` and `y`, or without `x`, shows all. */
  zoomTo(x, y) {
    if (x) zooms.set(this.zoomKey, { x: x.map((end) => end * (this.scene.unit ?? 1)), y, metric: metric() });
    else zooms.delete(this.zoomKey);
    if (!x && this.zoomOuts.includes(document.activeElement)) this.zoomIn.focus();
    this.zoomOuts.forEach((button) => (button.hidden = !x));
    this.fit();
  }

  /** Scales the span of x around the value that was last tapped or reached by key, or else its middle. */
  zoomBy(factor) {
    const [first, last] = xLimits(this.scene), [start, end] = this.span, half = ((end - start) * factor) / 2;
    const middle = Math.min(Math.max(this.pointed ?? (start + end) / 2, first + half), last - half);
    this.zoomTo(2 * half < 0.99 * (last - first) ? [middle - half, middle + half] : undefined);
  }

  /** Sets the axes to the zoom, and places the lines' markers within it. */
  fit() {
    const { scene, figure } = this, zoom = zooms.get(this.zoomKey);
    this.span = zoom?.x.map((end) => end / (scene.unit ?? 1)) ?? xLimits(scene);
    const [start, end] = this.span, [bottom, top] = (zoom?.metric === metric() && zoom.y) || yLimits(scene, this.span);
    // Offset each line's signs by the golden ratio (0.618), so that they do not cover each other.
    const count = scene.lines.length > TIP_ROWS ? 1 : 4;
    this.fill("signs", scene.lines.flatMap((line, index) => Array.from({ length: count }, (_, i) => {
      const [from, to] = [Math.max(start, line.x[0]), Math.min(end, line.x.at(-1))];
      const near = from + ((to - from) * (i + 0.1 + 0.8 * ((0.5 + index * 0.618) % 1))) / count;
      const x = line.x.length > 2 * count ? line.x[closest(line.x, near)] : near;
      return { ...line, x, y: from < to ? valueAt(line.x, line.y, x) : NaN };
    })));
    if (this.zoomIn.disabled) return;
    figure.x_range.setv({ start, end });
    figure.y_range.setv({ start: bottom, end: top });
  }

  // Pointing

  /** Returns the line or point that is nearest to the pointer, with its x and its distance in pixels. */
  nearest({ clientX, clientY }) {
    const box = this.chart.getBoundingClientRect(), { x_scale, y_scale, bbox } = this.view.frame;
    const [left, top] = [clientX - box.left, clientY - box.top], { lines, points } = this.scene;
    const at = x_scale.invert(left), least = (all) => all.sort((a, b) => a.distance - b.distance)[0];
    const measured = (mark, x, y) => (
      { mark, x, distance: Math.hypot(x_scale.compute(x) - left, y_scale.compute(y) - top) });
    const dots = points.map((point) => measured(point.line ?? point, point.x, point.y));
    // A diverged run's cross wins if the pointer is on it, or a line would nearly always be closer.
    const cross = least(dots.filter(({ mark, distance }) => mark.diverged && distance < 0.8 * CROSS.size));
    if (cross || !bbox.contains(left, top)) return cross;
    if (!lines.length) return least(dots);
    const best = least(lines.map((line) => {
      const x = Math.min(Math.max(at, line.x[0]), line.x.at(-1));
      return measured(line, x, valueAt(line.x, line.y, x));
    }));
    const { x: xs, kinds } = best.mark.flat ? lines[0] : best.mark;
    const spike = xs.find((x, i) => kinds?.[i] === "spike" && Math.abs(x_scale.compute(x) - left) < 4);
    return { ...best, x: spike ?? xs[closest(xs, at)] };
  }

  click(event) {
    const { clientX, clientY, pointerType } = this.pressed ?? event, byFinger = pointerType === "touch";
    if (!byFinger && Math.hypot(event.clientX - clientX, event.clientY - clientY) > 4) return; // a drag to zoom, not a click
    const found = this.nearest(event);
    this.pointed = found?.x;
    this.describe(found, byFinger);
    if (!byFinger && found?.distance < CLICK_RADIUS) found.mark.act?.();
  }

  press(event) { // arrows move along a line or between marks; +, - and 0 zoom; Enter acts as a click
    const { lines, points } = this.scene, marks = lines.length ? lines : points;
    const along = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    const across = { ArrowUp: -1, ArrowDown: 1 }[event.key], factor = { "+": 0.5, "-": 2, 0: Infinity }[event.key];
    const within = (index, list) => Math.min(Math.max(index, 0), list.length - 1);
    if (event.key === "Escape") return this.describe();
    if (!marks.length || event.ctrlKey || event.metaKey || !(along || across || factor || event.key === "Enter")) return undefined;
    event.preventDefault();
    if (event.key === "Enter") return this.found?.mark.act?.();
    if (factor) {
      this.zoomBy(factor);
      return this.describe(this.found);
    }
    const move = lines.length ? (across ?? 0) : (across ?? along);
    const mark = marks[within(marks.indexOf(this.found?.mark) + move, marks)];
    if (lines.length && this.step < 0) this.step = closest(mark.x, this.span[0]) - 1;
    if (lines.length) this.step = within(this.step + (along ?? 0), mark.x);
    const x = (this.pointed = lines.length ? mark.x[this.step] : mark.x);
    if (x < this.span[0] || x > this.span[1]) this.zoomBy(1);
    return this.describe({ mark, x });
  }

  /** Shows the values at a mark, or without one, hides them. */
  describe(found, byFinger) {
    if (found?.mark !== this.found?.mark) this.highlight(found?.mark);
    this.found = found;
    tip.hidden = !found;
    this.cursor.hidden = !found || !this.scene.lines.length;
    if (!found) return;
    // Compute x from the span, since Bokeh's own scales follow a zoom only with the next frame.
    const { y_scale, bbox } = this.view.frame, [start, end] = this.span;
    const left = bbox.left + (bbox.width * (found.x - start)) / (end - start);
    this.cursor.style = `left: ${left}px; top: ${bbox.top}px; height: ${bbox.height}px`;
    fillTip(this.scene, found, byFinger);
    placeTip(this.chart.getBoundingClientRect(), left, this.cursor.hidden ? y_scale.compute(found.mark.y) + 8 : bbox.top);
  }
}
