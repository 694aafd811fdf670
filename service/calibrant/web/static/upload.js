"use strict";

const PREVIEW_BYTES = 1 << 20;
const form = document.getElementById("upload");
const [file, model, columns, result] = ["file", "model", "columns", "result"].map((id) =>
  document.getElementById(id),
);

const XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const isWorkbook = () => /\.(xls[xmb]?|ods)$/i.test(file.files[0].name);

function note(target, kind, text) {
  const paragraph = document.createElement("p");
  paragraph.className = `note ${kind}`;
  paragraph.textContent = text;
  target.replaceChildren(paragraph);
}

function chosen(selector) {
  const fields = [...form.querySelectorAll(selector)].filter((field) => field.value);
  return new URLSearchParams(fields.map((field) => [field.name, field.value]));
}

// The server answers with a piece of the page, in which it has escaped all text.
async function post(address, query, body, target) {
  try {
    const headers = { "Content-Type": isWorkbook() ? XLSX : "text/csv" };
    const response = await fetch(`${address}?${query}`, { method: "POST", headers, body });
    if (response.status === 201) location.assign(response.headers.get("Location"));
    else if (response.status === 401) location.assign("/sign-in");
    else if (!response.ok) note(target, "bad", (await response.json()).detail);
    else {
      target.innerHTML = await response.text();
      drawCharts(target);
    }
  } catch {
    note(target, "bad", "The file could not be sent. Is the service running? If the file has changed, choose it again.");
  }
}

async function preview() {
  result.replaceChildren();
  if (!file.files.length) return columns.replaceChildren();
  await post("/ui/columns", chosen("[data-layout]"), file.files[0].slice(0, isWorkbook() ? undefined : PREVIEW_BYTES), columns);
}

function addColumns(query) {
  const selects = [...columns.querySelectorAll("select")];
  // Columns named score_0, score_1, ... go by their numbers; any others keep the file's order.
  selects.sort((a, b) => a.dataset.order - b.dataset.order);
  for (const select of selects.filter((select) => select.value)) {
    query.append(`${select.value}_column`, `#${select.dataset.position}`);
  }
}

async function submit(event) {
  event.preventDefault();
  const fitting = event.submitter.value === "fit";
  const query = chosen(fitting ? "[name]" : "[name]:not([data-for=fit])");
  addColumns(query);
  if (!query.has("score_column") || !(query.has("label_column") || query.has("positives_column"))) {
    return note(result, "bad", "Mark a score column and a label column above.");
  }
  if (fitting && !model.value) {
    model.focus();
    return note(result, "bad", "Give a model ID to keep the calibrator under.");
  }
  for (const optional of ["weight_column", "segment_column"]) {
    if (!query.has(optional)) query.set(optional, "");
  }
  const known = [...document.getElementById("models").options].some((option) => option.value === model.value);
  if (!fitting && known) query.set("model_id", model.value);

  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  note(result, "", fitting ? "Fitting…" : "Measuring…");
  await post(fitting ? `/ui/models/${model.value}/fit` : "/ui/report", query, file.files[0], result);
  buttons.forEach((button) => (button.disabled = false));
  result.scrollIntoView({ block: "nearest" });
}

model.value = new URLSearchParams(location.search).get("model") ?? "";
for (const field of [file, ...form.querySelectorAll("[data-layout]")]) field.addEventListener("change", preview);
form.addEventListener("submit", submit);
