// One chart with its head: its zoom, and what a pointer or a key does in it.

const CLICK_RADIUS = 14; // in pixels, like the next
const SHORTEST_DRAG = 4;
const KEYS_ALONG = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const KEYS_ACROSS = { ArrowUp: -1, ArrowDown: 1 };
const ZOOM_KEYS = { "+": 0.5, "-": 2, 0: Infinity };

/** By `zoomKey`: the span of `x` and, if a box was drawn, that of `y` with its `metric`. */
const zooms = new Map();

/** A panel is drawn only when it comes near the screen. */
const screenWatcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      target.panel.isNearScreen = isIntersecting;
      target.panel.draw();
    }
  },
  { rootMargin: "150px" },
);

class Panel {
  subject; // a `title`, with an `env` or the values of a swept param
  scene;
  plot;
  xSpan; // what the x axis shows
  isNearScreen = false;
  isStale = false; // whether the subject has yet to be drawn
  hit; // the `mark` and the `x` that the tooltip describes
  keyIndex; // the point on a line that the arrow keys have reached
  zoomCentre; // the x that was last tapped or reached by key
  pointerDown; // the event with which the present click or drag began

  constructor() {
    const zoomButton = (sign, name, factor) =>
      element("button", { title: name, ariaLabel: name, onclick: () => this.zoomBy(factor) }, sign);
    this.title = element("h3");
    this.count = element("small");
    this.zoomOutButtons = [zoomButton("↺", "Show all", Infinity), zoomButton("−", "Zoom out", 2)];
    this.zoomInButton = zoomButton("+", "Zoom in", 0.5);
    this.runsButton = element("button", { onclick: () => this.openRuns() }, "Runs");
    this.cursor = element("i", { className: "cursor", hidden: true });
    this.chart = element("div", { className: "chart", tabIndex: 0, role: "img" }, this.cursor);
    const caption = element("div", {}, this.title, " ", this.count);
    const buttons = [...this.zoomOutButtons, this.zoomInButton, this.runsButton];
    const head = element("div", { className: "head" }, caption, ...buttons);
    this.box = element("div", { className: "panel", panel: this }, head, this.chart);
    this.listen();
    screenWatcher.observe(this.box);
  }

  listen() {
    const onChart = (name, listener) => {
      const onceShown = (event) => {
        if (this.plot?.view) listener(event);
      };
      this.chart.addEventListener(name, onceShown, { capture: true });
    };
    onChart("pointermove", (event) => {
      if (event.pointerType !== "touch") this.showTip(this.nearest(event));
    });
    onChart("pointerleave", (event) => {
      if (event.pointerType !== "touch") this.hideTip();
    });
    onChart("pointerdown", (event) => (this.pointerDown = event));
    onChart("click", (event) => this.onClick(event));
    onChart("dblclick", () => this.zoomBy(Infinity));
    onChart("keydown", (event) => this.onKey(event));
    onChart("blur", () => this.hideTip());
    // Scroll a focused panel out from under the sticky bar, which the browser does not do itself.
    this.box.addEventListener("focusin", ({ target }) => {
      if (target.matches(":focus-visible")) this.box.scrollIntoView({ block: "nearest" });
    });
  }

  /** Shows a subject. Without one, the panel is hidden. */
  setSubject(subject) {
    this.box.hidden = !subject;
    this.hideTip();
    this.subject = subject;
    this.isStale = true;
    this.keyIndex = undefined;
    this.zoomCentre = undefined;
    if (!subject) return;
    this.fillHead(subject);
    this.draw();
  }

  fillHead({ env, title, label = title }) {
    const isEnv = env !== undefined;
    const unscored = isEnv ? tally(unscoredRuns(env).map(({ reason }) => reason)) : "";
    this.title.textContent = title;
    this.title.title = label;
    this.count.textContent = unscored || (isEnv ? seedCounts(env) : "");
    this.count.className = unscored ? "short" : "";
    this.runsButton.hidden = !isEnv;
    this.runsButton.ariaLabel = `Runs on ${label}`;
    this.chart.ariaLabel = `${chosenMetric().label}: ${label}`;
    this.showZoomButtons();
  }

  /** Opens a failed run of the env, or else another without a score, or else the first. */
  openRuns() {
    const { env } = this.subject;
    const unscored = unscoredRuns(env);
    const failed = unscored.find(({ reason }) => reason === "failed");
    const first = { group: chosenGroups(env)[0]?.group ?? groupsByEnv[env][0], seed: 0 };
    const { group, seed } = failed ?? unscored[0] ?? first;
    openRun(group.index, seed);
  }

  get isEmpty() {
    return !this.scene.lines.length && !this.scene.points.length;
  }

  draw() {
    if (!this.isNearScreen || !this.isStale || !this.subject) return;
    this.isStale = false;
    this.scene = sceneOf(this.subject);
    this.zoomInButton.disabled = this.isEmpty;
    this.chart.classList.toggle("empty", this.isEmpty);
    this.chart.style.minHeight = `${60 + 17 * (this.scene.yTicks?.size ?? 0)}px`;
    const isNew = !this.plot;
    this.plot ??= new Plot((xSpan, ySpan) => this.zoomTo(xSpan, ySpan));
    this.plot.draw(this.scene, this.chart.clientWidth);
    this.applyZoom();
    if (isNew) this.plot.showIn(this.chart);
  }

  // Zooming

  /** The key in `zooms`. Views with the same x axis share it. */
  get zoomKey() {
    const axis = controls.axis.value;
    const metric = axis === "models" ? controls.metric.value : "";
    return [axis, metric, this.subject.title].join();
  }

  /** What 1 on the x axis stands for. A zoom by time is kept in seconds, as the unit may change. */
  get xUnit() {
    return this.scene.xUnit ?? 1;
  }

  zoomTo(xSpan, ySpan) {
    const x = xSpan.map((end) => end * this.xUnit);
    zooms.set(this.zoomKey, { x, y: ySpan, metric: chosenMetric() });
    this.applyZoom();
  }

  showAll() {
    zooms.delete(this.zoomKey);
    // The focus would be lost with the button that is about to be hidden.
    if (this.zoomOutButtons.includes(document.activeElement)) this.zoomInButton.focus();
    this.applyZoom();
  }

  /** Scales the span of x around `zoomCentre`, or else around its middle. */
  zoomBy(factor) {
    const [first, last] = wholeXSpan(this.scene);
    const [start, end] = this.xSpan;
    const half = ((end - start) * factor) / 2;
    const centre = clamp(this.zoomCentre ?? (start + end) / 2, first + half, last - half);
    if (2 * half < 0.99 * (last - first)) this.zoomTo([centre - half, centre + half]);
    else this.showAll();
  }

  applyZoom() {
    const zoom = zooms.get(this.zoomKey);
    this.xSpan = zoom ? zoom.x.map((end) => end / this.xUnit) : wholeXSpan(this.scene);
    const drawnYSpan = zoom?.metric === chosenMetric() ? zoom.y : undefined;
    this.showZoomButtons();
    this.plot.placeSigns(this.xSpan);
    if (this.isEmpty) return;
    this.plot.setSpans(this.xSpan, drawnYSpan ?? ySpanWithin(this.scene, this.xSpan));
  }

  showZoomButtons() {
    for (const button of this.zoomOutButtons) button.hidden = !zooms.has(this.zoomKey);
  }

  // The pointer and the keys

  nearest({ clientX, clientY }) {
    const { left, top } = this.chart.getBoundingClientRect();
    return this.plot.nearest(clientX - left, clientY - top);
  }

  onClick(event) {
    const down = this.pointerDown ?? event;
    const byFinger = down.pointerType === "touch";
    const moved = Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY);
    if (!byFinger && moved > SHORTEST_DRAG) return; // it was a drag to zoom
    const hit = this.nearest(event);
    this.zoomCentre = hit?.x;
    this.showTip(hit, byFinger);
    if (!byFinger && hit?.distance < CLICK_RADIUS) hit.mark.action?.run();
  }

  /** The arrows move along a line or between marks; +, - and 0 zoom; Enter acts as a click. */
  onKey(event) {
    const { key } = event;
    if (key === "Escape") this.hideTip();
    if (this.isEmpty || event.ctrlKey || event.metaKey) return;
    if (key === "Enter") {
      this.hit?.mark.action?.run();
    } else if (key in ZOOM_KEYS) {
      this.zoomBy(ZOOM_KEYS[key]);
      this.showTip(this.hit);
    } else if (key in KEYS_ALONG || key in KEYS_ACROSS) {
      this.moveBy(KEYS_ALONG[key] ?? 0, KEYS_ACROSS[key] ?? 0);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Moves the tooltip by so many points along its line, and so many lines across. */
  moveBy(along, across) {
    const { lines, points } = this.scene;
    const neighbour = (marks, by) =>
      marks[clamp(marks.indexOf(this.hit?.mark) + by, 0, marks.length - 1)];
    let hit;
    if (lines.length) {
      const line = neighbour(lines, across);
      this.keyIndex ??= closestIndex(line.x, this.xSpan[0]) - 1;
      this.keyIndex = clamp(this.keyIndex + along, 0, line.x.length - 1);
      hit = { mark: line, x: line.x[this.keyIndex] };
    } else {
      const point = neighbour(points, along + across);
      hit = { mark: point, x: point.x };
    }
    this.zoomCentre = hit.x;
    const [start, end] = this.xSpan;
    if (hit.x < start || hit.x > end) this.zoomBy(1); // which brings the centre into view
    this.showTip(hit);
  }

  // The tooltip

  /** Shows the values at a hit, and highlights its mark. Without one, they are hidden. */
  showTip(hit, byFinger = false) {
    if (hit?.mark !== this.hit?.mark) this.plot.highlight(hit?.mark);
    this.hit = hit;
    tip.hidden = !hit;
    this.cursor.hidden = !hit || !this.scene.lines.length;
    if (!hit) return;
    // Compute the pixel from the span, since Bokeh's scales follow a zoom only with the next frame.
    const { y_scale: yScale, bbox } = this.plot.view.frame;
    const [start, end] = this.xSpan;
    const left = bbox.left + (bbox.width * (hit.x - start)) / (end - start);
    const top = this.scene.lines.length ? bbox.top : yScale.compute(hit.mark.y) + 8;
    this.cursor.style = `left: ${left}px; top: ${bbox.top}px; height: ${bbox.height}px`;
    fillTip(this.scene, hit, byFinger);
    placeTip(this.chart.getBoundingClientRect(), left, top);
  }

  hideTip() {
    this.showTip(undefined);
  }
}

/** Says how many runs the chosen models have on an env, as "n = 5" or "n = 3–5". */
function seedCounts(env) {
  const counts = measuredGroups(env).map(({ cell }) => cell.count[0]);
  if (!counts.length) return "";
  const [fewest, most] = extent(counts);
  return fewest === most ? `n = ${most}` : `n = ${fewest}–${most}`;
}
