// The address, `#SECTION?FILTERS&cell=…&record=…`, is the page's only state: controls change it, and
// `draw` follows it. It is all in the fragment, since a host may sign or drop a query.
const FILTERS = [...CHOICES, "outcome", "text"];
const fields = byId("filters").elements;
const drawn = {};

function readAddress() {
  const [section, ...query] = location.hash.slice(1).split("?");
  return { section, view: new URLSearchParams(query.join("?")) };
}

const addressOf = (section, view) => `#${section}${view.size ? "?" : ""}${view}`;

function go(section, view, { replace = false } = {}) {
  const address = addressOf(section, view);
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  draw(view);
}

// What has not changed is left alone, so that it keeps its focus and its place.
function draw(view) {
  const filters = JSON.stringify(FILTERS.map((name) => view.get(name)));
  const cell = view.get("cell"), opened = view.getAll("record");
  const lines = () => [...byId("list").querySelectorAll("details")];
  const unlisted = opened.some((id) => !lines().some((line) => line.dataset.record === id));
  for (const name of FILTERS) {
    if (fields[name].value !== (view.get(name) ?? "")) fields[name].value = view.get(name) ?? "";
  }
  if (filters !== drawn.filters) drawMatrix((drawn.matching = matches(view)));
  if (filters !== drawn.filters || cell !== drawn.cell || unlisted) {
    const [subject, construction, row] = cell?.split("\n") ?? [];
    const found = drawn.matching.filter((record) => !cell || record.cell === cell);
    drawList(found, cell ? ` of ${subject} on ${construction}: ${row}` : "", opened);
  }
  Object.assign(drawn, { filters, cell });
  markCell(cell);
  for (const line of lines()) line.open = opened.includes(line.dataset.record);
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("href", addressOf(link.hash.slice(1).split("?")[0], view));
  }
}

// On loading, on following a link, and on Back and Forward.
function arrive() {
  const { section, view } = readAddress();
  draw(view);
  if (section === "records") showRecords();
  else byId(section)?.scrollIntoView();
}

function showRecords() {
  const target = [...byId("list").querySelectorAll("[open] > summary")].at(-1) ?? byId("count");
  target.focus({ preventScroll: true });
  byId("records").scrollIntoView({ block: "nearest" });
  target.parentNode.scrollIntoView({ block: "nearest" });
}

for (const name of [...CHOICES, "outcome"]) {
  const values = [...new Set(records.map((record) => record[name]))].filter(Boolean);
  for (const value of name === "outcome" ? values : values.sort()) fields[name].add(new Option(value, value));
}
byId("filters").oninput = (event) => {
  const chosen = FILTERS.map((name) => [name, fields[name].value]).filter(([, value]) => value);
  // A search is one step for Back, not one for each letter.
  const replace = event.target === fields.text && drawn.typedAt === location.hash;
  go("verdicts", new URLSearchParams(chosen), { replace });
  drawn.typedAt = event.target === fields.text ? location.hash : null;
};
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onreset = () => go("verdicts", new URLSearchParams());
byId("matrix").onclick = (event) => {
  if (!event.target.matches("button")) return;
  const { view } = readAddress();
  view.delete("record");
  view.set("cell", event.target.value);
  go("records", view);
  showRecords();
};
// `toggle` does not bubble. It also follows the changes that `draw` makes, which are in the address already.
byId("list").addEventListener(
  "toggle",
  ({ target: { open, isConnected, dataset } }) => {
    const { view } = readAddress();
    if (!isConnected || open === view.has("record", dataset.record)) return;
    view[open ? "append" : "delete"]("record", dataset.record);
    go("records", view);
  },
  { capture: true },
);
onhashchange = arrive;
// A link to the present address changes nothing, but should still lead there.
onclick = (event) => {
  if (event.target.closest("a")?.hash === location.hash) arrive();
};
arrive();
