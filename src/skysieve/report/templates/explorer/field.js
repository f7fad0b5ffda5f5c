// The white-light image, with a mark on each star.
const field = (() => {
  const WIDTH = 384, HEIGHT = 330, REACH = 14; // screen pixels
  const image = data.field, aspect = image?.aspect ?? 1;
  // Combined exposures share no image, and so no pixels: their stars are placed by the sky.
  const origin = !image && Number.isFinite(stars[0]?.ra) ? stars[0] : null;
  for (const star of everyStar) {
    star.across = !origin ? star.x
      : -3600 * ((star.ra - origin.ra + 540) % 360 - 180) * Math.cos(origin.dec * Math.PI / 180);
    star.up = origin ? 3600 * (star.dec - origin.dec) : star.y;
  }
  const places = (list) => ({ x: list.map((star) => star.across), y: list.map((star) => star.up) });
  const extent = (values) => values.reduce(
    ([low, high], value) => [Math.min(low, value - 2), Math.max(high, value + 2)], [Infinity, -Infinity]);
  const [xs, ys] = image ? image.shape.toReversed().map((side) => [-0.5, side - 0.5])
    : Object.values(places(stars)).map(extent);

  const [x, y] = [xs, ys].map(([start, end]) => new Bokeh.Range1d({ start, end }));
  function reset() {
    const scale = Math.max((xs[1] - xs[0]) / WIDTH, (ys[1] - ys[0]) * aspect / HEIGHT);
    move(x, (xs[0] + xs[1]) / 2, scale * WIDTH / span(x));
    move(y, (ys[0] + ys[1]) / 2, scale * HEIGHT / aspect / span(y));
  }
  reset();

  const wheel = new Bokeh.WheelZoomTool({ zoom_on_axis: false });
  const plot = newPlot({
    x_range: x, y_range: y, frame_width: WIDTH, frame_height: HEIGHT, min_border_left: 52, min_border_top: 4,
    x_axis_label: origin ? literal(`arcsec west of star ${origin.id}`) : "x (spaxels)",
    y_axis_label: origin ? "arcsec north" : "y (spaxels)",
    tools: ["pan", wheel, new Bokeh.BoxZoomTool({ match_aspect: true }), "reset"],
    active_scroll: wheel, background_fill_color: image ? "#dfe7ee" : "white",
  });
  for (const grid of plot.grids) grid.visible = !image;

  let showLayer, readImage = () => [];
  if (image) {
    const { ndarray } = Bokeh.require("core/util/ndarray");
    const [rows, columns] = image.shape.map((side) => Math.ceil(side / image.binning));
    const layers = { data: image.data, model: image.data.map((value, i) => value - image.residual[i]), residual: image.residual };
    const pixels = source({ image: [] }), mapper = new Bokeh.LinearColorMapper({ palette: ["white"], nan_color: "#dfe7ee" });
    plot.image({
      image: column("image"), x: -0.5, y: -0.5, dw: columns * image.binning, dh: rows * image.binning,
      source: pixels, color_mapper: mapper,
    });
    showLayer = (name) => {
      const { palette, low, high, width } = name === "residual" ? image.residualStretch : image.stretch;
      const stretch = (value) => Math.asinh(value / width);
      mapper.setv({ palette, low: stretch(low), high: stretch(high) });
      const values = layers[name].map(stretch);
      pixels.data = { image: [ndarray(values, { dtype: "float32", shape: [rows, columns] })] };
      const [bar, labels] = byId("colours").children;
      bar.style.background = `linear-gradient(to right, ${palette})`;
      labels.replaceChildren(...[0, 0.5, 1].map((share) => element("span", {},
        significant(width * Math.sinh(mapper.low + share * (mapper.high - mapper.low)), 2), share === 0.5 && data.unit ? ` (${data.unit})` : "")));
    };
    readImage = (across, up) => {
      const [i, j] = [across, up].map(Math.round);
      if (!(i >= 0 && j >= 0 && i < image.shape[1] && j < image.shape[0])) return [];
      const at = Math.floor(j / image.binning) * columns + Math.floor(i / image.binning);
      const values = Object.entries(layers).map(([name, own]) => `${name} ${significant(own[at], 4)}`);
      return [`x ${i}, y ${j}${skyWords(i, j)}`, element("br"), Number.isNaN(image.data[at]) ? "no data" : values.join(", ")];
    };
    byId("layers").onchange = (event) => showLayer(event.target.value);
    showLayer("data");
  }
  byId("layers").hidden = byId("colours").hidden = !image;

  function skyAt(i, j) {
    const [a, b, c] = image.sky.matrix.map((row) => row[0] * i + row[1] * j + row[2]);
    return [(Math.atan2(b, a) * 180 / Math.PI + 360) % 360, Math.atan2(c, Math.hypot(a, b)) * 180 / Math.PI];
  }

  function skyWords(i, j) {
    if (!image.sky) return "";
    const [longitude, latitude] = skyAt(i, j);
    const words = image.sky.equatorial ? equatorial(longitude, latitude)
      : `l ${fixed(longitude, 6)}\u00b0, b ${fixed(latitude, 6)}\u00b0`;
    return `; ${words} by the header`;
  }

  if (image?.sky?.equatorial) {
    // The gradients of declination and right ascension, on the screen.
    const [here, right, above] = [[0, 0], [1, 0], [0, 1]].map((place) => skyAt(...place));
    const change = (to, n) => (to[n] - here[n] + 540) % 360 - 180;
    byId("compass").innerHTML = ["E", "N"].map((letter, n) => {
      const angle = Math.atan2(change(above, n) / aspect, change(right, n)), [dx, dy] = [Math.cos(angle), -Math.sin(angle)];
      return `<path d="M0 0L${14 * dx} ${14 * dy}" stroke="black"/><text x="${21 * dx}" y="${21 * dy + 4}">${letter}</text>`;
    }).join("");
    byId("compass").removeAttribute("hidden");
  }

  const size = Math.max(4, Math.min(14, 170 / Math.sqrt(stars.length)));
  const mark = (list, look) => plot.scatter({
    x: column("x"), y: column("y"), source: source(places(list)), size, fill_color: null, ...look,
  });
  const has = (name) => (star) => flagsIn(star.flags, data.starFlags).some((flag) => flag[1] === name);
  const groups = [
    [stars.filter((star) => !has("FOUND")(star)), BLUE, "circle", "\u25cb", "from the catalogue"],
    [stars.filter(has("FOUND")), GREEN, "diamond", "\u25c7", "detected in the cube"],
    [skipped, PINK, "cross", "+", "with no spectrum"],
  ];
  const marks = groups.map(([list, line_color, marker]) => mark(list, { line_color, marker }));
  const rival = mark([], { size: 18, line_color: RED, line_width: 2, marker: "square" });
  const ring = mark([], { size: 22, line_color: AMBER, line_width: 3 });
  function showMarks() {
    marks.forEach((own, n) => { own.visible = byId(n < 2 ? "show-stars" : "show-skipped").checked; });
    const keys = groups.filter(([list], n) => list.length && marks[n].visible)
      .map(([list, colour, , sign, words]) => [colour, sign, `${list.length.toLocaleString("en")} ${words}`]);
    keys.push([AMBER, "\u25ef", "chosen"]);
    if (stars.some((star) => star.blend_id)) keys.push([RED, "\u25a1", "its worst neighbour"]);
    byId("legend").replaceChildren(...keys.map(([colour, sign, words]) =>
      element("span", { style: "display: inline-block; margin-right: .8em" }, coloured(colour, sign), ` ${words}`)));
  }
  byId("show-stars").onchange = byId("show-skipped").onchange = showMarks;
  byId("show-skipped").parentElement.hidden = !skipped.length;
  showMarks();

  // The star of least `cost`, a function of its offset on the screen from (across, up).
  function nearest(across, up, cost, limit = Infinity) {
    let best = null;
    for (const star of byId("show-skipped").checked ? everyStar : stars) {
      const own = cost((star.across - across) * WIDTH / span(x), (star.up - up) * HEIGHT / span(y));
      if (own < limit) [best, limit] = [star, own];
    }
    return best;
  }
  // Within a wide star, a click need not be near its centre on the screen.
  const under = (event) => within(x, event.x) && within(y, event.y)
    ? nearest(event.x, event.y, Math.hypot, Math.max(REACH, 1.5 * WIDTH / span(x))) : null;
  const report = (across, up, star) => byId("field-readout").replaceChildren(
    ...readImage(across, up), star ? `${image ? "; " : ""}star ${star.id}` : "");

  plot.on_event("tap", (event) => under(event) && choose(under(event)));
  plot.on_event("mousemove", (event) => report(event.x, event.y, under(event)));
  plot.on_event("reset", reset);
  onKeys(byId("field"), {
    step(dx, dy) {
      const next = nearest(chosen.across, chosen.up, (right, above) => {
        const ahead = right * dx + above * dy;
        return ahead > 0 ? ahead + 2 * Math.abs(right * dy - above * dx) : Infinity;
      });
      if (next) choose(next);
      report(chosen.across, chosen.up, chosen);
    },
    pan(dx, dy) { move(x, middle(x) + dx * span(x) / 4); move(y, middle(y) + dy * span(y) / 4); },
    zoom(factor) { move(x, chosen.across, factor); move(y, chosen.up, factor); },
    reset,
  });

  function show(star, neighbour) {
    ring.data_source.data = places([star]);
    rival.data_source.data = places(neighbour ? [neighbour] : []);
    if (Number.isFinite(star.across + star.up) && !(within(x, star.across) && within(y, star.up))) {
      move(x, star.across);
      move(y, star.up);
    }
  }

  return { plot, ring, rival, show, view: Bokeh.Plotting.show(plot, "#field") };
})();
