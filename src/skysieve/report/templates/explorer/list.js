// The table of stars: sorted, searched and paged. Those with no spectrum come last.
const list = (() => {
  const PAGE = 8, table = byId("stars"), body = table.tBodies[0];
  const words = (star) => star.reason ? [[star.reason, data.reasons[star.reason]]]
    : flagsIn(star.flags, data.starFlags).map(([, name, meaning]) => [name, meaning]);
  for (const star of everyStar) star.words = words(star).map(([name]) => name).join(" ");
  const number = (key, digits) => (star) => [fixed(star[key], digits)];
  const COLUMNS = [
    ["id", "id", (star) => [star.id]],
    ["x", "x", number("x", 1)],
    ["y", "y", number("y", 1)],
    ["magnitude", "mag", number("mag", 2)],
    ["signal-to-noise", "snr", number("snr", 1)],
    ["worst blend", "blend_correlation", (star) => [fixed(star.blend_id ? star.blend_correlation : NaN, 2)]],
    ["flags", "words", (star) => [
      star.reason ? "no spectrum: " : "",
      ...words(star).flatMap(([name, title]) => [element("abbr", { title }, name), " "]),
    ]],
  ].filter(([, key]) => key === "words" || key in data.stars);
  const order = [...everyStar], collator = new Intl.Collator("en", { numeric: true });
  let matches = order, first = 0;

  // The very id first, then ids that begin so, then those that hold it, then flags and reasons.
  function search() {
    const typed = byId("search").value.trim(), wanted = typed.toLowerCase(), ranks = [[], [], [], [], []];
    for (const star of wanted ? order : []) {
      const id = star.id.toLowerCase();
      const rank = star.id === typed ? 0 : id === wanted ? 1 : id.startsWith(wanted) ? 2 : id.includes(wanted) ? 3
        : star.words.toLowerCase().includes(wanted) ? 4 : -1;
      ranks[rank]?.push(star);
    }
    matches = wanted ? ranks.flat() : order;
    turnTo(0);
  }

  function sortBy(key, direction) {
    const text = key === "id" || key === "words", unknown = (star) => !text && !Number.isFinite(star[key]);
    order.sort((a, b) => Boolean(a.reason) - Boolean(b.reason) || unknown(a) - unknown(b)
      || direction * (text ? collator.compare(a[key], b[key]) : a[key] - b[key]) || 0);
    COLUMNS.forEach(([, own], n) => {
      table.tHead.rows[0].cells[n].ariaSort = own !== key ? null : direction > 0 ? "ascending" : "descending";
    });
    search();
  }

  function turnTo(place) {
    if (place < 0 || (place && place >= matches.length)) return;
    first = place - place % PAGE;
    const shown = matches.slice(first, first + PAGE);
    body.replaceChildren(...shown.map((star) => element("tr", { tabIndex: 0, star },
      ...COLUMNS.map(([, , cell]) => element("td", {}, ...cell(star))))));
    const lacking = matches.filter((star) => star.reason).length;
    byId("position").textContent = !matches.length ? "No star in or near the field has that id, flag or reason."
      : `${first + 1} to ${first + shown.length} of ${counted(matches.length, "star")}`
        + (lacking ? `; ${lacking.toLocaleString("en")} with no spectrum` : "");
    // Not `disabled`, which would drop the keyboard's focus.
    byId("previous").ariaDisabled = String(first === 0);
    byId("next").ariaDisabled = String(first + shown.length === matches.length);
    highlight();
  }

  function highlight() {
    for (const row of body.rows) row.ariaCurrent = String(row.star === chosen);
  }

  function show(star) {
    if (!matches.includes(star)) {
      byId("search").value = "";
      search();
    }
    const place = matches.indexOf(star);
    place >= first && place < first + PAGE ? highlight() : turnTo(place);
  }

  body.onclick = (event) => {
    const row = event.target.closest("tr");
    if (row) choose(row.star);
  };
  body.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, Enter: 0, " ": 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    const place = Math.max(0, Math.min(first + event.target.sectionRowIndex + step, matches.length - 1));
    choose(matches[place]);
    body.rows[place - first].focus();
  };
  byId("search").oninput = search;
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter" && matches.length) choose(matches[0]);
  };
  byId("previous").onclick = () => turnTo(first - PAGE);
  byId("next").onclick = () => turnTo(first + PAGE);
  for (const [heading, key] of COLUMNS) {
    const cell = element("th", { scope: "col" }, element("button", {}, heading));
    cell.onclick = () => sortBy(key, cell.ariaSort === "ascending" ? -1 : 1);
    table.tHead.rows[0].append(cell);
  }

  return { show, start() { sortBy("snr", -1); return order[0]; } };
})();
