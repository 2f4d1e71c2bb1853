// One value of each sample against a column: `Placement.panel` of charts/placement.py, for any state or gene.

const MEDIAN_REACH = 0.33;
const WIDEST_STEP = 1 / 3;
const CURVE_STEPS = 100;

function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Separate strokes, each given as [x, y, x, y]. */
function segments(strokes, color, width) {
  return {
    kind: "Line",
    x: strokes.flatMap(([a, , b]) => [a, b, NaN]),
    y: strokes.flatMap(([, a, , b]) => [a, b, NaN]),
    color,
    width,
  };
}

function medianBars({ levels, axis }, values) {
  const strokes = axis.ticks.map((level) => {
    const height = median(values.filter((value, at) => levels[at] === level && !isMissing(value)));
    return [level - MEDIAN_REACH, height, level + MEDIAN_REACH, height];
  });
  return segments(strokes, INK, 1.6);
}

function placedChart(placement, values, label, title, ...moreMarks) {
  const { points, paths, levels, axis, legend, caption } = placement;
  const along = (column) => paths.map((sample) => column[sample] ?? NaN);
  const marks = [
    { kind: "Line", x: along(points.x), y: along(values), color: NEUTRAL, width: 0.6 },
    { ...points, y: values, details: new Map([...points.details, [label, values]]) },
    ...(levels ? [medianBars(placement, values)] : []),
    ...moreMarks,
  ];
  return { caption, legend, height: 2.4, panels: [{ marks, x: axis, y: { label }, title }] };
}

/** The curve of a row of trends, pale in a gap between the samples: `curves_of` and `is_covered` of curves.py. */
function trendCurves(trend, times, values) {
  const known = times.filter((_, at) => !isMissing(values[at])).sort();
  const seen = known.length ? known : [trend.start ?? 0, trend.end ?? 1];
  const span = seen.at(-1) - seen[0];
  const gaps = sequence(known.length).filter((at) => known[at + 1] - known[at] > WIDEST_STEP * span);
  const isInGap = (t) => gaps.some((at) => known[at] < t && t < known[at + 1]);
  const x = sequence(CURVE_STEPS + 1).map((step) => seen[0] + (span * step) / CURVE_STEPS);
  const y = x.map((t) => trend.intercept + t * (trend.linear + t * trend.quadratic));
  return [
    { kind: "Line", x, y, color: FAINT, width: 1.3 },
    { kind: "Line", x, y: y.map((value, at) => (isInGap(x[at]) ? NaN : value)), color: INK, width: 1.3 },
  ];
}
