// What every page has: helpers, and the saving of its files. Users' text only ever becomes a text
// node or a plain tick label, never markup.
//
// The scripts are joined into one module, in the order that page.html lists, and share their names.

const byId = (id) => document.getElementById(id);

/** What explorer.py computed, or null while no run has a score. */
const data = JSON.parse(byId("explorer-data")?.textContent ?? "null");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Formats a number with so many significant digits, and 50000 as 50k. */
function formatNumber(value, digits = 4) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  const rounded = (x) => Number(x.toPrecision(digits));
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return rounded(value).toExponential();
  if (size >= 1e9) return `${rounded(value / 1e9)}B`;
  if (size >= 1e6) return `${rounded(value / 1e6)}M`;
  if (size >= 1e4) return `${rounded(value / 1e3)}k`;
  return String(rounded(value));
}

/** Counts equal words, as in "2 failed, 1 pending". Empty ones are left out. */
function tally(words) {
  const counts = new Map();
  for (const word of words.filter(Boolean)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].map(([word, count]) => `${count} ${word}`).join(", ");
}

function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

/** Undoes `deflated` of attachments.py on a script element's text, and returns a Response. */
function inflated(script) {
  const compressed = new Blob([bytesOf(script.textContent)]).stream();
  return new Response(compressed.pipeThrough(new DecompressionStream("deflate")));
}

/** Downloads the file that a button names: an attachment, or else the picture of its figure. */
async function saveFile(button) {
  const path = button.dataset.file;
  const attachment = document.querySelector(`[data-holds="${CSS.escape(path)}"]`);
  const href = attachment
    ? URL.createObjectURL(await inflated(attachment).blob())
    : button.closest("figure").querySelector("img").src;
  const fileName = path.replace(/^figures\//, "").replaceAll("/", "-");
  element("a", { href, download: fileName }).click();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.file) saveFile(target);
});
