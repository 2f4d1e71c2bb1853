"use strict";
// Users' text enters the page through textContent only.
const data = JSON.parse(document.getElementById("data").textContent);
const MAX_ROWS = 200;

function add(parent, tag, text) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  if (text !== undefined) child.textContent = text;
  return child;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function show(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value)) return String(value);
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

function fillTable(holder) {
  const { names, columns, total } = data.tables[holder.dataset.table];
  const rows = columns[0].map((_, at) => columns.map((column) => column[at]));
  const filter = holder.querySelector("input");
  const body = holder.querySelector("tbody");

  function draw() {
    const wanted = filter.value.toLowerCase();
    const found = rows.filter((row) => row.some((value) => show(value).toLowerCase().includes(wanted)));
    body.replaceChildren();
    for (const row of found.slice(0, MAX_ROWS)) {
      const line = add(body, "tr");
      for (const value of row) add(line, "td", show(value)).className = typeof value;
    }
    const rest = rows.length < total ? `; this page holds the first ${rows.length} of the file's ${total}` : "";
    holder.querySelector("span").textContent = `${Math.min(found.length, MAX_ROWS)} of ${found.length} rows${rest}`;
  }

  names.forEach((name, at) => {
    const head = add(holder.querySelector("thead tr"), "th", name);
    head.onclick = () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.parentNode.children) other.ariaSort = null;
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      rows.sort(({ [at]: a }, { [at]: b }) => {
        if (a === null || b === null) return (a === null) - (b === null);
        return sign * (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
      });
      draw();
    };
  });
  filter.oninput = draw;
  draw();
}

function drawMap(holder, { ids, points, edges, root, colorings, ramp }) {
  const [svg, choice, legend, tip] = ["svg", "select", ".legend", ".tip"].map((name) => holder.querySelector(name));
  const range = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
  const scale = (values, from, to) => {
    const [low, high] = range(values);
    return (value) => from + ((to - from) * (value - low)) / (high - low || 1);
  };
  const all = points.concat(edges.flat());
  const x = scale(all.map((point) => point[0]), 34, 490);
  const y = scale(all.map((point) => point[1]), 366, 28);
  const radius = Math.max(2, Math.min(7, 70 / Math.sqrt(points.length)));
  const dots = points.map(([a, b]) => set(add(svg, "circle"), { cx: x(a), cy: y(b), r: radius, opacity: 0.85 }));
  const ink = set(add(svg, "g"), { "pointer-events": "none", "font-size": 12, fill: "#222" });
  for (const [a, b] of edges) {
    set(add(ink, "line"), { x1: x(a[0]), y1: y(a[1]), x2: x(b[0]), y2: y(b[1]), stroke: "#222", "stroke-width": 1.4 });
  }
  const atRoot = { x: x(root[0]), y: y(root[1]) + 4, "text-anchor": "middle", "font-weight": "bold" };
  set(add(ink, "text", "\u2605"), atRoot);
  set(add(ink, "text", "start"), { ...atRoot, y: atRoot.y - 14 });
  set(add(ink, "text", "diffusion coordinate 1"), { x: 200, y: 393 });
  set(add(ink, "text", "diffusion coordinate 2"), { transform: "translate(15 260) rotate(-90)" });

  const valueOf = ({ levels, values }, at) => show(levels ? levels[values[at]] : values[at]) || "missing";
  function paint() {
    const { levels, colors, values } = colorings[choice.selectedIndex];
    const known = values.filter((value) => value !== null);
    const step = scale(known, 0, ramp.length - 1);
    const colorOf = (value) => (value === null ? null : levels ? colors[value] : ramp[Math.round(step(value))]);
    dots.forEach((dot, at) => dot.setAttribute("fill", colorOf(values[at]) ?? "#bbb"));
    const [low, high] = range(known);
    const keys = levels ? levels.slice(0, 24).map((level, at) => [level, at]) : [low, (low + high) / 2, high].map((v) => [show(v), v]);
    legend.replaceChildren();
    for (const [label, value] of keys) {
      const key = add(legend, "span");
      add(key, "i").style.background = colorOf(value);
      key.append(label);
    }
  }

  dots.forEach((dot, at) => {
    dot.onmouseenter = (event) => {
      const shown = new Set([colorings[choice.selectedIndex], ...colorings.slice(0, 3)]);
      tip.textContent = [ids[at], ...[...shown].map((each) => `${each.name}: ${valueOf(each, at)}`)].join("\n");
      const frame = holder.getBoundingClientRect();
      tip.style.left = `${event.clientX - frame.left + 12}px`;
      tip.style.top = `${event.clientY - frame.top + 12}px`;
      tip.hidden = false;
    };
    dot.onmouseleave = () => (tip.hidden = true);
  });
  for (const { name } of colorings) add(choice, "option", name);
  choice.onchange = paint;
  paint();
}

document.querySelectorAll("details.table").forEach(fillTable);
if (data.map) drawMap(document.getElementById("map"), data.map);
