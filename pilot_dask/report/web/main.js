// Starting the page. A figure is drawn when it comes near the screen, and a table when it is opened.

const RESIZE_DELAY = 150;

function drawWhenNear(holders) {
  // One at a time, so that the page answers in between.
  let queue = Promise.resolve();
  const draw = (holder) => {
    observer.unobserve(holder);
    queue = queue.then(() => showPrepared(holder, holder.dataset.figure, holder.dataset.menu)).catch(reportError);
  };
  const observer = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => draw(entry.target)),
    { rootMargin: "300px" },
  );
  for (const holder of holders) observer.observe(holder);
}

function fillWhenOpened(holder) {
  const fill = async () => new TableView(holder, await loadTable(holder.dataset.table));
  holder.addEventListener("toggle", fill, { once: true });
}

async function start() {
  await loadIndex();
  startSearch();
  document.querySelectorAll("#findings .sentence").forEach(linkSentence);
  document.querySelectorAll("details.table").forEach(fillWhenOpened);
  drawWhenNear(document.querySelectorAll("main figure"));

  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(redrawResized, RESIZE_DELAY);
  });
  addEventListener("scroll", hideTip, { capture: true, passive: true });
  addEventListener("keydown", (event) => event.key === "Escape" && !document.getElementById("lookup").hidden && leaveLookup());
  addEventListener("hashchange", followAddress);
  document.body.classList.add("ready");
  await followAddress();
}

start();
