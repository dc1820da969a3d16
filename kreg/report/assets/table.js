// A table that sorts and filters any number of rows, and draws one page of them.

const PAGE_ROWS = 250;
const collator = new Intl.Collator("en", { numeric: true });

/** Sorts by ranks of the distinct values, since collating every pair of 100,000 rows takes seconds. */
function sortedBy(rows, value, direction) {
  const values = rows.map((row) => value(row));
  const distinct = [...new Set(values)].filter((item) => item != null && item !== "");
  distinct.sort(typeof distinct[0] === "number" ? (a, b) => a - b : collator.compare);
  const ranks = new Map(distinct.map((item, rank) => [item, rank * direction]));
  const keys = values.map((item) => ranks.get(item) ?? distinct.length);
  return [...rows.keys()].sort((a, b) => keys[a] - keys[b]).map((index) => rows[index]);
}

/**
 * A column is {title, value, show?, class?}: `value` sorts, and `show` makes the cell.
 * The filter keeps rows whose `text` has every word; the word name=value must match whole.
 * `keywords` maps words to tests of a row, which take the place of searching its text.
 */
class Table {
  constructor(columns, rows, { text, onPick, keywords = new Map(), hint = "Filter" }) {
    Object.assign(this, { columns, rows, text, onPick, keywords, scope: rows, order: null, texts: new Map() });
    this.input = html("input", { type: "search", placeholder: hint, "aria-label": hint, oninput: () => this.update() });
    this.headers = columns.map((column) =>
      html("th", { class: column.class }, html("button", { onclick: () => this.sort(column) }, column.title)),
    );
    this.position = html("span", { class: "note" });
    this.back = html("button", { "aria-label": "Previous page", onclick: () => this.turn(-1) }, "‹");
    this.forward = html("button", { "aria-label": "Next page", onclick: () => this.turn(1) }, "›");
    this.chip = html("button", { hidden: "", title: "Show all rows", onclick: () => this.narrow() });
    this.body = html("tbody");
    this.frame = html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, this.headers)), this.body));
    const controls = html("div", { class: "controls" }, this.input, this.chip, this.position, this.back, this.forward);
    this.element = html("div", {}, controls, this.frame);
    this.update();
  }

  /** Shows only `rows`, until the chip that carries `label` is clicked. */
  narrow(rows = this.rows, label = "") {
    Object.assign(this.chip, { hidden: !label, textContent: `${label} ×` });
    this.input.value = "";
    this.scope = rows;
    this.arrange();
  }

  sort(column, direction = this.order?.column === column ? -this.order.direction : 1) {
    this.order = { column, direction };
    this.headers.forEach((header) => header.removeAttribute("aria-sort"));
    const word = this.order.direction > 0 ? "ascending" : "descending";
    this.headers[this.columns.indexOf(column)].setAttribute("aria-sort", word);
    this.arrange();
  }

  arrange() {
    if (this.order) this.scope = sortedBy(this.scope, this.order.column.value, this.order.direction);
    this.update();
  }

  textOf(row) {
    if (!this.texts.has(row)) this.texts.set(row, ` ${this.text(row).toLowerCase()} `);
    return this.texts.get(row);
  }

  update() {
    const typed = this.input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const words = typed.map((word) => (/^\w+=\d+$/.test(word) ? ` ${word} ` : word));
    const tests = words.map((word) => this.keywords.get(word) ?? ((row) => this.textOf(row).includes(word)));
    this.shown = this.scope.filter((row) => tests.every((test) => test(row)));
    this.start = 0;
    this.turn(0);
  }

  turn(pages) {
    this.start += pages * PAGE_ROWS;
    const page = this.shown.slice(this.start, this.start + PAGE_ROWS);
    const [end, size] = [this.start + page.length, this.shown.length];
    const lines = page.map((row) => this.line(row));
    this.body.replaceChildren(...(this.onPick ? pickable(lines, (index) => this.onPick(page[index])) : lines));
    this.position.textContent = size > PAGE_ROWS ? `${counted(this.start + 1)}–${counted(end)} of ${counted(size)}` : plural(size, "row");
    Object.assign(this.back, { hidden: size <= PAGE_ROWS, disabled: this.start === 0 });
    Object.assign(this.forward, { hidden: size <= PAGE_ROWS, disabled: end === size });
    this.frame.scrollTop = 0;
  }

  line(row) {
    const cells = this.columns.map((column) => html("td", { class: column.class }, (column.show ?? column.value)(row)));
    return html("tr", { class: this.onPick && "pick" }, cells);
  }
}
