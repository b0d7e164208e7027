// The tooltip, which shows the values at a line or point.

const MOST_TIP_ROWS = 12;
const SCREEN_MARGIN = 8; // in pixels, like the next two
const POINTER_GAP = 14;
const NARROW_CHART = 600;

const tip = byId("tip");
// A click in it must not take the focus from the chart, which would then hide it.
tip.onmousedown = (event) => event.preventDefault();

/** Returns the coloured sign of a model or mark. */
function signOf({ sign, colour }) {
  return element("i", { className: "sign", ariaHidden: true, style: `color: ${colour}` }, sign);
}

/** Returns a mark's values at `x`. A line gives its nearest point, never a value between two. */
function readingAt(mark, x) {
  if (mark.values) return { mark, values: mark.values, notes: [mark.note] };
  const index = closestIndex(mark.x, x);
  const ownX = formatNumber(mark.x[index]);
  const isAtX = ownX === formatNumber(x);
  const reachesX = isAtX || (mark.x[0] < x && x < mark.x.at(-1));
  const columns = reachesX ? [mark.y, ...(mark.band ?? [])] : [];
  return {
    mark,
    values: columns.map((column) => column[index]),
    notes: [mark.note, mark.kinds[index], isAtX ? "" : `at ${ownX}`],
  };
}

/** Fills the tooltip. A finger cannot hover, so it gets a button for what a click would do. */
function fillTip({ lines, xTitle }, { mark, x }, byFinger) {
  const listsAllLines = lines.length > 0 && lines.length <= MOST_TIP_ROWS && !mark.action;
  const rows = (listsAllLines ? lines : [mark])
    .map((each) => readingAt(each, x))
    .filter(({ values }) => Number.isFinite(values[0]))
    .sort((a, b) => b.values[0] - a.values[0])
    .map((reading) => tipRow(reading, reading.mark === mark));
  tip.replaceChildren(element("table", {}, ...rows));
  if (lines.length && !lines[0].isFlat) {
    tip.prepend(element("small", {}, `${xTitle}: ${formatNumber(x)}`));
  }
  if (byFinger && mark.action) {
    tip.append(element("button", { onclick: mark.action.run }, mark.action.title));
  }
}

function tipRow({ mark, values: [value, low, high], notes }, isPointedAt) {
  const note = element("small", {}, notes.filter(Boolean).join(", "));
  const interval = Number.isFinite(low) ? `[${formatNumber(low)}, ${formatNumber(high)}]` : "";
  return element(
    "tr",
    { className: isPointedAt ? "best" : "" },
    element("td", {}, signOf(mark), mark.label, " ", note),
    element("td", { className: "n" }, formatNumber(value), " ", element("small", {}, interval)),
  );
}

/**
 * Puts the tooltip beside the pixel (`x`, `y`) of a chart's `box`, or without room there, below or
 * above the chart. One with several rows goes outside a narrow chart, to leave its lines visible.
 */
function placeTip(box, x, y) {
  const { offsetWidth: width, offsetHeight: height } = tip;
  const maxLeft = document.documentElement.clientWidth - SCREEN_MARGIN - width;
  const maxTop = document.documentElement.clientHeight - SCREEN_MARGIN - height;
  const goesOutside = tip.querySelectorAll("tr").length > 1 && box.width < NARROW_CHART;
  const sides = goesOutside
    ? [box.right, box.left - width]
    : [box.left + x + POINTER_GAP, box.left + x - POINTER_GAP - width];
  let left = sides.find((side) => SCREEN_MARGIN <= side && side <= maxLeft);
  let top = box.top + y;
  if (left === undefined) {
    left = Math.min(box.left, maxLeft);
    top = box.bottom <= maxTop ? box.bottom : box.top - height;
  }
  tip.style.left = `${scrollX + Math.max(SCREEN_MARGIN, left)}px`;
  tip.style.top = `${scrollY + Math.max(SCREEN_MARGIN, Math.min(top, maxTop))}px`;
}
