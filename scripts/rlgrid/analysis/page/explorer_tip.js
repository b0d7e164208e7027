// The tooltip, which shows the values at a line or point.
const TIP_ROWS = 12, tip = byId("tip");
const signOf = ({ sign, colour }) => element("i", { className: "sign", ariaHidden: true, style: `color: ${colour}` }, sign);
const closest = (xs, x) => xs.reduce((best, other, i) => (Math.abs(other - x) < Math.abs(xs[best] - x) ? i : best), 0);

/** Returns a mark's values at `x`. A line gives its nearest point, and never a value between two. */
function reading(mark, x) {
  if (mark.values) return { mark, values: mark.values, notes: [mark.note] };
  const i = closest(mark.x, x), at = number(mark.x[i]), isHere = at === number(x);
  const values = isHere || (mark.x[0] < x && x < mark.x.at(-1)) ? [mark.y, ...(mark.band ?? [])].map((y) => y[i]) : [];
  return { mark, values, notes: [mark.note, mark.kinds[i], !isHere && `at ${at}`] };
}

/** Fills the tooltip. A finger cannot hover, so it gets a button for what a click would do. */
function fillTip({ lines, xTitle }, { mark, x }, byFinger) {
  const listed = lines.length && !mark.act && lines.length <= TIP_ROWS ? lines : [mark];
  const rows = listed.map((one) => reading(one, x)).filter(({ values: [y] }) => Number.isFinite(y));
  rows.sort((a, b) => b.values[0] - a.values[0]);
  tip.replaceChildren(
    lines.length && !lines[0].flat ? element("small", {}, `${xTitle}: ${number(x)}`) : "",
    element("table", {}, ...rows.map(({ mark: one, values: [y, low, high], notes }) => element(
      "tr", { className: one === mark ? "best" : "" },
      element("td", {}, signOf(one), one.label, " ", element("small", {}, notes.filter(Boolean).join(", "))),
      element("td", { className: "n" }, number(y), " ",
        element("small", {}, Number.isFinite(low) ? `[${number(low)}, ${number(high)}]` : "")),
    ))),
    byFinger && mark.act ? element("button", { onclick: mark.act }, mark.action) : "",
  );
}

/** Puts the tooltip by a point of the chart's `box`. One of several rows goes outside a small chart, to leave its lines visible. */
function placeTip(box, left, top) {
  const { offsetWidth: width, offsetHeight: height } = tip, { clientWidth, clientHeight } = document.documentElement;
  const isList = tip.querySelectorAll("tr").length > 1, right = clientWidth - 8 - width, foot = clientHeight - 8 - height;
  const sides = isList && box.width < 600 ? [box.right, box.left - width] : [box.left + left + 14, box.left + left - 14 - width];
  const beside = sides.find((x) => x >= 8 && x <= right);
  const y = beside ? box.top + top : box.bottom <= foot ? box.bottom : box.top - height;
  tip.style.left = `${scrollX + Math.max(8, beside ?? Math.min(box.left, right))}px`;
  tip.style.top = `${scrollY + Math.max(8, Math.min(y, foot))}px`;
}

tip.onmousedown = (event) => event.preventDefault(); // or the chart would lose the focus, and hide it
