// The panel of a look-up. The address holds what is looked up, so Back works and a link can be passed on.

const LOOKUPS = { sample: showSample, state: showState, gene: showGene };
// What is looked up, which every figure rings
let selection = null;
let focusBefore = null;

async function followAddress() {
  const [, kind, name] = location.hash.match(/^#(sample|state|gene)=(.*)$/) ?? [];
  const id = kind && resolve(kind, decodeURIComponent(name));
  if (id) return openLookup(kind, id);
  closeLookup();
  openLinkedTable();
}

function openLinkedTable() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

async function openLookup(kind, id) {
  const panel = document.getElementById("lookup");
  const name = kind === "gene" ? index.symbols[index.genes.indexOf(id)] : id;
  if (panel.hidden) focusBefore = document.activeElement;
  emptyPanel(panel);
  const title = element("h2", { id: "lookup-title" }, element("span", { className: "quiet" }, `${kind} `), name);
  const namesakes = [...ids.keys()].filter((other) => other !== kind && resolve(other, name));
  const content = element(
    "div",
    {},
    ...namesakes.map((other) => quiet("See also the ", lookupLink(other, name, `${other} ${name}`), ".")),
  );
  panel.append(element("header", {}, title, button("Close", leaveLookup)), content);
  panel.hidden = false;
  panel.focus({ preventScroll: true });
  selection = { kind, names: [id, name] };
  await LOOKUPS[kind](content, id);
  content.className = "complete";
  for (const view of figureViews) if (!panel.contains(view.holder)) view.updateRings();
}

/** The rings stay, so that the reader sees on the page what was looked up. */
function closeLookup() {
  const panel = document.getElementById("lookup");
  if (panel.hidden) return;
  panel.hidden = true;
  emptyPanel(panel);
  focusBefore?.focus({ preventScroll: true });
}

function leaveLookup() {
  // No element has this name, so the page stays where it is.
  location.hash = "#page";
}

function emptyPanel(panel) {
  for (const view of figureViews) if (panel.contains(view.holder)) view.dispose();
  panel.replaceChildren();
  hideTip();
}
