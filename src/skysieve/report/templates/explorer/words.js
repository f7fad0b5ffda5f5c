// Numbers and stars as text. All of it enters the page as text, never as markup.
const DASH = "\u2013";
const fixed = (value, digits) => Number.isFinite(value) ? value.toFixed(digits) : DASH;
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function significant(value, digits) {
  if (!Number.isFinite(value)) return DASH;
  const rounded = Number(value.toPrecision(digits)), size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e7) ? value.toExponential(digits - 1) : String(rounded);
}

function measurement(flux, error) {
  if (Number.isNaN(flux)) return "no data";
  if (Number.isNaN(error)) return `${significant(flux, 4)}, error unknown`;
  const more = Math.max(0, Math.ceil(Math.log10(Math.abs(flux) / error)));
  return `${significant(flux, 3 + more)} \u00b1 ${significant(error, 3)}`;
}

function sexagesimal(value, digits) {
  const ticks = Math.round(Math.abs(value) * 3600 * 10 ** digits) / 10 ** digits;
  const whole = [ticks / 3600, ticks / 60 % 60].map((part) => String(Math.floor(part)).padStart(2, "0"));
  return [...whole, (ticks % 60).toFixed(digits).padStart(digits + 3, "0")].join(":");
}

const equatorial = (ra, dec) =>
  `RA ${sexagesimal(ra / 15, 3)}, Dec ${dec < 0 ? "-" : "+"}${sexagesimal(dec, 2)}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(colour, text) {
  return element("span", { style: `color: ${colour}; font-weight: 700`, ariaHidden: "true" }, text);
}

// An id that leads to its star.
function starLink(id) {
  if (!named.has(id)) return id;
  const onclick = () => { choose(named.get(id)); byId("field").focus({ preventScroll: true }); };
  return element("button", { className: "link", onclick }, id);
}

// Pairs of a heading and what follows it. What the result does not know is left out.
function facts(star) {
  const known = Number.isFinite, found = [];
  const add = (shown, heading, ...parts) => shown && found.push([heading, parts]);
  add(true, "position", `x ${fixed(star.x, 2)}, y ${fixed(star.y, 2)}`,
    star.shift >= 0.005 ? ` (${fixed(star.shift, 2)} spaxels from the catalogue's)` : "");
  add(known(star.ra), "on the sky", equatorial(star.ra, star.dec),
    element("br"), `${fixed(star.ra, 6)}\u00b0, ${fixed(star.dec, 6)}\u00b0`);
  add(known(star.mag), "magnitude", fixed(star.mag, 2));
  add(known(star.snr), "signal-to-noise", `${fixed(star.snr, 1)} a plane`);
  add(known(star.continuum_error), "continuum error",
    `${significant(100 * star.continuum_error, 2)}%, shared by its planes; not in the band`);
  add(known(star.chi2), "chi-square", `${fixed(star.chi2, 2)} a voxel; 1 is a good fit`);
  add(known(star.exposures), "exposures", String(star.exposures));
  add(star.blend_id, "worst neighbour", starLink(star.blend_id),
    `; their noise correlates by ${fixed(star.blend_correlation, 2)}`);
  const members = skipped.filter((other) => other.merged_into && other.merged_into === star.id);
  add(members.length, "includes", ...members.flatMap(({ id }, n) => [n ? ", " : "", starLink(id)]));
  for (const [, name, meaning] of flagsIn(star.flags, data.starFlags)) add(true, name, meaning);
  return found;
}
