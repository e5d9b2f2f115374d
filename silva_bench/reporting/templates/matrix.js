// The verdict matrix. Only a bounded part is built, so that the page stays quick however many records it holds.
const MAX_SUBJECTS = 30, MAX_PROBLEMS = 300;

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
        element("tr", {}, element("th", { scope: "rowgroup", className: "name" }, construction)),
        ...group.map((line) => matrixRow(line, shown)),
      ),
  );
  const headers = shown.map((subject) => element("th", { scope: "col", title: subject }, subject));
  const head = element("thead", {}, element("tr", {}, element("th", { className: "name" }), ...headers));
  byId("matrix").replaceChildren(head, ...bodies);
  makeTabStop(byId("matrix").querySelector("button"));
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
    element("th", { scope: "row", className: "name" }, line[0].row),
    ...shown.map((subject) => element("td", {}, cells.has(subject) ? matrixCell(cells.get(subject)) : "")),
  );
}

function matrixCell(cell) {
  const { outcome } = cell[0];
  const tally = [...Map.groupBy(cell, (record) => record.outcome)];
  const [[, worst]] = tally;
  // "12/13 pass" would read as one failure, when the rest was only capped or not offered.
  const partly = worst.length < cell.length && outcome !== "pass";
  const share = count(worst.length) + (partly ? `/${count(cell.length)}` : "");
  const title = tally.map(([name, same]) => `${count(same.length)} ${name}`).join(", ");
  const properties = { type: "button", title, value: cell[0].cell, tabIndex: -1 };
  return coloured(element("button", properties, `${share} ${outcome}`), outcome);
}

// The whole matrix is one stop for Tab, so that the records come next however many cells there are.
const tabStop = () => byId("matrix").querySelector("button[tabindex='0']");

function makeTabStop(button) {
  tabStop()?.setAttribute("tabindex", -1);
  button?.setAttribute("tabindex", 0);
}

function markCell(chosen) {
  for (const button of byId("matrix").querySelectorAll("button")) {
    button.ariaPressed = button.value === chosen;
    if (button.value === chosen) makeTabStop(button);
  }
}

// Sideways is in reading order, which also reaches a cell that is alone in its row and its column.
function neighbour(button, key) {
  const all = [...byId("matrix").querySelectorAll("button")];
  const column = all.filter((other) => other.parentNode.cellIndex === button.parentNode.cellIndex);
  const beside = (line, step) => line[line.indexOf(button) + step] ?? button;
  return {
    ArrowLeft: beside(all, -1),
    ArrowRight: beside(all, 1),
    ArrowUp: beside(column, -1),
    ArrowDown: beside(column, 1),
    Home: all[0],
    End: all.at(-1),
  }[key];
}

byId("matrix").onkeydown = (event) => {
  // Alt with an arrow is the browser's Back and Forward.
  const next = !event.altKey && !event.metaKey && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  makeTabStop(next);
  next.focus();
};
byId("records").onkeydown = (event) => {
  if (event.key === "Escape") tabStop()?.focus();
};
