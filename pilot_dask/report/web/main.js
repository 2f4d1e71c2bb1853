// Starting the page. A figure is drawn when it comes near the screen, and a table when it is opened.

const RESIZE_DELAY = 150;
const IDLE_DELAY = 200;
// Up to so many samples, no figure takes long enough to be felt, so all are drawn by and by.
const MOST_SAMPLES_DRAWN_AHEAD = 1000;

/** One at a time, so that the page answers in between. */
function drawFigures(holders) {
  const waiting = new Set(holders);
  let queue = Promise.resolve();
  const draw = (holder) => {
    if (!waiting.delete(holder)) return;
    queue = queue.then(() => showPrepared(holder, holder.dataset.figure, holder.dataset.menu)).catch(reportError);
  };
  const drawNear = (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => draw(entry.target));
  const observer = new IntersectionObserver(drawNear, { rootMargin: "300px" });
  for (const holder of holders) observer.observe(holder);

  const drawAhead = () => {
    const [next] = waiting;
    draw(next);
    if (waiting.size) queue.then(() => setTimeout(drawAhead, IDLE_DELAY));
  };
  if (index.samples.length <= MOST_SAMPLES_DRAWN_AHEAD) setTimeout(drawAhead, IDLE_DELAY);
}

function fillWhenOpened(holder) {
  const fill = async () => new TableView(holder, await loadTable(holder.dataset.table));
  if (holder.open) fill();
  else holder.addEventListener("toggle", fill, { once: true });
}

async function start() {
  await loadIndex();
  startSearch();
  document.querySelectorAll("#findings .sentence").forEach(linkSentence);
  document.querySelectorAll("details.table").forEach(fillWhenOpened);
  drawFigures(document.querySelectorAll("main figure"));

  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(redrawResized, RESIZE_DELAY);
  });
  addEventListener("scroll", hideTip, { capture: true, passive: true });
  addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !document.getElementById("lookup").hidden && leaveLookup(),
  );
  addEventListener("hashchange", followAddress);
  document.body.classList.add("ready");
  await followAddress();
}

start();
