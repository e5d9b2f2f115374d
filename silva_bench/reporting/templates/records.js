// The records, and which of them a set of filters keeps. The page's four scripts are one module.
// Data only ever becomes text nodes, never markup.
const CHOICES = ["subject", "construction", "problem", "check"];

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const counted = (number) => `${count(number)} record${number === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(made, outcome) {
  made.dataset.outcome = outcome;
  return made;
}

async function unpack() {
  const packed = await fetch(`data:application/gzip;base64,${byId("data").textContent}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
}

const { outcomes, failing, columns, texts, rows } = await unpack();
const repeats = new Map();
const records = rows.map((row) => {
  const record = {};
  columns.forEach((name, index) => (record[name] = texts[row[index]]));
  record.rank = outcomes.indexOf(record.outcome);
  record.title = record.quantity ? `${record.case}: ${record.quantity}` : record.case;
  // Named, not numbered, so that a link still holds when the report is built again from newer runs.
  const repeat = repeats.get(record.title) ?? 0;
  repeats.set(record.title, repeat + 1);
  record.id = repeat ? `${record.title}\n${repeat + 1}` : record.title;
  record.cell = [record.subject, record.construction, record.row].join("\n");
  return record;
});
const subjects = [...new Set(records.map((record) => record.subject))];
records.sort((a, b) => a.rank - b.rank);

// Every name in the form in which the page or the terminal shows it, so that a copy of it is found.
function searched(record) {
  const { outcome, subject, construction, problem, row, check, mode, title, diagnosis, known } = record;
  const names = [outcome, subject, `${construction}/${check}`, problem, row, mode, title, diagnosis, known];
  return (record.text ??= names.join(" ").toLowerCase());
}

function matches(view) {
  const chosen = CHOICES.filter((name) => view.get(name)).map((name) => [name, view.get(name)]);
  const outcome = view.get("outcome");
  const wanted = outcome === "failing" ? failing : outcome ? [outcome] : outcomes;
  // A copy often brings along the quotes or punctuation around it.
  const words = (view.get("text") ?? "").toLowerCase().split(/[\s'",;:…]+/).filter(Boolean);
  return records.filter(
    (record) =>
      wanted.includes(record.outcome) &&
      chosen.every(([name, value]) => record[name] === value) &&
      words.every((word) => searched(record).includes(word)),
  );
}
