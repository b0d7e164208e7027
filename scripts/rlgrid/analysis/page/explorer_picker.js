// A pop-up list of envs or models, with a search.

class Picker {
  /** `id` names the list in explorer.html. `chosen` is the Set of the ticked indices. */
  constructor(id, items, chosen, onChange) {
    this.items = items;
    this.chosen = chosen;
    this.onChange = onChange;
    this.checkboxes = []; // an item may have two: one in the list, and one in the legend
    this.rows = items.map((item, index) => this.makeRow(index, item.label));
    this.opener = byId(`${id}-opener`);

    const list = byId(id);
    list.querySelector(".items").append(...this.rows);
    list.addEventListener("beforetoggle", () => this.placeBelowOpener(list));
    const actions = {
      all: () => this.setChosen(this.searchResults(), true),
      none: () => this.setChosen(this.searchResults(), false),
      best: () => this.chooseBest(),
    };
    for (const button of list.querySelectorAll("button")) button.onclick = actions[button.value];
    const searchBox = list.querySelector("[type=search]");
    searchBox.oninput = () => this.search(searchBox.value);
    searchBox.onkeydown = ({ key }) => {
      if (key === "Enter") this.chooseOnly(this.searchResults());
    };
  }

  /** Returns a labelled checkbox for an item. */
  makeRow(index, text) {
    const item = this.items[index];
    const checkbox = element("input", { type: "checkbox" });
    checkbox.onchange = () => this.setChosen([index], checkbox.checked);
    this.checkboxes.push({ index, checkbox });
    const name = element("span", {}, text);
    if (item.published) name.append(element("small", {}, " published"));
    return element("label", { title: item.label }, checkbox, item.sign ? signOf(item) : "", name);
  }

  /** Places the list by hand, since WebKit misplaces CSS anchors in a sticky bar. */
  placeBelowOpener(list) {
    const opener = this.opener.getBoundingClientRect();
    const top = `min(${opener.bottom + 4}px, 60vh - 5rem)`;
    const left = `clamp(0.5rem, ${opener.left}px, 100vw - 27.5rem)`;
    list.style.inset = `${top} auto auto ${left}`;
  }

  /** Hides the items that do not match. An item needs all words of one part between commas. */
  search(query) {
    const [first, ...others] = query.toLowerCase().split(",");
    const alternatives = [first, ...others.filter((text) => text.trim())];
    const wordLists = alternatives.map((text) => text.split(/\s+/));
    this.items.forEach((item, index) => {
      const text = `${item.label} ${item.words} ${item.published ? "published" : ""}`.toLowerCase();
      const matches = wordLists.some((words) => words.every((word) => text.includes(word)));
      this.rows[index].hidden = !matches;
    });
  }

  searchResults() {
    return [...this.items.keys()].filter((index) => !this.rows[index].hidden);
  }

  /** Chooses the models that the report's figures show. */
  chooseBest() {
    this.chooseOnly([...this.items.keys()].filter((index) => this.items[index].shown));
  }

  chooseOnly(indices) {
    this.chosen.clear();
    this.setChosen(indices, true);
  }

  setChosen(indices, isChosen) {
    for (const index of indices) {
      if (isChosen) this.chosen.add(index);
      else this.chosen.delete(index);
    }
    this.onChange();
  }

  /** Brings the checkboxes and the opener's count in line with what is chosen. */
  update() {
    for (const { index, checkbox } of this.checkboxes) checkbox.checked = this.chosen.has(index);
    this.opener.textContent = `${this.chosen.size} of ${this.items.length}`;
  }
}
