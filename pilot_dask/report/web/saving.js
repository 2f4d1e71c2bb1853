// Saving a figure as it is shown, but at the width of a page of a manuscript.

const SAVED_WIDTH = { single: 640, several: 960 };
const CSS_DPI = 96;
const SAVED_DPI = 300;
const INCHES_PER_METRE = 39.37;
// The signature and the header
const PNG_START = 33;

async function saveFigure(chart, name, format) {
  const figure = plotlyFigure(chart, chart.panels.length > 1 ? SAVED_WIDTH.several : SAVED_WIDTH.single);
  const { width, height } = figure.layout;
  const scale = format === "png" ? SAVED_DPI / CSS_DPI : 1;
  const image = await Plotly.toImage(figure, { format, width, height, scale, imageDataOnly: true });
  const content =
    format === "png" ? withResolution(Uint8Array.from(atob(image), (letter) => letter.charCodeAt(0))) : [image];
  const href = URL.createObjectURL(new Blob(content, { type: format === "png" ? "image/png" : "image/svg+xml" }));
  element("a", { href, download: `${name}.${format}` }).click();
}

/** A browser's PNG does not say how large its pixels are, and journals ask. */
function withResolution(png) {
  const chunk = new Uint8Array(21);
  const view = new DataView(chunk.buffer);
  const pixelsPerMetre = Math.round(SAVED_DPI * INCHES_PER_METRE);
  view.setUint32(0, 9);
  chunk.set(new TextEncoder().encode("pHYs"), 4);
  view.setUint32(8, pixelsPerMetre);
  view.setUint32(12, pixelsPerMetre);
  view.setUint8(16, 1);
  view.setUint32(17, crc32(chunk.subarray(4, 17)));
  return [png.subarray(0, PNG_START), chunk, png.subarray(PNG_START)];
}

function crc32(bytes) {
  let sum = ~0;
  for (const byte of bytes) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = sum & 1 ? (sum >>> 1) ^ 0xedb88320 : sum >>> 1;
  }
  return ~sum >>> 0;
}
