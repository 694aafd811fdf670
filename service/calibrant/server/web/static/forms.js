"use strict";
// Keeps a page's forms from doing something other than what they show.

// A preview, or a confirmation, is of the fields as they were.
for (const form of document.querySelectorAll("form[data-outdates]")) {
  const other = document.getElementById(form.dataset.outdates);
  const isEdited = (field) =>
    field.type === "checkbox" ? field.checked !== field.defaultChecked
    : field.options ? field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0)
    : field.value !== field.defaultValue;
  function update() {
    const edited = [...form.querySelectorAll("input, select")].some(isEdited);
    other?.querySelectorAll("button").forEach((button) => (button.disabled = edited));
    other?.querySelectorAll("[data-outdated]").forEach((cue) => (cue.hidden = !edited));
  }
  form.addEventListener("input", update);
  addEventListener("pageshow", update);
}

// A range and a first date exclude each other.
for (const range of document.querySelectorAll("select[name=days]")) {
  const dates = [range.form.elements.since, range.form.elements.until];
  range.addEventListener("input", () => dates.forEach((date) => (date.value = "")));
  dates[0].addEventListener("input", () => (range.value = ""));
}

// After Back, the browser would show settings that may have changed since.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("form[data-fresh]") && location.reload());
