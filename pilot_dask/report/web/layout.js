// Laying a chart out for a width, in pixels. Labels wrap and panels stack, so that no text ever shrinks.

const FONT_FAMILY = "Arial, Helvetica, sans-serif";
const FONT_SIZE = 12;
const LINE_HEIGHT = 15.6;
const ROOM = { gap: 12, ticks: 9, numbers: 36, axisLabel: 20, scale: 58, key: 46, smallPanel: 300, column: 15 };
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT_SIZE}px ${FONT_FAMILY}`;

function textWidth(texts) {
  return Math.max(0, ...texts.flatMap((text) => text.split("\n")).map((line) => ruler.measureText(line).width));
}

function textHeight(texts) {
  return LINE_HEIGHT * Math.max(0, ...texts.map((text) => (text ? text.split("\n").length : 0)));
}

/** Breaks at spaces, and inside a word only if it is too wide by itself. */
function wrapped(text, width) {
  const fits = (line) => ruler.measureText(line).width <= width;
  const lines = [];
  for (const paragraph of text.split("\n")) {
    let line = "";
    for (const piece of paragraph.split(/(?<=[ _-])/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
      if (line && !fits((line + piece).trimEnd())) {
        lines.push(line.trimEnd());
        line = "";
      }
      line += piece;
    }
    lines.push(line);
  }
  return lines.join("\n");
}

/** Level if each name fits under its tick, else upright. */
function columnNames(names, panelWidth) {
  const room = panelWidth / names.length - 4;
  const level = names.map((name) => wrapped(name, room));
  const longestWord = textWidth(names.flatMap((name) => name.split(/(?<=[ _-])/)));
  if (longestWord <= room && textHeight(level) <= 3 * LINE_HEIGHT)
    return { texts: level, angle: 0, height: textHeight(level) };
  const short = names.map((name) => wrapped(name, 170));
  const texts = textHeight(short) <= room + 6 ? short : names;
  return { texts, angle: -90, height: textWidth(texts) };
}

function legendOf({ title, keys }, width) {
  const labels = keys.map((key) => wrapped(key.label, width - ROOM.key - ROOM.gap));
  const widths = labels.map((label) => textWidth([label]) + ROOM.key);
  const isOneRow = widths.reduce((sum, each) => sum + each, 0) < width;
  const nRows = isOneRow ? 1 : Math.ceil(keys.length / Math.max(Math.floor(width / (Math.max(...widths) + 6)), 1));
  const heading = wrapped(title, width - ROOM.gap);
  const height = keys.length ? textHeight([heading]) + nRows * (textHeight(labels) + 4) + ROOM.gap : 0;
  return { heading, height, keys: keys.map((key, at) => ({ ...key, label: labels[at] })) };
}

/** The size of a panel, and the room around it. */
function frameOf(chart, width) {
  const [first] = chart.panels;
  const nColumns = Math.max(Math.min(chart.panels.length, 3, Math.floor(width / ROOM.smallPanel)), 1);
  const rows = (first.y.names ?? []).map((name) => wrapped(name, Math.min(0.42 * width, 250)));
  const hasNumbers = !first.y.names && first.y.ticks?.length !== 0;
  const left = (first.y.label ? ROOM.axisLabel : 0) + ROOM.ticks + (hasNumbers ? ROOM.numbers : textWidth(rows));
  // A heatmap that is too wide for the screen scrolls sideways.
  const panelWidth = Math.max(width / nColumns - left - ROOM.gap, ROOM.column * (first.x.names?.length ?? 0));
  const columns = first.x.names ? columnNames(first.x.names, panelWidth) : null;
  const titles = chart.panels.map((panel) => wrapped(panel.title ?? "", panelWidth));
  const xLabel = wrapped(first.x.label ?? "", panelWidth + ROOM.gap);
  const rowHeight = Math.max(chart.row_height * PIXELS_PER_INCH, textHeight(rows) - 1);
  const ownHeight = first.keeps_shape ? Math.min(panelWidth, 380) : chart.height * PIXELS_PER_INCH;
  const height = chart.row_height ? Math.max(rows.length * rowHeight, 60) : ownHeight;
  const tickHeight = columns?.height ?? (first.x.ticks?.length === 0 ? 0 : LINE_HEIGHT);
  const top = textHeight(titles) + ROOM.gap / 2;
  const bottom = ROOM.ticks + tickHeight + textHeight([xLabel]) + ROOM.gap;
  return { nColumns, rows, columns, titles, xLabel, left, top, bottom, tickHeight, width: panelWidth, height };
}

function axisOf(axis, texts, isZoomable) {
  const type = axis.is_log ? "log" : "linear";
  const style = {
    type,
    showgrid: false,
    zeroline: false,
    showline: true,
    linecolor: INK,
    ticks: "outside",
    ticklen: 4,
  };
  const range = axis.limits?.map((limit) => (axis.is_log ? Math.log10(limit) : limit));
  const ticks = axis.ticks ? { tickvals: axis.ticks, ticktext: (texts ?? axis.ticks).map(literal) } : { nticks: 6 };
  const isBare = axis.ticks?.length === 0;
  const bare = isBare ? { ticks: "", showticklabels: false } : {};
  return { ...style, ...ticks, ...bare, range, autorange: !range, fixedrange: !isZoomable, minorloglabels: "complete" };
}

function isZoomable(chart) {
  const [{ marks, x }] = chart.panels;
  return chart.panels.length === 1 && !chart.row_height && !x.names && marks.some((mark) => mark.lookup);
}

/** Plotly's data and layout. */
function plotlyFigure(chart, availableWidth) {
  const frame = frameOf(chart, availableWidth);
  const legend = legendOf(chart.legend, availableWidth);
  const header = legend.height + (chart.legend.scale ? ROOM.scale : 0);
  const cell = { width: frame.left + frame.width + ROOM.gap, height: frame.top + frame.height + frame.bottom };
  const width = Math.round(frame.nColumns * cell.width);
  const height = Math.round(header + Math.ceil(chart.panels.length / frame.nColumns) * cell.height);
  const across = (pixels) => pixels / width;
  const down = (pixels) => 1 - pixels / height;
  const label = (text, x, y, style) => ({
    text: literal(text),
    xref: "paper",
    yref: "paper",
    x: across(x),
    y: down(y),
    showarrow: false,
    ...style,
  });

  const data = [];
  const layout = { ...baseLayout(legend), width, height };
  chart.panels.forEach((panel, at) => {
    const number = at ? at + 1 : "";
    const axes = { x: `x${number}`, y: `y${number}` };
    const left = (at % frame.nColumns) * cell.width + frame.left;
    const top = header + Math.floor(at / frame.nColumns) * cell.height + frame.top;
    const [right, bottom] = [left + frame.width, top + frame.height];
    const x = { domain: [across(left), across(right)], anchor: axes.y, tickangle: frame.columns?.angle ?? 0 };
    const y = { domain: [down(bottom), down(top)], anchor: axes.x };
    if (panel.keeps_shape) {
      Object.assign(x, { constrain: "domain" });
      Object.assign(y, { constrain: "domain", scaleanchor: axes.x });
    }
    layout[`xaxis${number}`] = { ...axisOf(panel.x, frame.columns?.texts, isZoomable(chart)), ...x };
    layout[`yaxis${number}`] = { ...axisOf(panel.y, panel.y.names && frame.rows, isZoomable(chart)), ...y };
    const centre = (left + right) / 2;
    const labels = [
      label(frame.titles[at], centre, top, { xanchor: "center", yanchor: "bottom" }),
      label(frame.xLabel, centre, bottom + ROOM.ticks + frame.tickHeight, { xanchor: "center", yanchor: "top" }),
      label(panel.y.label ?? "", left - frame.left, (top + bottom) / 2, {
        xanchor: "left",
        yanchor: "middle",
        textangle: -90,
      }),
    ];
    layout.annotations.push(...labels.filter((each) => each.text));
    layout.shapes.push(...ruleShapes(panel, axes));
    data.push(...markTraces(panel, axes));
  });
  data.push(...legend.keys.map(keyTrace));
  if (chart.legend.scale)
    data.push(
      scaleTrace(chart.legend.scale, { x: 0, xanchor: "left", y: down(legend.height + ROOM.gap / 2), yanchor: "top", ypad: 0 }),
    );
  return { data, layout };
}

function baseLayout({ heading, keys }) {
  const title = { text: literal(heading), side: "top", font: { size: FONT_SIZE } };
  const place = {
    orientation: "h",
    x: 0,
    y: 1,
    xanchor: "left",
    yanchor: "top",
    maxheight: 1,
    bgcolor: "rgba(0,0,0,0)",
  };
  return {
    margin: { l: 0, r: 0, t: 0, b: 0, autoexpand: false },
    font: { family: FONT_FAMILY, size: FONT_SIZE, color: INK },
    showlegend: keys.length > 0,
    legend: { ...place, title, itemclick: false, itemdoubleclick: false },
    hovermode: "closest",
    // On a touch screen, dragging scrolls the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    annotations: [],
    shapes: [],
  };
}
