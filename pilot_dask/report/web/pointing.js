// Pointing at a figure's points, with the mouse or the keyboard.

const TIP_GAP = 12;
const SCREEN_EDGE = 8;

/** What a point says of itself, and what it looks up. */
function describePoint(mark, at) {
  const details = [...(mark.details ?? [])].filter(([, column]) => !isMissing(column[at]));
  const lines = [mark.names[at], ...details.map(([label, column]) => `${label}: ${shown(column[at])}`)];
  return { lines, kind: mark.lookup, name: mark.names[at] };
}

function describeCell(mark, [row, column]) {
  const names = [mark.row_names[row], mark.column_names?.[column]].filter(Boolean);
  const lines = [names.join(" \u00d7 "), `${mark.scale.label}: ${shown(mark.values[row][column])}`];
  return { lines, kind: mark.lookup, name: mark.row_names[row] };
}

function describeEvent({ points: [point] }) {
  const mark = point.data.mark();
  return mark.kind === "Grid" ? describeCell(mark, point.pointNumber) : describePoint(mark, point.pointNumber);
}

function lookUp({ kind, name }) {
  if (kind && resolve(kind, name)) location.hash = lookupAddress(kind, name);
}

/** Beside the pointer, and always wholly on the screen. */
function showTip(lines, { clientX, clientY }) {
  const tip = document.getElementById("tip");
  Object.assign(tip, { textContent: lines.join("\n"), hidden: false });
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  const within = (start, size, room) => Math.max(Math.min(start, room - size - SCREEN_EDGE), SCREEN_EDGE);
  tip.style.left = `${within(clientX + TIP_GAP, width, document.documentElement.clientWidth)}px`;
  tip.style.top = `${within(clientY + TIP_GAP, height, innerHeight)}px`;
}

function hideTip() {
  document.getElementById("tip").hidden = true;
}

function listenToMouse(plot) {
  plot.on("plotly_hover", (event) => showTip(describeEvent(event).lines, event.event));
  plot.on("plotly_unhover", hideTip);
  plot.on("plotly_click", (event) => {
    hideTip();
    lookUp(describeEvent(event));
  });
}

/** Every named point of the traces, in reading order. A heatmap gives its cells, row by row. */
function stopsOf(traces, isByRows) {
  const stops = traces.flatMap((trace) => {
    const mark = trace.mark?.();
    if (mark?.row_names) return cellStops(trace, mark);
    if (!mark?.names) return [];
    const known = sequence(mark.x.length).filter((at) => !isMissing(mark.x[at]) && !isMissing(mark.y[at]));
    return known.map((at) => ({ trace, x: mark.x[at], y: mark.y[at], describe: () => describePoint(mark, at) }));
  });
  const along = isByRows || traces.some((trace) => trace.type === "heatmap") ? "y" : "x";
  return stops.sort((a, b) => a.trace.xaxis.localeCompare(b.trace.xaxis) || a[along] - b[along]);
}

function cellStops(trace, mark) {
  const middle = (edges, at) => (edges[at] + edges[at + 1]) / 2;
  return mark.values.flatMap((values, row) =>
    sequence(values.length)
      .filter((column) => !isMissing(values[column]))
      .map((column) => ({
        trace,
        x: middle(trace.x, column),
        y: middle(trace.y, row),
        describe: () => describeCell(mark, [row, column]),
      })),
  );
}

/** The points of the traces that have this name. */
function placesOf(traces, { kind, names }) {
  return traces.flatMap((trace) => {
    const mark = trace.mark?.();
    if (mark?.kind !== "Points" || mark.lookup !== kind) return [];
    const found = sequence(mark.names.length).filter(
      (at) => names.includes(mark.names[at]) && !isMissing(mark.y[at] + mark.x[at]),
    );
    return found.map((at) => ({ trace, x: mark.x[at], y: mark.y[at] }));
  });
}

function ringAround({ trace, x, y }) {
  const radius = 9;
  const size = { xsizemode: "pixel", ysizemode: "pixel", x0: -radius, x1: radius, y0: -radius, y1: radius };
  return {
    type: "circle",
    xref: trace.xaxis,
    yref: trace.yaxis,
    xanchor: x,
    yanchor: y,
    ...size,
    line: { color: "#E4002B", width: 2.5 },
  };
}
