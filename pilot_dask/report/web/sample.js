// The look-up of a sample.

async function showSample(parent, sample) {
  const at = index.samples.indexOf(sample);
  for (const [warning, flagged] of index.flags) {
    if (flagged.includes(sample)) parent.append(element("p", { className: "flag" }, warning));
  }
  await addSampleFacts(parent, at);
  await addRowsAbout(parent, "Its prediction", "predictions", "sample", sample, true);
  await addNeighbours(parent, sample, at);
  if (hasPack("figure-trajectory")) await showPrepared(addFigure(parent, "On the map"), "trajectory", "Colour by");
  if (hasPack("groups")) await addComposition(parent, sample, at);
  await addRowsAbout(parent, "Its cells", "proportions", "sample", sample);
}

async function addSampleFacts(parent, at) {
  const [, ...columns] = (await loadTable("samples")).columns;
  const facts = columns.filter(([name]) => !["few_cells", "outlier"].includes(name));
  const entries = facts.flatMap(([name, values]) => [
    element("dt", {}, name),
    element("dd", {}, shown(values[at]) || "missing"),
  ]);
  parent.append(element("dl", { className: "facts" }, ...entries));
}

async function addNeighbours(parent, sample, at) {
  if (!hasPack("neighbours"))
    return addRowsAbout(parent, "Nearest in the cohort", "nearest_samples", "sample", sample, true);
  const [nearest, distances] = await unpack("neighbours");
  const columns = new Map([
    ["neighbour", Array.from(nearest[at], (other) => index.samples[other])],
    ["distance", distances[at]],
  ]);
  const [placement] = (await unpack("placements")).values();
  for (const [name, values] of placement.points.details)
    columns.set(
      name,
      Array.from(nearest[at], (other) => shown(values[other])),
    );
  const holder = parent.appendChild(element("details", { open: true }, element("summary", {}, "Nearest samples")));
  holder.dataset.rows = "neighbours";
  new TableView(holder, { name: "neighbours", columns, rows: sequence(nearest[at].length), leftOut: "" }, ["sample"]);
}

async function addComposition(parent, sample, at) {
  const [groups, charts] = await unpack("groups");
  const shares = (await unpack("shares"))[at];
  const chart = charts.get(groups[at]);
  const [panel] = chart.panels;
  const x = panel.y.names.map((state) => shares[index.states.indexOf(state)]);
  const own = {
    kind: "Points",
    x,
    y: panel.y.ticks,
    color: UP,
    names: panel.y.names,
    lookup: "state",
    details: new Map([[panel.x.label, x]]),
  };
  const holder = addFigure(parent, "Its composition against its group");
  holder.dataset.figure = "composition";
  await new FigureView(holder, "composition").show({
    ...chart,
    panels: [{ ...panel, title: sample, marks: [...panel.marks, own] }],
  });
}
