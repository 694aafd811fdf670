"use strict";

const [form, input, chosen, model, columns, classes, result] = ["upload", "file", "chosen", "model", "columns", "pairing", "result"].map(
  (id) => document.getElementById(id),
);
const root = form.dataset.root;
let file = null;
let fitKey = newKey();
let settled = Promise.resolve(); // the pickers are redrawn one change at a time
let pairedFor = null;
// They outlast a file, so that choosing a corrected one again changes nothing else.
let sheet = null;
const answers = new Map();
const questionOf = (select) => select.parentElement.textContent;

function note(target, kind, textContent) {
  target.replaceChildren();
  add(target, "p", { className: `note ${kind}`, textContent, role: kind === "bad" ? "alert" : "status" });
}

function filled(selector) {
  const fields = [...form.querySelectorAll(selector)].filter((field) => field.value);
  return new URLSearchParams(fields.map((field) => [field.name, field.value]));
}

// The server answers with a piece of the page, in which it has escaped all text.
async function show(response, target) {
  if (!response || response.status >= 502) note(target, "bad", "The service did not answer. Try again: nothing is stored twice.");
  else if (response.status === 401 || response.redirected) location.reload();
  else if (response.ok) target.innerHTML = await response.text();
  else note(target, "bad", (await response.json().catch(() => ({}))).detail ?? `The file was refused (${response.status}).`);
}

function changed(...steps) {
  fitKey = newKey();
  result.replaceChildren();
  for (const step of [...steps, offerMethods]) settled = settled.then(step).catch((error) => note(chosen, "bad", `That did not work: ${error.message}`));
}

async function read() {
  const [picked] = input.files;
  [file, pairedFor] = [null, null];
  for (const part of [columns, classes]) part.replaceChildren();
  if (picked.size > form.dataset.limit) return note(chosen, "bad", `${picked.name} is over the limit of ${Number(form.dataset.limit).toLocaleString("en")} bytes.`);
  file = await readFile(picked);
  chosen.textContent = `Using ${file.name}, as it was at ${new Date().toLocaleTimeString()}.`;
}

async function showColumns() {
  if (!file) return;
  const query = filled("[data-layout]");
  if (sheet && file.whole.type === XLSX) query.set("sheet", sheet);
  await show(await send(`${root}/ui/columns?${query}`, file.head), columns);
  restorePicks(() => changed(showClasses));
}

async function showClasses() {
  const query = filled("[data-layout]");
  const ready = file && addColumns(query) && !form.elements.namedItem("classes").value;
  if (model.value && model.checkValidity()) query.set("model_id", model.value);
  if (!ready) {
    pairedFor = null;
    classes.replaceChildren();
  } else if (pairedFor !== String(query)) {
    pairedFor = String(query);
    for (const select of classes.querySelectorAll("select")) select.disabled = true; // an answer given now would be lost
    await show(await send(`${root}/ui/classes?${query}`, file.head), classes);
    for (const select of classes.querySelectorAll("select")) select.value = answers.get(questionOf(select)) ?? select.value;
  }
}

// Only the methods that these scores take.
function offerMethods() {
  const select = form.elements.namedItem("method");
  if (!select) return;
  const known = [...model.list.options].find((option) => option.value === model.value)?.dataset ?? {};
  const hasClasses = pickers().filter((picker) => picker.value === "score").length > 2 && !(form.elements.multilabel.value || known.multilabel);
  const names = JSON.parse(select.dataset.methods)[`${form.elements.score_type.value || known.type || "probability"} of ${hasClasses ? 3 : 2}`];
  const before = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === before)));
}

function queryFor(action) {
  const query = filled(`[name]:not(#goal *${action === "fit" ? "" : ", [data-for=fit]"})`);
  if (!addColumns(query)) return note(result, "bad", file ? "Mark a score column and a label column above." : "Choose a file first.");
  for (const field of classes.querySelectorAll("[data-classes]")) {
    if (!field.value) return void field.reportValidity();
    for (const name of JSON.parse(field.value)) query.append("classes", name);
  }
  if (classes.querySelector("[data-positive]")?.value === "0") {
    // The positive class comes second.
    for (const name of ["score_column", "classes"]) {
      const values = query.getAll(name).reverse();
      query.delete(name);
      values.forEach((value) => query.append(name, value));
    }
  }
  if (action === "fit" && !model.value) return note(result, "bad", "Give a model ID to keep the calibrator under.");
  if (action !== "fit" && model.value) query.set("model_id", model.value);
  if (action === "thresholds") {
    const goal = filled("#goal [name]");
    for (const name of goal.get("goal") === "routing" ? ["min_precision", "min_npv"] : [goal.get("goal")]) query.set(name, goal.get("value"));
    if (goal.has("per")) query.set("per", goal.get("per"));
    if (query.has("cost_false_negative")) query.set("cost_false_positive", 1);
  }
  return query;
}

// Says whether there is something to confirm, or a refusal.
async function askFirst(query) {
  await show(await send(`${root}/ui/models/${model.value}/replaces?${query}`, file.whole), result);
  result.querySelector("button")?.focus();
  return result.childElementCount > 0;
}

async function run(button) {
  const action = button.value === "replace" ? "fit" : button.value;
  const [query, key] = [queryFor(action), fitKey];
  if (!query) return;
  const address = action === "fit" ? `${root}/ui/models/${model.value}/fit` : `${root}/ui/${action}`;
  if (button.value === "fit" && (await askFirst(query))) return key === fitKey || result.replaceChildren();
  note(result, "", action === "fit" ? "Fitting…" : "Measuring…");
  const headers = action === "fit" ? { "Idempotency-Key": key, "Calibrant-Saw-Activation": button.dataset.saw ?? 0 } : {};
  let response = await send(`${address}?${query}`, file.whole, headers);
  if (response?.headers.get("Calibrant-Refusal") === "model_not_found") {
    query.delete("model_id"); // the ID is for a fit that is still to come
    response = await send(`${address}?${query}`, file.whole);
  }
  if (response?.status === 201) return location.assign(response.headers.get("Location"));
  if (key !== fitKey) return; // the form has changed meanwhile
  await show(response, result);
  if (response?.headers.get("Calibrant-Refusal") === "active_version_changed") {
    const refusal = result.firstElementChild;
    await askFirst(query);
    return result.prepend(refusal);
  }
  result.querySelector("h2")?.append(` · ${file.name}`);
  drawCharts(result);
}

let running = false;
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  running = true;
  await settled.then(() => run(event.submitter)).finally(() => (running = false));
  result.scrollIntoView({ block: "nearest" });
});

form.addEventListener("input", () => changed());
form.addEventListener("change", ({ target }) => {
  if (target === input) return input.files.length && changed(read, showColumns, showClasses);
  if (target.matches("[data-column]")) remember(target);
  if (target.name === "sheet") sheet = target.value;
  if (target.matches("#pairing select")) answers.set(questionOf(target), target.value);
  if (target.matches("[data-layout]")) changed(showColumns, showClasses);
  else changed(showClasses);
});
// Emptied first, or choosing the same file again would go unnoticed.
input.addEventListener("click", () => (input.value = ""));

// A file may be there already: after Back, or chosen while the page was loading.
function takeWaitingFile() {
  if (input.files.length && !file) changed(read, showColumns, showClasses);
}
model.value ||= new URLSearchParams(location.search).get("model") ?? "";
offerMethods();
addEventListener("pageshow", () => setTimeout(() => settled.then(takeWaitingFile)));
takeWaitingFile();
