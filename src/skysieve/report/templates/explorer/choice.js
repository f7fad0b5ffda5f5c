// The chosen star, which the field, the list and the spectrum all follow.
let chosen = null, turn = 0;

async function choose(star) {
  chosen = star;
  const mine = ++turn, neighbour = named.get(star.blend_id || null);
  const comparable = Boolean(neighbour && !neighbour.reason);
  field.show(star, neighbour);
  list.show(star);
  const [own, other] = await Promise.all([
    star.reason ? null : spectrumOf(star),
    comparable && byId("compare").checked ? spectrumOf(neighbour) : null,
  ]);
  if (mine !== turn) return; // another was chosen meanwhile

  byId("chosen").textContent = `Star ${star.id}`;
  byId("about").replaceChildren(...facts(star).flatMap(([heading, parts]) =>
    [element("dt", {}, heading), element("dd", {}, ...parts)]));
  byId("comparison").hidden = !comparable;
  byId("comparison").lastElementChild.replaceChildren(
    `compare with its worst neighbour, star ${star.blend_id} `, coloured(RED, "\u2014"));
  byId("spectrum").hidden = !own;
  byId("absent").hidden = Boolean(own);
  if (!own) {
    byId("absent").replaceChildren(
      element("strong", {}, `This star has no spectrum (${star.reason}).`),
      element("p", {}, `${data.reasons[star.reason]}.`),
      element("p", {}, ...(star.merged_into ? ["Its light is in the spectrum of star ", starLink(star.merged_into), "."] : [])));
  }
  spectrum.show(own, other);
}

// report.html#star=ID opens on that star.
const linked = () => named.get(new URLSearchParams(location.hash.slice(1)).get("star"));
window.onhashchange = () => {
  if (linked()) choose(linked());
};
byId("compare").onchange = () => choose(chosen);
const brightest = list.start();
if (brightest) choose(linked() ?? brightest);
