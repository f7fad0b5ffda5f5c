// The page's data, as packing.py and explorer.py wrote them.
const byId = (id) => document.getElementById(id);

function bytesOf(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

const FLOATS = { f4: Float32Array, f8: Float64Array };
const data = JSON.parse(byId("star-data").textContent, (_, value) =>
  value?.floats ? new FLOATS[value.floats](bytesOf(value.bytes).buffer) : value);

function records(columns) {
  const entries = Object.entries(columns);
  return columns.id.map((_, row) => {
    const record = { row };
    for (const [name, values] of entries) record[name] = values[row];
    return record;
  });
}

// A star with a `reason` has no spectrum.
const stars = records(data.stars), skipped = records(data.skipped), everyStar = [...stars, ...skipped];
const named = new Map(everyStar.toReversed().map((star) => [star.id, star]));
const flagsIn = (bits, known) => known.filter(([bit]) => bits & bit);

async function integers(text, length) {
  const stream = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new DataView(await new Response(stream).arrayBuffer()), values = new Int32Array(length);
  for (let i = 0, large = length, sum = 0; i < length; i++) {
    let step = bytes.getInt8(i);
    if (step === -128) [step, large] = [bytes.getInt32(large, true), large + 4];
    values[i] = sum += step;
  }
  return values;
}

// Flux, error and DQ by plane. What is unknown is NaN.
async function spectrumOf(star) {
  const { block, steps, bits } = data.packing, planes = data.wavelength.length;
  const number = Math.floor(star.row / block), start = (star.row % block) * planes;
  const size = Math.min(block, stars.length - number * block) * planes;
  const texts = document.querySelectorAll("script.spectra")[number].textContent.split(" ");
  const [levels, codes, dq] = await Promise.all(
    texts.map(async (text) => (await integers(text, size)).slice(start, start + planes)));
  const kept = new Float32Array(codes.map((code) => code << (23 - bits) | 1 << (22 - bits)).buffer);
  return {
    flux: Float64Array.from(levels, (level, i) => level * kept[i] / steps),
    error: Float64Array.from(kept, (error) => error > 0 ? error : NaN),
    dq,
  };
}
