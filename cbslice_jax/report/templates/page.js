"use strict";
const byId = (id) => document.getElementById(id);
const slices = [...document.querySelectorAll(".slice")];
const includes = (text, query) => text.toLowerCase().includes(query.trim().toLowerCase());

function filterSlices() {
  for (const slice of slices) {
    const { names, cause, confirmed } = slice.dataset;
    slice.hidden =
      !includes(names, byId("slice-search").value) ||
      !["", cause].includes(byId("cause").value) ||
      (byId("confirmed-only").checked && confirmed !== "1");
  }
  byId("no-match").hidden = slices.some((slice) => !slice.hidden);
}

function openSlice(event) {
  event.preventDefault();
  const slice = byId(`slice-${event.currentTarget.dataset.opens}`);
  if (slice.hidden) {
    byId("slice-search").value = byId("cause").value = "";
    byId("confirmed-only").checked = false;
    filterSlices();
  }
  slice.open = true;
  slice.scrollIntoView();
}

// The page reads well without scripts, so its controls appear only when they work.
for (const controls of document.querySelectorAll(".controls")) controls.hidden = false;
for (const link of document.querySelectorAll("[data-opens]")) link.addEventListener("click", openSlice);
for (const id of ["slice-search", "cause", "confirmed-only"]) byId(id)?.addEventListener("input", filterSlices);

byId("order")?.addEventListener("input", ({ target: { value: key } }) => {
  byId("slice-list").append(...slices.toSorted((a, b) => b.dataset[key] - a.dataset[key]));
});

byId("expand")?.addEventListener("click", ({ target }) => {
  const expanding = target.textContent === "Expand all";
  for (const slice of slices) slice.open = expanding;
  target.textContent = expanding ? "Collapse all" : "Expand all";
});

byId("class-search")?.addEventListener("input", ({ target }) => {
  for (const row of document.querySelectorAll("#classes tbody tr")) row.hidden = !includes(row.textContent, target.value);
});
