// Unpacking what packing.py wrote, once and only when it is needed.

const EXPONENT_BIAS = 400;
const unpacked = new Map();

function hasPack(name) {
  return document.getElementById(`pack-${name}`) !== null;
}

function unpack(name) {
  if (!unpacked.has(name))
    unpacked.set(name, inflate(document.getElementById(`pack-${name}`).textContent).then(decode));
  return unpacked.get(name);
}

async function inflate(base64) {
  const letters = atob(base64);
  const deflated = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) deflated[at] = letters.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const parts = [];
  for (const reader = stream.getReader(); ;) {
    const { done, value } = await reader.read();
    if (done) return new Uint8Array(await new Blob(parts).arrayBuffer());
    parts.push(value);
  }
}

function decode(bytes) {
  const text = (part) => new TextDecoder().decode(part);
  const end = 4 + new DataView(bytes.buffer).getUint32(0, true);
  const columns = bytes.subarray(end);
  return JSON.parse(text(bytes.subarray(4, end)), (_, value) => {
    if (value?.pairs) return new Map(value.pairs);
    if (value?.numbersAt !== undefined) return decodeArray(columns.subarray(value.numbersAt), value.shape);
    if (value?.textsAt === undefined) return value;
    const levels = JSON.parse(text(columns.subarray(value.textsAt, value.textsAt + value.size)));
    return Array.from(value.codes, (code) => levels[code] ?? null);
  });
}

/** A matrix becomes an array of its rows. */
function decodeArray(planes, [nRows, nColumns]) {
  const numbers = decodeNumbers(planes, nRows * (nColumns ?? 1));
  if (nColumns === undefined) return numbers;
  return sequence(nRows).map((row) => numbers.subarray(row * nColumns, (row + 1) * nColumns));
}

function decodeNumbers(planes, n) {
  const numbers = new Float64Array(n);
  for (let at = 0; at < n; at++) {
    const signed = planes[at] | (planes[n + at] << 8) | (planes[2 * n + at] << 16) | (planes[3 * n + at] << 24);
    const mantissa = signed & 1 ? -(signed >>> 1) : signed >>> 1;
    const stored = planes[4 * n + at] | (planes[5 * n + at] << 8);
    const exponent = stored - EXPONENT_BIAS;
    // Zero times infinity is NaN. Dividing is exact for the usual fractions, where multiplying by 0.001 is not.
    if (stored === 0) numbers[at] = mantissa * Infinity;
    else numbers[at] = exponent < 0 && exponent > -300 ? mantissa / 10 ** -exponent : mantissa * 10 ** exponent;
  }
  return numbers;
}
