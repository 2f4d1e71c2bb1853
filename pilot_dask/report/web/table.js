// A table that can be filtered, sorted and read to its end.

const ROWS_AT_ONCE = 100;
const LONG_TEXT = 60;
const LINKED_COLUMNS = new Map([
  ...["sample", "nearest_sample", "neighbour"].map((name) => [name, ["sample", "state"]]),
  ...["state", "source", "target"].map((name) => [name, ["state"]]),
  ...["feature", "symbol"].map((name) => [name, ["gene"]]),
]);
const collator = new Intl.Collator("en", { numeric: true });

/** `columns` maps each name to its values, and `rows` numbers the rows in use. */
async function loadTable(name) {
  if (!hasPack(`table-${name}`)) return { name, columns: new Map(), rows: [], leftOut: "" };
  const [columns, leftOut] = await unpack(`table-${name}`);
  return { name, columns: new Map(columns), rows: sequence(columns[0]?.[1].length ?? 0), leftOut };
}

function rowsWhere(table, column, value) {
  const values = table.columns.get(column) ?? [];
  return { ...table, rows: table.rows.filter((row) => values[row] === value) };
}

function recordsOf({ columns, rows }) {
  return rows.map((row) => Object.fromEntries([...columns].map(([name, values]) => [name, values[row]])));
}

/** The rows that hold every word somewhere. Only a word that starts as a number is looked for among numbers. */
function matchingRows({ columns, rows }, query) {
  let found = rows;
  for (const word of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    const searched = [...columns.values()].filter((values) => Array.isArray(values) || /^-?\.?\d/.test(word));
    found = found.filter((row) => searched.some((values) => shown(values[row]).toLowerCase().includes(word)));
  }
  return found;
}

/** Missing values come last in both directions. */
function sortedRows(rows, values, direction) {
  const compare = Array.isArray(values) ? collator.compare : (a, b) => (a > b) - (a < b);
  const known = rows.filter((row) => !isMissing(values[row]));
  return [
    ...known.sort((a, b) => direction * compare(values[a], values[b])),
    ...rows.filter((row) => isMissing(values[row])),
  ];
}

function tableCell(column, value) {
  const kind = LINKED_COLUMNS.get(column)?.find((each) => resolve(each, value));
  const text = shown(value);
  const className = typeof value === "number" ? "number" : text.length > LONG_TEXT ? "long" : "";
  return element("td", { className }, kind ? lookupLink(kind, value) : text);
}

class TableView {
  constructor(holder, table, hidden = []) {
    this.table = table;
    this.names = [...table.columns.keys()].filter((name) => !hidden.includes(name));
    this.filter = element("input", {
      type: "search",
      placeholder: "Filter rows",
      ariaLabel: `Filter the rows of ${table.name}`,
    });
    Object.assign(this.filter, {
      autocomplete: "off",
      hidden: hidden.length > 0 && table.rows.length < 10,
      oninput: () => this.refill(),
    });
    this.count = element("span", { className: "quiet count", role: "status" });
    this.more = button("Show more", () => this.addRows());
    this.heads = this.names.map((name) =>
      element(
        "th",
        { scope: "col" },
        button(name, () => this.sortBy(name)),
      ),
    );
    this.body = element("tbody");
    const grid = element("table", {}, element("thead", {}, element("tr", {}, ...this.heads)), this.body);
    const tools = element("div", { className: "tools" }, this.filter, this.count, this.more);
    holder.append(tools, element("div", { className: "scroll" }, grid));
    this.refill();
  }

  sortBy(name) {
    const head = this.heads[this.names.indexOf(name)];
    const isAscending = head.ariaSort !== "ascending";
    for (const each of this.heads) each.ariaSort = null;
    head.ariaSort = isAscending ? "ascending" : "descending";
    this.table = {
      ...this.table,
      rows: sortedRows(this.table.rows, this.table.columns.get(name), isAscending ? 1 : -1),
    };
    this.refill();
  }

  refill() {
    this.found = matchingRows(this.table, this.filter.value);
    this.body.replaceChildren();
    this.addRows();
  }

  /** Each time as many again, so that a long table takes few presses. */
  addRows() {
    const { columns, leftOut } = this.table;
    const start = this.body.rows.length;
    for (const row of this.found.slice(start, Math.max(2 * start, ROWS_AT_ONCE))) {
      this.body.append(element("tr", {}, ...this.names.map((name) => tableCell(name, columns.get(name)[row]))));
    }
    this.more.hidden = this.body.rows.length === this.found.length;
    this.count.textContent = `${counted(this.body.rows.length)} of ${counted(this.found.length)} rows. ${leftOut}`;
  }
}

/** In a look-up: the rows of a table that are about one thing, if it has any. */
async function addRowsAbout(parent, title, name, column, value, isOpen = false) {
  const table = rowsWhere(await loadTable(name), column, value);
  if (!table.rows.length) return;
  const holder = parent.appendChild(element("details", { open: isOpen }, element("summary", {}, title)));
  holder.dataset.rows = name;
  const [features, symbols] = ["feature", "symbol"].map((each) => table.columns.get(each));
  const isSymbolNeeded = column !== "feature" && symbols && table.rows.some((row) => symbols[row] !== features[row]);
  new TableView(holder, table, isSymbolNeeded ? [column] : [column, "symbol"]);
}
