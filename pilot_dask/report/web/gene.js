// The look-up of a gene, or of another feature.

const ALPHA = 0.05;
const GENE_TABLES = [
  ["Its differences", "differential_expression"],
  ["Its trends", "gene_trends"],
  ["Whether a trend is a state's own", "gene_specificity"],
  ["Its modules", "gene_modules"],
  ["Its trends as a feature", "feature_trends"],
  ["Between subgroups", "subgroup_features"],
  ["The states that it marks", "markers"],
];

async function showGene(parent, gene) {
  const at = index.genes.indexOf(gene);
  const symbol = index.symbols[at];
  const namesakes = index.genes.filter((other, where) => other !== gene && index.symbols[where] === symbol);
  if (symbol !== gene) parent.append(quiet(gene));
  for (const other of namesakes) parent.append(quiet(`Also named ${symbol}: `, lookupLink("gene", other)));
  if (index.genes_left_out.includes(gene)) {
    const words = "This page had no room for it, as other genes changed more. Its rows are in the folder tables.";
    return parent.append(element("p", { className: "flag" }, words));
  }
  const about = async (name) => recordsOf(rowsWhere(await loadTable(name), "feature", gene));
  const effects = (await about("differential_expression")).filter((row) => !isMissing(row.log2_fc));
  const hasGenes = hasPack("table-gene_trends") || hasPack("table-differential_expression");
  const trends = await about(hasGenes ? "gene_trends" : "feature_trends");
  if (effects.length) {
    const contrasts = [...new Set(effects.map((row) => row.contrast))];
    const holder = addFigure(parent, "Its effect in every state");
    holder.dataset.figure = "effects";
    await showFigure(holder, "gene_effects", "Contrast", contrasts, (contrast) =>
      effectsChart(effects, contrast, symbol),
    );
  }
  await addGeneValues(parent, symbol, await valuesByState(gene, at), effects, trends);
  for (const [title, name] of GENE_TABLES)
    await addRowsAbout(parent, title, name, "feature", gene, name === "differential_expression");
}

async function valuesByState(gene, at) {
  if (index.gene_packs[at] < 0) return new Map();
  const [states, features, values] = await unpack(`genes-${index.gene_packs[at]}`);
  const rows = sequence(features.length).filter((row) => features[row] === gene);
  return new Map(rows.map((row) => [states[row], values[row]]));
}

/** The samples by any column, and along pseudotime with the curve, in one state at a time. */
async function addGeneValues(parent, symbol, values, effects, trends) {
  const placements = await unpack("placements");
  const states = [...new Set([...effects, ...trends].map((row) => row.state).concat([...values.keys()]))];
  const valuesIn = (state) => values.get(state) ?? index.samples.map(() => NaN);
  const title = (state) => `${symbol} in ${stateTitle(state)}`;
  const chosen = { state: states.find((state) => values.has(state)) ?? states[0], by: [...placements.keys()][0] };
  const drawers = [];
  const choose = (name) => (choice) => {
    chosen[name] = choice;
    for (const draw of drawers) draw();
  };
  const add = (heading, name, chartOf, ...menus) => {
    const holder = addFigure(parent, heading);
    holder.dataset.figure = name;
    const view = new FigureView(holder, name, ...menus);
    drawers.push(() => view.show(chartOf(chosen)));
  };

  const stateMenu = menu("State", states, choose("state"), chosen.state);
  if (values.size) {
    const chartOf = ({ state, by }) =>
      placedChart(placements.get(by), valuesIn(state), index.value_label, title(state));
    add(
      "Its value in each sample",
      "gene_levels",
      chartOf,
      stateMenu,
      menu("Against", [...placements.keys()], choose("by")),
    );
  } else {
    parent.append(quiet("The results do not hold its value in each sample. The command `genes` adds them."));
  }
  if (trends.length && placements.has("pseudotime")) {
    const along = {
      ...placements.get("pseudotime"),
      caption: "Each dot is a sample. The curve is the fitted trend, pale where no sample supports it.",
    };
    const curves = (state) =>
      trends.filter((row) => row.state === state).flatMap((row) => trendCurves(row, along.points.x, valuesIn(state)));
    const chartOf = ({ state }) =>
      placedChart(along, valuesIn(state), index.value_label, title(state), ...curves(state));
    add("Along the trajectory", "gene_trend", chartOf, ...(values.size ? [] : [stateMenu]));
  }
  for (const draw of drawers) await draw();
}

/** As `changes_chart` of charts/effects.py draws one contrast. */
function effectsChart(effects, contrast, symbol) {
  const rows = effects.filter((row) => row.contrast === contrast).sort((a, b) => b.log2_fc - a.log2_fc);
  const otherwise = rows.every((row) => isMissing(row.p_adj)) ? "described, not tested" : "not significant";
  const kinds = [
    { label: "higher", color: UP, symbol: "dot", holds: (row) => row.p_adj < ALPHA && row.log2_fc > 0 },
    { label: "lower", color: DOWN, symbol: "dot", holds: (row) => row.p_adj < ALPHA && row.log2_fc <= 0 },
    { label: otherwise, color: NEUTRAL, symbol: "ring", holds: (row) => !(row.p_adj < ALPHA) },
  ];
  const labels = { log2_fc: index.effect_label, low: "95% interval from", high: "to", p: "p", p_adj: "adjusted p" };
  const marks = kinds.flatMap(({ color, symbol, holds }) => {
    const own = rows.filter(holds);
    const y = own.map((row) => rows.indexOf(row));
    const details = new Map(Object.entries(labels).map(([column, label]) => [label, own.map((row) => row[column])]));
    const intervals = segments(
      own.map((row, at) => [row.low, y[at], row.high, y[at]]),
      color,
      1.2,
    );
    const names = own.map((row) => row.state);
    return [
      intervals,
      { kind: "Points", x: own.map((row) => row.log2_fc), y, color, symbol, names, lookup: "state", details },
    ];
  });
  const y = {
    names: rows.map((row) => stateTitle(row.state)),
    ticks: sequence(rows.length),
    limits: [rows.length - 0.4, -0.6],
  };
  const panel = {
    marks: [{ kind: "Rule", axis: "x", at: 0 }, ...marks],
    x: { label: index.effect_label },
    y,
    title: `${symbol}; ${contrast}`,
  };
  const caption = "low" in rows[0] ? "Lines are 95% intervals." : "";
  return { caption, panels: [panel], legend: { title: `adjusted p < ${ALPHA}`, keys: kinds }, row_height: 0.19 };
}
