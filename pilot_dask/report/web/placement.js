// One value of each sample against a column: `Placement.panel` of charts/placement.py, for any state or gene.

const MEDIAN_REACH = 0.33;

function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Separate strokes, each given as [x, y, x, y]. */
function segments(strokes, color, width) {
  return { kind: "Line", x: strokes.flatMap(([a, , b]) => [a, b, NaN]), y: strokes.flatMap(([, a, , b]) => [a, b, NaN]), color, width };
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

/** The curve of a row of trends, where there are samples: `curves_of` of curves.py. */
function trendCurve(trend, times, values) {
  const seen = times.filter((_, at) => !isMissing(values[at]));
  const [first, last] = seen.length ? [Math.min(...seen), Math.max(...seen)] : [0, 1];
  const x = sequence(51).map((step) => first + ((last - first) * step) / 50);
  return { kind: "Line", x, y: x.map((t) => trend.intercept + trend.linear * t + trend.quadratic * t * t), color: INK, width: 1.3 };
}
