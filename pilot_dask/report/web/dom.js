// Making elements, and writing values. Users' text enters the page only as text nodes.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

function button(label, onclick, className = "") {
  return element("button", { type: "button", onclick, className }, label);
}

function quiet(...children) {
  return element("p", { className: "quiet" }, ...children);
}

/** A labelled menu. A browser that restored an old choice after Back would not tell us, so it may not. */
function menu(label, choices, onChoice, first = choices[0]) {
  const select = element("select", {}, ...choices.map((choice) => element("option", { value: choice }, choice)));
  select.setAttribute("autocomplete", "off");
  select.value = first;
  select.onchange = () => onChoice(select.value);
  return element("label", { hidden: choices.length < 2 }, `${label} `, select);
}

function lookupAddress(kind, name) {
  return `#${kind}=${encodeURIComponent(name)}`;
}

function lookupLink(kind, name, label = name) {
  return element("a", { href: lookupAddress(kind, name) }, label);
}

function isMissing(value) {
  return value === null || value === undefined || Number.isNaN(value);
}

/** Three significant digits, but every digit before the point. */
function shown(value) {
  if (isMissing(value)) return "";
  if (typeof value !== "number") return value;
  const size = Math.abs(value);
  if (size === Infinity) return value > 0 ? "inf" : "-inf";
  if (size >= 100 || size === 0) return String(Math.round(value));
  return size < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(3)));
}

function counted(n) {
  return n.toLocaleString("en");
}

function sequence(n) {
  return Array.from({ length: n }, (_, at) => at);
}
