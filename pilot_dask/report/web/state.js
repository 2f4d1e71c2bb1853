// The look-up of a state.

const STATE_TABLES = [
  ["Its cell types", "state_types"],
  ["Where it differs", "views"],
  ["Its share along the trajectory", "state_trends"],
  ["Its contacts", "contacts"],
  ["Its subpopulations", "subpopulations"],
  ["Its genes that differ", "differential_expression"],
  ["Its genes along the trajectory", "gene_trends"],
  ["Its features along the trajectory", "feature_trends"],
  ["Its gene sets", "enrichment"],
];

async function showState(parent, state) {
  if (hasPack("shares")) {
    const column = index.states.indexOf(state);
    const shares = (await unpack("shares")).map((row) => row[column]);
    const placements = await unpack("placements");
    const chartOf = (by) => placedChart(placements.get(by), shares, "share of the cells (%)", stateTitle(state));
    const holder = addFigure(parent, "Its share in each sample");
    holder.dataset.figure = "shares";
    await showFigure(holder, "state_shares", "Against", [...placements.keys()], chartOf);
  }
  await addRowsAbout(parent, "Its change in abundance", "abundance", "state", state, true);
  await addRowsAbout(parent, "Its markers", "markers", "state", state, true);
  for (const [title, name] of STATE_TABLES) await addRowsAbout(parent, title, name, "state", state);
}

function stateTitle(state) {
  return index.state_titles.get(state) ?? state;
}
