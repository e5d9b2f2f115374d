// The list of records, a page at a time, under a heading for each check of each subject.
const PAGE = 100;
const FACTS = [
  "case", "expected", "observed", "error", "bound", "bias", "time", "first call", "peak memory",
  "diagnosis", "trace", "known",
];

// The groups are in order of seriousness, as `found` is. It lists far enough to include `opened`.
function drawList(found, where, opened) {
  const heading = ({ outcome, subject, construction, check }) => [outcome, subject, construction, check].join("\n");
  const groups = Map.groupBy(found, heading);
  const ordered = [...groups.values()].flat();
  let done = 0;
  const extend = (until) => {
    const lines = ordered.slice(done, until).flatMap((record) => {
      const group = groups.get(heading(record));
      return record === group[0] ? [groupHeading(group), recordLine(record)] : [recordLine(record)];
    });
    for (const line of lines) byId("list").append(line);
    done = until;
    byId("more").hidden = done >= ordered.length;
    return lines;
  };
  byId("count").textContent = counted(found.length) + where;
  byId("list").replaceChildren();
  byId("listing").scrollTop = 0;
  byId("more").onclick = () => extend(done + PAGE).find((line) => line.dataset.record).firstChild.focus();
  extend(Math.max(PAGE, 1 + ordered.findLastIndex((record) => opened.includes(record.id))));
}

function groupHeading(group) {
  const { outcome, subject, construction, check } = group[0];
  return element(
    "h4",
    {},
    coloured(element("span", {}, outcome), outcome),
    ` ${subject} ${construction}/${check} `,
    element("span", { className: "muted" }, counted(group.length)),
  );
}

function recordLine(record) {
  const remarks = [record.diagnosis, record.bias].filter(Boolean).join("; ");
  const summary = element(
    "summary",
    {},
    `${record.quantity || record.check} `,
    element("span", { className: "muted" }, record.case),
    element("span", { className: "remarks" }, remarks),
  );
  const facts = FACTS.filter((name) => record[name]).flatMap((name) => [
    element("dt", {}, name),
    element("dd", {}, record[name]),
  ]);
  if (record.rerun) facts.push(element("dt", {}, "rerun"), rerunCommand(record.rerun));
  const line = element("details", {}, summary, element("dl", {}, ...facts));
  line.dataset.record = record.id;
  return line;
}

function rerunCommand(text) {
  const command = element("code", { className: "rerun" }, text);
  const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
  button.onclick = () => {
    // navigator.clipboard does not exist on a page that is served over plain HTTP.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
  button.onblur = () => (button.textContent = "Copy");
  return element("dd", {}, command, button);
}
