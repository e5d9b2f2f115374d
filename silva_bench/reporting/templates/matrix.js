// The verdict matrix and its list of records. Data only ever becomes text nodes, never markup.
// Only a bounded part is built, so that the page stays quick however many records it holds.
const PAGE = 100, MAX_SUBJECTS = 30, MAX_PROBLEMS = 300;
const CHOICES = ["subject", "construction", "problem", "check"];
const SHOWN = ["expected", "observed", "error", "bound", "seconds", "diagnosis", "trace", "known", "rerun"];
const SEARCHED = [...CHOICES, "quantity", "case", "diagnosis"];

const byId = (id) => document.getElementById(id);
const filters = byId("filters").elements;
const count = (number) => number.toLocaleString("en");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function unpack() {
  const packed = await fetch(`data:application/gzip;base64,${byId("data").textContent}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const { outcomes, failing, columns, texts, rows } = await unpack();
const records = rows.map((row) => {
  const record = {};
  columns.forEach((name, index) => (record[name] = texts[row[index]]));
  record.rank = outcomes.indexOf(record.outcome);
  return record;
});
const subjects = [...new Set(records.map((record) => record.subject))];
records.sort((a, b) => a.rank - b.rank);

function matches() {
  const chosen = CHOICES.filter((name) => filters[name].value).map((name) => [name, filters[name].value]);
  const outcome = filters.outcome.value;
  const wanted = outcome === "failing" ? failing : outcome ? [outcome] : outcomes;
  const words = filters.text.value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (record) => (record.text ??= SEARCHED.map((name) => record[name]).join(" ").toLowerCase());
  return records.filter(
    (record) =>
      wanted.includes(record.outcome) &&
      chosen.every(([name, value]) => record[name] === value) &&
      words.every((word) => text(record).includes(word)),
  );
}

function refresh() {
  const matching = matches();
  drawMatrix(matching);
  list(matching, "");
}

// `matching` has the worst records first, so whatever has to be left out is the least serious.
function drawMatrix(matching) {
  const present = [...new Set(matching.map((record) => record.subject))];
  const kept = new Set(present.slice(0, MAX_SUBJECTS));
  const shown = subjects.filter((subject) => kept.has(subject));
  const problems = [...Map.groupBy(matching, (record) => `${record.construction}\0${record.row}`)];
  const lines = problems.slice(0, MAX_PROBLEMS).sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  const bodies = [...Map.groupBy(lines.map(([, line]) => line), (line) => line[0].construction)].map(
    ([construction, group]) =>
      element(
        "tbody",
        {},
        element("tr", {}, element("th", { scope: "rowgroup" }, construction)),
        ...group.map((line) => matrixRow(line, shown)),
      ),
  );
  const headers = shown.map((subject) => element("th", { scope: "col", title: subject }, subject));
  byId("matrix").replaceChildren(element("thead", {}, element("tr", {}, element("th", {}), ...headers)), ...bodies);
  const cut = present.length > MAX_SUBJECTS || problems.length > MAX_PROBLEMS;
  byId("matrix-note").textContent = cut
    ? `The worst ${shown.length} of ${count(present.length)} subjects and ${lines.length} of ` +
      `${count(problems.length)} problems are shown. Filter to see the others.`
    : "";
}

function matrixRow(line, shown) {
  const cells = Map.groupBy(line, (record) => record.subject);
  return element(
    "tr",
    {},
    element("th", { scope: "row", title: line[0].row }, line[0].row),
    ...shown.map((subject) => element("td", {}, cells.has(subject) ? matrixCell(cells.get(subject)) : "")),
  );
}

function matrixCell(cell) {
  const { outcome, subject, construction, row } = cell[0];
  const tally = [...Map.groupBy(cell, (record) => record.outcome)];
  const [[, worst]] = tally;
  // "12/13 pass" would read as one failure, when the rest was only capped or not offered.
  const partly = worst.length < cell.length && outcome !== "pass";
  const share = count(worst.length) + (partly ? `/${count(cell.length)}` : "");
  const title = tally.map(([name, same]) => `${count(same.length)} ${name}`).join(", ");
  const button = element("button", { type: "button", title }, `${share} ${outcome}`);
  button.dataset.outcome = outcome;
  button.onclick = () => {
    byId("matrix").querySelector("[aria-pressed]")?.removeAttribute("aria-pressed");
    button.ariaPressed = "true";
    list(cell, ` of ${subject} on ${construction}: ${row}`);
    byId("records").scrollIntoView({ block: "nearest" });
  };
  return button;
}

function list(found, where) {
  const addPage = () => {
    const done = byId("list").childElementCount;
    byId("list").append(...found.slice(done, done + PAGE).map(recordLine));
    byId("more").hidden = done + PAGE >= found.length;
  };
  byId("count").textContent = `${count(found.length)} record${found.length === 1 ? "" : "s"}${where}`;
  byId("list").replaceChildren();
  byId("listing").scrollTop = 0;
  byId("more").onclick = addPage;
  addPage();
}

function recordLine(record) {
  const badge = element("span", {}, record.outcome);
  badge.dataset.outcome = record.outcome;
  const summary = element(
    "summary",
    {},
    badge,
    " ",
    element("b", {}, record.subject),
    ` ${record.check}${record.quantity && ": "}${record.quantity} `,
    element("span", { className: "muted" }, `${record.construction} ${record.problem}, ${record.case}`),
  );
  const facts = SHOWN.filter((name) => record[name]).flatMap((name) => [
    element("dt", {}, name),
    element("dd", { className: name }, record[name]),
  ]);
  return element("details", {}, summary, element("dl", {}, ...facts));
}

for (const name of [...CHOICES, "outcome"]) {
  const values = [...new Set(records.map((record) => record[name]))].filter(Boolean);
  for (const value of name === "outcome" ? values : values.sort()) filters[name].add(new Option(value, value));
}
byId("filters").oninput = refresh;
byId("filters").onsubmit = (event) => event.preventDefault();
// The fields are cleared only after this event.
byId("filters").onreset = () => setTimeout(refresh);
for (const link of document.querySelectorAll("#problems a")) {
  link.onclick = () => {
    for (const name of [...CHOICES, "text"]) filters[name].value = link.dataset[name] ?? "";
    filters.outcome.value = "failing";
    refresh();
    byId("list").firstElementChild.open = true;
  };
}
refresh();
