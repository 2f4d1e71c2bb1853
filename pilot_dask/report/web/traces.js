// The marks of chart.py as Plotly's traces.

const PIXELS_PER_POINT = 1.5;
const PIXELS_PER_INCH = 100;
const LABEL_WIDTH = 150;
const INK = "#222222";
const NEUTRAL = "#A8A8A8";
const FAINT = "#DDDDDD";
const UP = "#D55E00";
const DOWN = "#0072B2";
const SYMBOLS = { dot: "circle", ring: "circle", tick: "line-ns", star: "star" };
const SIDES = { on: "middle center", above: "top center", right: "middle right" };

/** Plotly reads some HTML in its labels. */
function literal(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("\n", "<br>");
}

function colorScale({ colors }) {
  return colors.map((color, at) => [at / (colors.length - 1), color]);
}

function markerOf({ color, size = 6, symbol = "dot", opacity = 1 }) {
  const colors = typeof color === "string" ? color : Array.from(color.codes, (code) => color.palette[code]);
  const isSized = typeof size !== "number";
  const sizes = isSized ? Array.from(size, (each) => each * PIXELS_PER_POINT) : size * PIXELS_PER_POINT;
  const marker = { symbol: SYMBOLS[symbol], size: sizes, color: colors, opacity, line: { width: 0 } };
  if (symbol === "ring") return { ...marker, color: "white", line: { color: colors, width: 1.4 } };
  if (symbol === "tick") return { ...marker, line: { color: colors, width: 1.4 } };
  return isSized || symbol === "star" ? { ...marker, line: { color: "white", width: 0.6 } } : marker;
}

function gridTrace({ values, scale, extent }) {
  const [left, right, first, last] = extent ?? [-0.5, values[0].length - 0.5, -0.5, values.length - 0.5];
  const edges = (from, to, n) => sequence(n + 1).map((at) => from + ((to - from) * at) / n);
  return {
    type: "heatmap",
    x: edges(left, right, values[0].length),
    y: edges(first, last, values.length),
    z: values,
    zmin: scale.low,
    zmax: scale.high,
    colorscale: colorScale(scale),
    showscale: false,
    hoverongaps: false,
  };
}

const TRACES = {
  Points: (mark) => ({ mode: "markers", x: mark.x, y: mark.y, marker: markerOf(mark) }),
  Line: ({ x, y, color, width }) => ({ mode: "lines", x, y, line: { color, width: width * PIXELS_PER_POINT } }),
  Band: ({ x, low, high, color, opacity }) => ({
    mode: "none",
    x: [...x, ...[...x].reverse()],
    y: [...high, ...[...low].reverse()],
    fill: "toself",
    fillcolor: color,
    opacity,
  }),
  // The unseen markers keep the texts off their points.
  Labels: ({ x, y, texts, side, gap }) => ({
    mode: "markers+text",
    x,
    y,
    text: Array.from(texts, (text) => literal(wrapped(text, LABEL_WIDTH))),
    textposition: SIDES[side],
    marker: { size: 2 * gap, opacity: 0 },
    cliponaxis: false,
  }),
  Grid: gridTrace,
};

/** Each trace keeps its mark, for whoever points at it. */
function markTraces(panel, axes) {
  return panel.marks
    .filter((mark) => mark.kind in TRACES)
    .map((mark) => ({
      type: "scatter",
      ...TRACES[mark.kind](mark),
      xaxis: axes.x,
      yaxis: axes.y,
      showlegend: false,
      hoverinfo: mark.names || mark.row_names ? "none" : "skip",
      mark: () => mark,
    }));
}

function ruleShapes(panel, axes) {
  return panel.marks
    .filter((mark) => mark.kind === "Rule")
    .map(({ axis, at, color = INK }) => ({
      type: "line",
      layer: "below",
      line: { color, width: 0.8 },
      ...(axis === "x"
        ? { xref: axes.x, x0: at, x1: at, yref: `${axes.y} domain`, y0: 0, y1: 1 }
        : { yref: axes.y, y0: at, y1: at, xref: `${axes.x} domain`, x0: 0, x1: 1 }),
    }));
}

/** Traces without data, which only put something in the legend. */
function keyTrace({ label, color, symbol }) {
  return { mode: "markers", x: [null], y: [null], name: literal(label), marker: markerOf({ color, symbol }) };
}

function scaleTrace(scale, place) {
  const title = { text: literal(scale.label), side: "top", font: { size: FONT_SIZE } };
  const colorbar = {
    ...place,
    title,
    orientation: "h",
    thickness: 9,
    len: 190,
    lenmode: "pixels",
    outlinewidth: 0,
    nticks: 5,
  };
  const marker = {
    color: [scale.low],
    cmin: scale.low,
    cmax: scale.high,
    colorscale: colorScale(scale),
    showscale: true,
    colorbar,
  };
  return { mode: "markers", x: [null], y: [null], showlegend: false, marker };
}
