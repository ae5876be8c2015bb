// The pair browser. The data's text only ever becomes text nodes, never markup.
"use strict";

const PAGE = 10;
const { kinds, reasons } = JSON.parse(document.getElementById("words").textContent);
const FILTERS = {
  finding: (row) => Object.keys(row.faults),
  source: (row) => [row.source],
  model: (row) => row.responses.map((response) => response.model),
  split: (row) => [row.split],
};

const count = (number) => number.toLocaleString("en-US");
const short = (score) => String(Number(score.toPrecision(4)));
const spaced = (name) => name.replaceAll("_", " ");
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flat().filter(Boolean));
  return element;
}

// `text` with what `pattern` matches marked.
function marked(text, pattern) {
  return pattern ? text.split(pattern).map((part, n) => (n % 2 ? make("mark", "", part) : part)) : [text];
}

function textBox(text, pattern) {
  const box = make("div", "text", text?.trim() ? marked(text, pattern) : make("i", "muted", "empty"));
  box.dir = "auto";
  return box;
}

function notesOf(response) {
  const notes = [...Object.entries(response.rationales), ["critique", response.critique], ["error", response.error]];
  return notes.filter(([, text]) => text);
}

function responseView(response, pattern) {
  const score = "score" in response && make("b", "", short(response.score));
  const facts = joined(response.model, response.principle, `${count(response.characters)} characters`);
  const ratings = [...Object.entries(response.ratings), ["overall", "overall" in response ? short(response.overall) : null]]
    .filter(([, rating]) => rating != null)
    .map(([aspect, rating]) => make("span", "chip", `${spaced(aspect)} `, make("b", "", rating)));
  const notes = notesOf(response);
  const why = make("details", "why", make("summary", "", "The judge's reasons"));
  why.append(...notes.map(([name, text]) => make("p", "", make("b", "", `${spaced(name)}: `), marked(text, pattern))));
  why.open = Boolean(response.error || why.querySelector("mark"));
  return make(
    "div",
    `response ${response.role.split(" ")[0].toLowerCase()}`,
    make("h3", "", make("span", "", response.role), score),
    make("p", "muted facts", facts),
    textBox(response.text, pattern),
    ratings.length > 0 && make("div", "chips", ratings),
    notes.length > 0 && why,
  );
}

function rowView(row, pattern) {
  const pairing = row.unpaired
    ? `no pair: ${reasons[row.unpaired] ?? "the build dropped it"}`
    : row.pairs > 1 && `the first of its ${count(row.pairs)} pairs`;
  const faults = Object.entries(row.faults).map(([kind, note]) =>
    make("p", kinds[kind].severe ? "fault severe" : "fault", make("b", "", `${kinds[kind].title}: `), note),
  );
  const turns = row.history.map(([role, text]) => make("div", "turn", make("b", "", role), textBox(text, pattern)));
  return make(
    "article",
    "row",
    make("p", "muted facts", marked(joined(row.place, row.id && `id ${row.id}`, row.source, row.split, pairing), pattern)),
    faults,
    row.earlier_turns > 0 && make("p", "muted facts", `${count(row.earlier_turns)} earlier turns are left out.`),
    turns,
    !row.faults.unreadable && make("div", "prompt", textBox(row.prompt, pattern)),
    make("div", "responses", row.responses.map((response) => responseView(response, pattern))),
  );
}

function textsOf(row) {
  const responses = row.responses.flatMap((response) => [response.text, ...notesOf(response).map(([, text]) => text)]);
  return [row.place, row.id, row.prompt, ...row.history.map(([, text]) => text), ...responses].filter(Boolean);
}

function start(main) {
  const find = (selector) => main.querySelector(selector);
  const rows = JSON.parse(find("script").textContent);
  const [search, list, more] = ["input", ".rows", ".more"].map(find);
  const selects = [...main.querySelectorAll("select")];
  let matches, pattern;

  function showMore() {
    const shown = list.childElementCount;
    list.append(...matches.slice(shown, shown + PAGE).map((row) => rowView(row, pattern)));
    more.hidden = list.childElementCount >= matches.length;
  }

  function update(first) {
    const words = search.value.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
    pattern = words ? new RegExp(`(${words})`, "i") : null;
    matches = rows.filter(
      (row) =>
        selects.every(({ name, value }) => !value || FILTERS[name](row).includes(value)) &&
        (!pattern || textsOf(row).some((text) => pattern.test(text))),
    );
    matches.sort((a, b) => (b.number === first) - (a.number === first));
    find(".status").textContent = `${count(matches.length)} of ${count(rows.length)} rows`;
    list.replaceChildren();
    showMore();
  }

  for (const select of selects) {
    const values = new Set(rows.flatMap(FILTERS[select.name]).filter(Boolean));
    const isFinding = select.name === "finding";
    const ordered = isFinding ? Object.keys(kinds).filter((kind) => values.has(kind)) : [...values].sort();
    select.append(...ordered.map((value) => new Option(isFinding ? kinds[value].title : value, value)));
    select.hidden = values.size < (isFinding ? 1 : 2);
  }
  for (const button of main.querySelectorAll(".finding button")) {
    button.addEventListener("click", () => {
      for (const control of [search, ...selects]) control.value = "";
      find("[name=finding]").value = button.closest(".finding").dataset.kind;
      update(Number(button.dataset.row));
      find(".browser").scrollIntoView();
    });
  }
  find(".controls").addEventListener("input", () => update());
  more.addEventListener("click", showMore);
  update();
}

const mains = [...document.querySelectorAll("main")];
const tabs = [...document.querySelectorAll("nav button")];
mains.forEach(start);
for (const tab of tabs) {
  tab.addEventListener("click", () =>
    tabs.forEach((other, n) => {
      other.setAttribute("aria-pressed", other === tab);
      mains[n].hidden = other !== tab;
    }),
  );
}
