// What every page can do: show a run, and save a file. Users' text only ever becomes a text node
// or a plain tick label, never markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("explorer-data")?.textContent ?? "null");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function number(value, digits = 4) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value), rounded = (x) => Number(x.toPrecision(digits));
  if (size >= 1e12 || (size && size < 1e-3)) return rounded(value).toExponential();
  const [unit, name] = [[1e9, "B"], [1e6, "M"], [1e3, "k"]].find(([u]) => size >= u) ?? [];
  return size >= 1e4 ? rounded(value / unit) + name : String(rounded(value));
}

/** Counts equal words, as in "2 failed, 1 pending". */
function tally(words) {
  const counts = new Map();
  for (const word of words.filter(Boolean)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return [...counts].map(([word, count]) => `${count} ${word}`).join(", ");
}

/** Undoes `deflated` of attachments.py. */
function inflated(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (sign) => sign.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function save(button) {
  const { file } = button.dataset, held = document.querySelector(`[data-holds="${CSS.escape(file)}"]`);
  const href = held ? URL.createObjectURL(await inflated(held).blob()) : button.closest("figure").querySelector("img").src;
  element("a", { href, download: file.replace(/^figures\//, "").replaceAll("/", "-") }).click();
}

let details;

/** Opens a run's dialog. `id` is the index of its env × model among the groups, and `seed` its index there. */
async function openRun(id, seed) {
  const groups = await (details ??= inflated(byId("runs")).json()), group = groups[id];
  const { seed: name, unscored, log, ...own } = group.runs[seed];
  const offer = (select, items, present, labelOf, open) => {
    select.replaceChildren(...items.map((item) => new Option(labelOf(item).filter(Boolean).join(" · "))));
    select.selectedIndex = items.indexOf(present);
    select.onchange = () => open(items[select.selectedIndex]);
  };
  const go = (other) => openRun(groups.indexOf(other), Math.max(0, other.runs.findIndex((run) => run.seed === name)));
  const on = (env) => groups.filter((other) => other.env === env);
  offer(byId("run-env"), [...new Set(groups.map(({ env }) => env))], group.env, (env) => [env],
    (env) => go(on(env).find(({ model }) => model === group.model) ?? on(env)[0]));
  offer(byId("run-model"), on(group.env), group, ({ model, runs }) => [model, tally(runs.map((run) => run.unscored))], go);
  offer(byId("run-seed"), group.runs, group.runs[seed], (run) => [run.seed, run.unscored],
    (run) => openRun(id, group.runs.indexOf(run)));

  const scores = (data?.metrics ?? []).flatMap(({ label, cells: { [id]: cell } }) => {
    const score = cell?.diverged.includes(seed) ? `diverged, counted as ${number(cell.worst, 6)}` : cell?.scores[seed];
    return (score ?? null) === null ? [] : [element("span", {}, `${label} `, element("b", {}, score)), " "];
  });
  const facts = Object.entries({ ...group.shared, ...own }).map(([title, fact]) =>
    [title, ["Params", "Command", "Folder", "Error"].includes(title) ? element("code", {}, fact) : fact]);
  if (scores.length) facts.unshift(["Scores", ...scores]);
  byId("run-facts").replaceChildren(...facts.flatMap(([title, ...fact]) =>
    [element("dt", {}, title), element("dd", {}, ...fact)]));
  Object.assign(byId("run-log"), { textContent: log ?? "", hidden: !log });
  if (!byId("run").open) byId("run").showModal();
  byId("run-log").scrollTop = byId("run-log").scrollHeight;
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.file) save(target);
  if (target.dataset.run) openRun(...target.dataset.run.split(" ").map(Number));
});
