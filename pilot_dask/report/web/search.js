// The names that can be looked up, and the box that finds them.

const MAX_MATCHES = 12;
// The `Index` of lookups.py
let index;
// For each kind, the id behind each of its names
const ids = new Map();

async function loadIndex() {
  index = await unpack("index");
  const themselves = (names) => Array.from(names, (name) => [name, name]);
  // Later entries win, so the first gene of a symbol comes last, and ids after all symbols.
  const symbols = Array.from(index.symbols, (symbol, at) => [symbol, index.genes[at]]).reverse();
  ids.set("sample", new Map(themselves(index.samples)));
  ids.set("state", new Map(themselves(index.states)));
  ids.set("gene", new Map([...symbols, ...themselves(index.genes)]));
}

function resolve(kind, name) {
  return ids.get(kind)?.get(name);
}

/** Names that hold every word: first the one that is the query, then those that start with it, short ones first. */
function matchesOf(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const whole = words.join(" ");
  const found = [];
  for (const [kind, names] of ids) {
    for (const name of names.keys()) {
      const lower = name.toLowerCase();
      const isMatch = words.every((word) => lower.includes(word) || (word === kind && words.length > 1));
      const isSame = lower === whole || `${kind} ${lower}` === whole;
      if (isMatch) found.push({ kind, name, rank: isSame ? 0 : lower.startsWith(whole) ? 1 : 2 });
    }
  }
  return words.length ? found.sort((a, b) => a.rank - b.rank || a.name.length - b.name.length) : [];
}

function startSearch() {
  const form = document.getElementById("search");
  const [input, list] = form.children;
  let matches = [];
  let active = 0;

  function listMatches() {
    const items = matches.slice(0, MAX_MATCHES).map((match, at) => {
      const properties = {
        id: `match-${at}`,
        role: "option",
        ariaSelected: at === active,
        onmousedown: () => choose(match),
      };
      return element("li", properties, `${match.name} `, element("span", { className: "quiet" }, match.kind));
    });
    if (!matches.length)
      items.push(element("li", { className: "quiet" }, "No sample, state or tested gene has this name."));
    if (matches.length > MAX_MATCHES)
      items.push(element("li", { className: "quiet" }, `and ${counted(matches.length - MAX_MATCHES)} more`));
    list.replaceChildren(...items);
    input.setAttribute("aria-activedescendant", `match-${active}`);
    setOpen(input.value.trim() !== "");
  }

  function setOpen(isOpen) {
    list.hidden = !isOpen;
    input.ariaExpanded = isOpen;
  }

  function choose(match) {
    setOpen(false);
    lookUp(match);
  }

  input.oninput = input.onfocus = () => {
    matches = matchesOf(input.value);
    active = 0;
    listMatches();
  };
  input.onblur = () => setOpen(false);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    active = Math.max(Math.min(active + step, matches.length - 1, MAX_MATCHES - 1), 0);
    listMatches();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (matches[active]) choose(matches[active]);
  };
  form.hidden = [...ids.values()].every((names) => !names.size);
}
