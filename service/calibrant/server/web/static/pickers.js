"use strict";

// The role of each column. Picks follow a column's name, from one file or visit to the next.
const picks = JSON.parse(sessionStorage.getItem("picks") ?? "{}");
const pickers = () => [...document.querySelectorAll("select[data-column]")];
const partsOf = (picker) => picker.dataset.column.match(/^(.*?)(\d+)$/) ?? picker.dataset.column.match(/^(.+[_.])[^_.]+$/) ?? [];

function keyOf(picker) {
  const twins = pickers().filter((other) => other.dataset.column === picker.dataset.column);
  return `${twins.indexOf(picker)} of ${twins.length}: ${picker.dataset.column}`;
}

function remember(...changed) {
  for (const picker of changed) picks[keyOf(picker)] = picker.value;
  sessionStorage.setItem("picks", JSON.stringify(picks));
}

function restorePicks(onChange) {
  for (const picker of pickers()) picker.value = picks[keyOf(picker)] ?? picker.value;
  for (const [prefix, family] of Map.groupBy(pickers(), (picker) => partsOf(picker)[1])) {
    if (!prefix || family.length < 3) continue;
    const role = /^(label|y|target|true)/i.test(prefix) ? "label" : "score";
    const names = `${family[0].dataset.column} to ${family.at(-1).dataset.column}`;
    const button = add(document.getElementById("together"), "button", { type: "button", className: "button quiet" });
    button.textContent = `Mark ${names} as ${family.length} ${role}s`;
    button.addEventListener("click", () => {
      for (const picker of family) picker.value = role;
      if (/logit/i.test(prefix)) document.querySelector("[name=score_type]").value = "logit";
      remember(...family);
      onChange();
    });
  }
}

function addColumns(query) {
  for (const [role, marked] of Map.groupBy(pickers().filter((picker) => picker.value), (picker) => picker.value)) {
    for (const picker of marked) query.append(`${role}_column`, `#${picker.dataset.position}`);
  }
  // What is set to Ignore stays unread, whatever its name.
  for (const { value } of pickers()[0]?.options ?? []) {
    if (value && !["score", "label"].includes(value) && !query.has(`${value}_column`)) query.set(`${value}_column`, "");
  }
  return query.has("score_column") && (query.has("label_column") || query.has("positives_column"));
}
