// What the two plots share: their look, and zooming by key.
const [BLUE, RED, GREEN, PINK, AMBER] = data.colours;
const column = (field) => ({ field });
const source = (columns) => new Bokeh.ColumnDataSource({ data: columns });
const span = (range) => range.end - range.start;
const middle = (range) => (range.start + range.end) / 2;
const within = (range, value) => value >= range.start && value <= range.end;

// A user's text as a label, with no part of it read as mathematics.
const literal = (text) => text.replaceAll(/[$\\]/g, "$&\u200b");

function newPlot(options) {
  const plot = Bokeh.Plotting.figure({ toolbar_location: "right", reset_policy: "event_only", ...options });
  plot.toolbar.logo = null;
  for (const axis of plot.axes) {
    axis.setv({ axis_label_text_font_style: "normal", axis_label_standoff: 1 });
    axis.formatter.setv({ power_limit_high: 7, precision: "auto" });
  }
  return plot;
}

// Put `centre` in the middle of a range, scaled by `factor`, as far as its limits allow.
function move(range, centre, factor = 1) {
  const [low, high] = range.bounds ?? [-Infinity, Infinity];
  const width = Math.min(Math.max(span(range) * factor, range.min_interval ?? 0), high - low);
  const start = Math.max(low, Math.min(centre - width / 2, high - width));
  range.setv({ start, end: start + width });
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOMS = { "+": 0.5, "=": 0.5, "-": 2 };

function onKeys(frame, { step, pan, zoom, reset }) {
  frame.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) (event.shiftKey ? pan : step)(...ARROWS[event.key]);
    else if (event.key in ZOOMS) zoom(ZOOMS[event.key]);
    else if (event.key === "0") reset();
    else return;
    event.preventDefault();
  };
}
