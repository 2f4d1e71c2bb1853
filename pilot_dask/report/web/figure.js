// A figure with its menu, its buttons and its caption.

const PLOTLY_CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, showAxisDragHandles: false };
const KEY_STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 20, PageUp: -20 };
const ZOOM_STEP = 3;
// A name that so many points share, as the cells of a state do, is not ringed.
const MAX_RINGS = 12;
const figureViews = new Set();

class FigureView {
  /** `holder` is a <figure> with a heading, and `name` that of a saved file. */
  constructor(holder, name, ...menus) {
    this.holder = holder;
    this.plot = element("div", { className: "plot", tabIndex: 0, role: "group" });
    this.plot.ariaLabel = `${holder.firstElementChild.textContent}. Arrow keys go from point to point, and Enter looks one up.`;
    this.plot.onkeydown = (event) => this.onKey(event);
    this.plot.onblur = () => this.cursor && this.pointAt(null);
    this.zoomTools = element(
      "span",
      {},
      button("Zoom in", () => this.zoomIn()),
      " ",
      button("Reset", () => this.draw()),
    );
    const savers = ["svg", "png"].map((format) =>
      button(`Save ${format.toUpperCase()}`, () => saveFigure(this.chart, name, format)),
    );
    this.pointed = element("p", { className: "pointed", role: "status" });
    this.caption = element("figcaption");
    const tools = element("div", { className: "tools" }, ...menus, this.zoomTools, ...savers);
    holder.append(tools, this.plot, this.pointed, this.caption);
    figureViews.add(this);
  }

  async show(chart) {
    this.chart = chart;
    this.caption.textContent = chart.caption;
    this.zoomTools.hidden = !isZoomable(chart);
    await this.draw();
  }

  async draw() {
    // A newer look-up may have replaced the one that this belongs to.
    if (!this.holder.isConnected) return this.dispose();
    this.width = this.holder.clientWidth;
    const { data, layout } = plotlyFigure(this.chart, this.width);
    Object.assign(this, { traces: data, rules: layout.shapes, stops: null, cursor: null });
    await Plotly.newPlot(this.plot, data, { ...layout, shapes: this.shapes() }, PLOTLY_CONFIG);
    listenToMouse(this.plot);
    this.holder.classList.add("drawn");
  }

  /** The points that are looked up, and the one that the keyboard is on. */
  ringed() {
    const found = selection ? placesOf(this.traces, selection) : [];
    return [...(this.cursor ? [this.cursor] : []), ...(found.length > MAX_RINGS ? [] : found)];
  }

  shapes() {
    const rings = this.ringed().map(ringAround);
    this.nRings = rings.length;
    return [...this.rules, ...rings];
  }

  updateRings() {
    if (this.traces && (this.nRings || this.ringed().length)) Plotly.relayout(this.plot, { shapes: this.shapes() });
  }

  /** Towards the ringed point, if there is one. */
  zoomIn() {
    const [place] = this.ringed();
    const narrowed = ([from, to], centre = (from + to) / 2) =>
      [-1, 1].map((side) => centre + (side * (to - from)) / (2 * ZOOM_STEP));
    const { xaxis, yaxis } = this.plot.layout;
    Plotly.relayout(this.plot, {
      "xaxis.range": narrowed(xaxis.range, place?.x),
      "yaxis.range": narrowed(yaxis.range, place?.y),
    });
  }

  onKey(event) {
    if (event.key === "Enter" && this.cursor) return lookUp(this.cursor.describe());
    if (event.key === "+" && isZoomable(this.chart)) return this.zoomIn();
    if (!(event.key in KEY_STEPS)) return;
    this.stops ??= stopsOf(this.traces, Boolean(this.chart.row_height));
    if (!this.stops.length) return;
    event.preventDefault();
    const next = this.cursor ? this.stops.indexOf(this.cursor) + KEY_STEPS[event.key] : 0;
    this.pointAt(this.stops[Math.min(Math.max(next, 0), this.stops.length - 1)]);
  }

  pointAt(stop) {
    this.cursor = stop;
    this.pointed.textContent = stop ? stop.describe().lines.join("; ") : "";
    this.updateRings();
  }

  dispose() {
    Plotly.purge(this.plot);
    figureViews.delete(this);
  }
}

/** `chartOf` gives the chart for each of the menu's choices. */
function showFigure(holder, name, label, choices, chartOf, first = choices[0]) {
  const view = new FigureView(
    holder,
    name,
    menu(label, choices, (choice) => view.show(chartOf(choice)), first),
  );
  return view.show(chartOf(first));
}

/** One of the figures that Python prepared. */
async function showPrepared(holder, name, label) {
  const variants = await unpack(`figure-${name}`);
  await showFigure(holder, name, label, [...variants.keys()], (choice) => variants.get(choice));
}

function addFigure(parent, title) {
  return parent.appendChild(element("figure", {}, element("h3", {}, title)));
}

function redrawResized() {
  for (const view of figureViews) {
    if (view.chart && view.holder.clientWidth !== view.width) view.draw();
  }
}
