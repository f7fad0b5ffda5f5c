// One star's spectrum, with its error band, its flagged planes and its neighbour.
const spectrum = (() => {
  const centres = data.wavelength, planes = centres.length, everyPlane = [...centres.keys()];
  const NOISY = 10; // Planes with this many times the usual error do not set the range of flux.
  const edges = Float64Array.from({ length: planes + 1 }, (_, i) => {
    if (planes === 1) return centres[0] + i - 0.5;
    const pair = Math.max(0, Math.min(i - 1, planes - 2));
    return centres[pair] + (i - pair - 0.5) * (centres[pair + 1] - centres[pair]);
  });
  const [start, end] = [edges[0], edges[planes]].sort((a, b) => a - b);
  const x = new Bokeh.Range1d({ start, end, bounds: [start, end], min_interval: (end - start) * Math.min(1, 3 / planes) });
  const y = new Bokeh.Range1d(), reset = () => { x.setv({ start, end }); fitFlux(); };
  const plot = newPlot({
    x_range: x, y_range: y, extra_y_ranges: { frame: new Bokeh.Range1d() }, sizing_mode: "stretch_width", height: 270,
    x_axis_label: "wavelength (\u00c5)", y_axis_label: literal(data.unit ? `flux (${data.unit})` : "flux"),
    tools: "xbox_zoom,xpan,xwheel_zoom,ywheel_zoom,reset", active_drag: "xbox_zoom", active_scroll: "xwheel_zoom",
    min_border_left: 70, min_border_top: 4,
  });
  const curve = (glyph, look) => plot[glyph]({ x: column("x"), y: column("y"), source: source({ x: [], y: [] }), ...look });
  const band = curve("patch", { fill_color: BLUE, fill_alpha: 0.25, line_color: null });
  const other = curve("line", { line_color: RED }), line = curve("line", { line_color: BLUE });
  const cursor = curve("scatter", { color: "black", size: 6 });
  const SIGNS = [["x", "\u00d7"], ["square", "\u25a0"], ["triangle", "\u25b2"], ["circle", "\u25cf"], ["diamond", "\u25c6"]];
  const looks = data.planeFlags.map((_, n) => {
    const [marker, sign] = SIGNS[n % SIGNS.length], color = data.colours[1 + n % (data.colours.length - 1)];
    return { sign, color, marks: curve("scatter", { marker, color, size: 5, y_range_name: "frame" }) };
  });

  let own = null, compared = null, rows = 0, plane = null;

  // Each plane is a level step, so that a plane between two gaps still shows.
  const steps = (list, value) => ({ x: list.flatMap((i) => [edges[i], edges[i + 1]]), y: list.flatMap((i) => [value(i), value(i)]) });

  // A closed outline for each run of planes that have an error, with NaN between the runs.
  function outline({ flux, error }) {
    const runs = [[]];
    for (const i of everyPlane) Number.isNaN(flux[i] + error[i]) ? runs.push([]) : runs.at(-1).push(i);
    const sides = runs.filter((run) => run.length).map((run) =>
      [steps(run, (i) => flux[i] + error[i]), steps(run, (i) => flux[i] - error[i])]);
    const joined = (key) => sides.flatMap(([top, bottom]) => [...top[key], ...bottom[key].toReversed(), NaN]);
    return { x: joined("x"), y: joined("y") };
  }

  function fitFlux() {
    let [low, high] = [Infinity, -Infinity];
    const seen = everyPlane.filter((i) => within(x, centres[i]));
    for (const { flux, error } of [own, compared].filter(Boolean)) {
      const errors = Float64Array.from(seen, (i) => error[i]).filter(Number.isFinite).sort();
      for (const i of seen) {
        if (Number.isNaN(flux[i]) || error[i] > NOISY * errors[errors.length >> 1]) continue;
        [low, high] = [Math.min(low, flux[i] - (error[i] || 0)), Math.max(high, flux[i] + (error[i] || 0))];
      }
    }
    const margin = 0.05 * (high - low || Math.abs(high) || 1);
    if (low <= high) y.setv({ start: low - margin * (1 + 0.7 * rows), end: high + margin });
  }

  function point(at) {
    plane = at;
    cursor.data_source.data = at === null ? { x: [], y: [] } : { x: [centres[at]], y: [own.flux[at]] };
    if (at === null) {
      byId("spectrum-readout").textContent = own ? "Point at the spectrum to read it. Drag or turn the wheel to zoom." : "";
      return;
    }
    const { binning } = data.packing, read = ({ flux, error }) => measurement(flux[at], error[at]);
    const which = binning > 1 ? `${binning} planes from ${at * binning}` : `plane ${at}`;
    byId("spectrum-readout").replaceChildren(
      `${centres[at].toFixed(2)} \u00c5 (${which}): `, element("strong", {}, read(own)),
      compared ? `; neighbour ${read(compared)}` : "", element("br"),
      flagsIn(own.dq[at], data.planeFlags).map(([, name, meaning]) => `${name}: ${meaning}.`).join(" "));
  }

  const planeAt = (wavelength) => everyPlane.reduce((best, i) =>
    Math.abs(centres[i] - wavelength) < Math.abs(centres[best] - wavelength) ? i : best);

  plot.on_event("mousemove", (event) => own && within(x, event.x) && point(planeAt(event.x)));
  plot.on_event("reset", reset);
  x.change.connect(() => queueMicrotask(fitFlux)); // after the tool, which sets both ranges
  onKeys(byId("spectrum"), {
    step(dx, dy) {
      point(plane === null ? planeAt(middle(x)) : Math.max(0, Math.min(plane + dx + 20 * dy, planes - 1)));
      if (!within(x, centres[plane])) move(x, centres[plane]);
    },
    pan(dx, dy) {
      move(x, middle(x) + dx * span(x) / 4);
      move(y, middle(y) + dy * span(y) / 4);
      point(planeAt(middle(x)));
    },
    zoom: (factor) => move(x, plane === null ? middle(x) : centres[plane], factor),
    reset,
  });

  // Each argument is from `spectrumOf`, or null. The range of wavelengths stays as it is.
  function show(first, second) {
    [own, compared, rows] = [first, second, 0];
    for (const [drawn, shown] of [[line, own], [other, compared]]) {
      drawn.data_source.data = steps(shown ? everyPlane : [], (i) => shown.flux[i]);
    }
    band.data_source.data = own ? outline(own) : { x: [], y: [] };
    byId("marks").replaceChildren();
    data.planeFlags.forEach(([bit, name, meaning], n) => {
      const hit = own ? everyPlane.filter((i) => own.dq[i] & bit) : [], { marks, color, sign } = looks[n];
      marks.data_source.data = { x: hit.map((i) => centres[i]), y: hit.map(() => 0.02 + 0.03 * rows) };
      if (!hit.length) return;
      rows += 1;
      const number = counted(hit.length, data.packing.binning > 1 ? "bin" : "plane");
      byId("marks").append(element("li", {}, coloured(color, sign), " ", element("abbr", { title: meaning }, name)));
      byId("about").append(element("dt", {}, coloured(color, sign), ` ${name}`), element("dd", {}, `${number}. ${meaning}`));
    });
    fitFlux();
    point(own ? plane : null);
  }

  return { plot, line, band, other, looks, show, view: Bokeh.Plotting.show(plot, "#spectrum") };
})();
