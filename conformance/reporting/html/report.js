"use strict";
// Text from the report only ever goes into the page through textContent.
const PAGE = 100;
const table = JSON.parse(document.getElementById("table").textContent);
const form = document.querySelector(".filters");
const more = document.getElementById("more");
const engineSets = table.engineSets.map((set) => set.map((number) => table.engines[number]));
const engineTexts = engineSets.map((set) => set.join(" ").toLowerCase());
const cases = table.rows
  .map(([id, status, op, type, checks, error, engineSet, causes, notes]) => ({
    id, status, op, type, checks, error, engineSet, causes, notes,
    rank: table.statuses.indexOf(status),
    text: [id, ...notes].join(" ").toLowerCase(),
  }))
  .sort((one, other) => one.rank - other.rank || other.error - one.error);
let limit = PAGE;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function rowOf(one) {
  const quoted = "'" + one.id.replaceAll("'", "'\\''") + "'";
  const details = element("details", "",
    element("summary", "", element("code", "", one.id)),
    ...one.notes.map((note) => element("p", "", note)),
    element("code", "command", `${table.rerun} --select ${quoted}`));
  const error = one.error === null ? "" : one.error >= 1e30 ? "∞" : String(Number(one.error.toPrecision(3)));
  const cells = [element("span", `badge ${one.status}`, one.status), details, one.type, one.checks, error];
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

function draw() {
  const wanted = Object.fromEntries(new FormData(form));
  const words = wanted.search.toLowerCase().split(/\s+/).filter(Boolean);
  const found = cases.filter((one) =>
    ["status", "op", "type"].every((name) => !wanted[name] || one[name] === wanted[name])
    && (!wanted.engine || engineSets[one.engineSet].includes(wanted.engine))
    && (!wanted.cause || one.causes.includes(Number(wanted.cause)))
    && words.every((word) => one.text.includes(word) || engineTexts[one.engineSet].includes(word)));
  document.getElementById("rows").replaceChildren(...found.slice(0, limit).map(rowOf));
  document.getElementById("count").textContent =
    `${found.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} cases, worst first`;
  more.hidden = found.length <= limit;
}

function filterBy(values) {
  for (const field of form.querySelectorAll("[name]")) field.value = values[field.name] ?? "";
  limit = PAGE;
  draw();
}

for (const name of ["status", "op", "type", "engine"]) {
  const values = name === "engine" ? table.engines : [...new Set(cases.map((one) => one[name]))].sort();
  form.elements[name].append(...values.filter(Boolean).map((value) => new Option(value, value)));
}
form.addEventListener("input", () => { limit = PAGE; draw(); });
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => filterBy({}));
more.addEventListener("click", () => { limit += 5 * PAGE; draw(); });
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-status], [data-cause], [data-engine]");
  if (!button) return;
  filterBy(button.dataset);
  document.getElementById("cases").scrollIntoView();
});
draw();
