// Drawing a scene with BokehJS.

const FONT = "system-ui, sans-serif";
const TEXT_COLOUR = "#59636e";
const CROSS = { marker: "x", size: 11, width: 2, colour: "#1c2128" };
const DISC = { marker: "circle", width: 1 };
const MANY_LINES = 12; // more than these are thinner, and have one sign each
const VERY_MANY_LINES = 60; // more than these are faint
const GOLDEN_RATIO = 0.618;

const AXIS_STYLE = {
  axis_label_standoff: 3,
  axis_label_text_color: TEXT_COLOUR,
  axis_label_text_font: FONT,
  axis_label_text_font_size: "11px",
  axis_label_text_font_style: "normal",
  axis_line_color: null,
  major_label_text_color: TEXT_COLOUR,
  major_label_text_font: FONT,
  major_tick_line_color: null,
  major_tick_out: 0,
  minor_tick_line_color: null,
  minor_tick_out: 0,
};

// The layers from back to front. `fields` has the field of a row behind each glyph's property.
const LINE_FIELDS = { xs: "x", ys: "y", line_color: "colour" };
const LAYERS = {
  bands: {
    glyph: "patches",
    fields: { xs: "x", ys: "y", fill_color: "colour" },
    style: { fill_alpha: 0.14, line_color: null },
  },
  levels: {
    glyph: "multi_line",
    fields: LINE_FIELDS,
    style: { line_width: 1.5, line_dash: "dashed" },
  },
  lines: {
    glyph: "multi_line",
    fields: { ...LINE_FIELDS, line_width: "width", line_alpha: "alpha" },
    style: { line_join: "round" },
  },
  signs: {
    glyph: "text",
    fields: { x: "x", y: "y", text: "sign", text_color: "colour" },
    style: {
      text_font: FONT,
      text_font_size: "12px",
      text_align: "center",
      text_baseline: "middle",
    },
  },
  bars: {
    glyph: "segment",
    fields: { x0: "x0", y0: "y0", x1: "x1", y1: "y1", line_color: "colour" },
    style: { line_width: 5, line_alpha: 0.35 },
  },
  highlighted: {
    glyph: "multi_line",
    fields: LINE_FIELDS,
    style: { line_width: 2.8, line_join: "round" },
  },
  points: {
    glyph: "scatter",
    fields: {
      x: "x",
      y: "y",
      size: "size",
      marker: "marker",
      line_width: "width",
      fill_color: "colour",
      line_color: "colour",
    },
    style: { fill_alpha: 0.8 },
  },
};

class Plot {
  /** `onZoom` is called with the spans of x and y when the reader has drawn a box. */
  constructor(onZoom) {
    this.figure = Bokeh.Plotting.figure({
      x_range: [0, 1],
      y_range: [0, 1],
      sizing_mode: "stretch_both",
      outline_line_color: null,
      min_border_right: 14,
      tools: ["box_zoom"],
      toolbar_location: null,
    });
    this.figure.on_event("rangesupdate", ({ x0, x1, y0, y1 }) => onZoom([x0, x1], [y0, y1]));
    for (const axis of this.figure.axes) axis.setv(AXIS_STYLE);
    for (const grid of this.figure.center) grid.grid_line_color = "#e9edf1";
    this.sources = {};
    for (const [name, layer] of Object.entries(LAYERS)) this.addLayer(name, layer);
  }

  addLayer(name, { glyph, fields, style }) {
    const columns = {};
    const properties = { ...style };
    for (const [property, field] of Object.entries(fields)) {
      columns[field] = [];
      properties[property] = { field };
    }
    this.sources[name] = new Bokeh.ColumnDataSource({ data: columns });
    this.figure[glyph]({ ...properties, source: this.sources[name] });
  }

  fillLayer(name, rows) {
    const source = this.sources[name];
    const columns = Object.keys(source.data).map((field) => [field, rows.map((row) => row[field])]);
    source.data = Object.fromEntries(columns);
  }

  /** Puts the figure into an element, after which it has a `view`. */
  async showIn(container) {
    this.view = await Bokeh.Plotting.show(this.figure, container);
    this.view.canvas_view.events_el.removeAttribute("tabindex"); // the container takes the focus
  }

  /** Draws a scene for a chart that is so many pixels wide. */
  draw(scene, chartWidth) {
    this.scene = scene;
    const { lines, points, bars } = scene;
    const width = showsSeeds() || lines.length > MANY_LINES ? 1.3 : 2;
    const alpha = lines.length > VERY_MANY_LINES ? 0.45 : 1;
    const curves = lines.filter((line) => !line.isFlat).map((line) => ({ ...line, width, alpha }));
    const levels = lines.filter((line) => line.isFlat);
    const intervals = bars.filter(({ x0, y0 }) => Number.isFinite(x0) && Number.isFinite(y0));
    const markers = points.map((point) => ({ ...point, ...(point.diverged ? CROSS : DISC) }));
    this.fillLayer("levels", levels);
    this.fillLayer("lines", curves);
    this.fillLayer("bars", intervals);
    this.fillLayer("points", markers);
    this.highlight(undefined);

    const [xAxis] = this.figure.below;
    const [yAxis] = this.figure.left;
    const [xGrid, yGrid] = this.figure.center;
    this.labelAxis(xAxis, xGrid, scene.xTitle, scene.xTicks);
    this.labelAxis(yAxis, yGrid, scene.yTitle, scene.yTicks);
    xAxis.major_label_orientation = areCrowded(scene.xTicks, chartWidth) ? 0.9 : "horizontal";
  }

  /** Highlights a mark if it is a line, and draws the bands. Among many lines, only its own. */
  highlight(mark) {
    const { lines } = this.scene;
    const highlighted = lines.filter((line) => line === mark);
    this.fillLayer("highlighted", lines.length > 1 && !mark?.isFlat ? highlighted : []);
    const outlines = (lines.length > MOST_BANDS ? highlighted : lines)
      .filter(({ band }) => band?.flat().every(Number.isFinite))
      .map(({ x, band: [low, high], colour }) => ({
        x: [...x, ...x.toReversed()],
        y: [...low, ...high.toReversed()],
        colour,
      }));
    this.fillLayer("bands", outlines);
  }

  /** Gives an axis its title and its ticks: numbers, or else `names`, a Map by place. */
  labelAxis(axis, grid, title, names) {
    let format;
    if (names) {
      format = (tick) => names.get(tick) ?? "";
      grid.ticker = new Bokeh.FixedTicker({ ticks: [...names.keys()].sort((a, b) => a - b) });
    } else {
      format = (tick) => formatNumber(Number(tick.toFixed(12)), 6);
      grid.ticker = new Bokeh.BasicTicker({ desired_num_ticks: this.scene.yTicks ? 3 : 4 });
    }
    axis.setv({
      ticker: grid.ticker,
      formatter: new Bokeh.CustomJSTickFormatter({ args: { format }, code: "return format(tick)" }),
      major_label_policy: names ? new Bokeh.AllLabels() : new Bokeh.NoOverlap({ min_distance: 3 }),
      // A string with $$ would be taken for LaTeX.
      axis_label: title ? new Bokeh.PlainText({ text: shortened(title) }) : null,
    });
  }

  /** Spreads each line's signs over the part of it that lies between `start` and `end`. */
  placeSigns([start, end]) {
    const { lines } = this.scene;
    const perLine = lines.length > MANY_LINES ? 1 : 4;
    const signs = [];
    lines.forEach((line, index) => {
      const from = Math.max(start, line.x[0]);
      const to = Math.min(end, line.x.at(-1));
      // Each line has another offset, so that their signs do not cover each other.
      const offset = 0.1 + 0.8 * ((0.5 + index * GOLDEN_RATIO) % 1);
      for (let i = 0; i < perLine; i++) {
        const wanted = from + ((to - from) * (i + offset)) / perLine;
        const x = line.x.length > 2 * perLine ? line.x[closestIndex(line.x, wanted)] : wanted;
        signs.push({ ...line, x, y: from < to ? valueAt(line.x, line.y, x) : NaN });
      }
    });
    this.fillLayer("signs", signs);
  }

  setSpans([left, right], [bottom, top]) {
    this.figure.x_range.setv({ start: left, end: right });
    this.figure.y_range.setv({ start: bottom, end: top });
  }

  /** Returns the `mark` nearest to a pixel of the chart, with an `x` on it and its `distance`. */
  nearest(left, top) {
    const { x_scale: xScale, y_scale: yScale, bbox } = this.view.frame;
    const { lines, points } = this.scene;
    const hitAt = (mark, x, y) => {
      const distance = Math.hypot(xScale.compute(x) - left, yScale.compute(y) - top);
      return { mark, x, distance };
    };
    const closestOf = (hits) => hits.sort((a, b) => a.distance - b.distance)[0];

    const onPoints = points.map((point) => hitAt(point.line ?? point, point.x, point.y));
    // A diverged run's cross wins if the pointer is on it, or a line would nearly always be closer.
    const isOnCross = ({ mark, distance }) => mark.diverged && distance < 0.8 * CROSS.size;
    const cross = closestOf(onPoints.filter(isOnCross));
    if (cross || !bbox.contains(left, top)) return cross;
    if (!lines.length) return closestOf(onPoints);

    const pointerX = xScale.invert(left);
    const onLines = lines.map((line) => {
      const x = clamp(pointerX, line.x[0], line.x.at(-1));
      return hitAt(line, x, valueAt(line.x, line.y, x));
    });
    const hit = closestOf(onLines);
    // Snap to a spike within four pixels, or else to the closest point. A flat line has none.
    const { x: xs, kinds } = hit.mark.isFlat ? lines[0] : hit.mark;
    const spike = xs.find(
      (x, i) => kinds?.[i] === "spike" && Math.abs(xScale.compute(x) - left) < 4,
    );
    return { ...hit, x: spike ?? xs[closestIndex(xs, pointerX)] };
  }
}

/** Cuts a long title in the middle. */
function shortened(title) {
  return title.replace(/^(.{4}).{2,}(.{25})$/, "$1…$2");
}

/** Returns whether the names along an x axis must be slanted, going by nine pixels for a letter. */
function areCrowded(ticks, chartWidth) {
  if (!ticks?.size) return false;
  const longest = Math.max(...[...ticks.values()].map((name) => name.length));
  return 9 * longest * ticks.size > chartWidth - 60;
}
