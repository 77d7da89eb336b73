"use strict";
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const plain = (text) => text.toLowerCase().replace(/[\s_]+/g, " ").trim();
const slices = all(".slice");
const classes = all("i", byId("class-names").content).map((each) => ({ name: each.textContent, errors: +each.title }));
const searched = new Map(
  slices.map((slice) => {
    const names = slice.dataset.classes.split(" ").map((number) => classes[number].name);
    return [slice, plain([...names, ...all("[data-name]", slice).map((each) => each.textContent)].join(" | "))];
  }),
);

function nothingFound(query, otherwise) {
  const named = classes.filter(({ name }) => plain(name).includes(query));
  if (!query || !named.length || named.some(({ errors }) => errors)) return otherwise;
  return `${named.slice(0, 5).map(({ name }) => name).join(", ")}${named.length > 5 ? " and others" : ""}: no errors.`;
}

function filterSlices() {
  if (!slices.length) return;
  const [query, cause, confirmedOnly] = [plain(byId("slice-search").value), byId("cause"), byId("confirmed-only").checked];
  for (const slice of slices) {
    slice.hidden =
      !searched.get(slice).includes(query) ||
      !["", slice.dataset.cause].includes(cause.value) ||
      (confirmedOnly && slice.dataset.confirmed !== "1");
  }
  const shown = slices.filter((slice) => !slice.hidden).length;
  const filters = [query && `“${byId("slice-search").value}”`, cause.value && cause.selectedOptions[0].text, confirmedOnly && "confirmed only"];
  const summary = `${shown} of ${slices.length} slices shown: ${filters.filter(Boolean).join(", ")}.`;
  byId("slice-status").textContent = filters.some(Boolean) ? `${summary} ${shown ? "" : nothingFound(query, "")}` : "";
}

function sortSlices() {
  const key = byId("order")?.value;
  byId("slice-list")?.append(...slices.toSorted((a, b) => b.dataset[key] - a.dataset[key]));
}

function filterClasses() {
  if (!byId("class-search")) return;
  const [query, rows] = [plain(byId("class-search").value), all("#classes tbody tr")];
  for (const row of rows) row.hidden = !plain(row.textContent).includes(query);
  const shown = rows.filter((row) => !row.hidden).length;
  const summary = `${shown} of ${rows.length} classes shown: “${byId("class-search").value}”.`;
  byId("class-status").textContent = query ? `${summary} ${shown ? "" : nothingFound(query, "")}` : "";
}

function showLinkedSlice() {
  const slice = slices.find(({ id }) => `#${id}` === location.hash);
  if (!slice) return;
  if (slice.hidden) {
    byId("slice-search").value = byId("cause").value = "";
    byId("confirmed-only").checked = false;
    filterSlices();
  }
  slice.open = true;
  slice.querySelector("summary").focus({ preventScroll: true });
  slice.scrollIntoView();
}

// The page reads well without scripts, so its controls appear only when they work.
for (const controls of all(".controls")) controls.hidden = false;
for (const id of ["slice-search", "cause", "confirmed-only"]) byId(id)?.addEventListener("input", filterSlices);
byId("order")?.addEventListener("input", sortSlices);
byId("class-search")?.addEventListener("input", filterClasses);
addEventListener("hashchange", showLinkedSlice);
// Browsers put back the controls' values just after this event, without firing one of their own.
addEventListener("pageshow", () => setTimeout(() => [sortSlices, filterSlices, filterClasses, showLinkedSlice].forEach((run) => run())));

for (const link of all('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // In a notebook's frame, the link would load the notebook.
    location.hash = link.getAttribute("href");
    showLinkedSlice();
  });
}

byId("expand")?.addEventListener("click", ({ target }) => {
  const expanding = target.textContent === "Expand all";
  for (const slice of slices) slice.open = expanding;
  target.textContent = expanding ? "Collapse all" : "Expand all";
});

for (const slice of slices) {
  const rows = slice.querySelector("textarea");
  slice.querySelector(".download")?.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([rows.value], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: `${slice.id}.csv` }).click();
  });
  slice.querySelector(".copy")?.addEventListener("click", ({ target }) => {
    rows.hidden = false;
    rows.select();
    if (document.execCommand("copy")) target.textContent = "Copied";
  });
}

let folded = [];
addEventListener("beforeprint", () => (folded = slices.filter((slice) => !slice.open)).forEach((slice) => (slice.open = true)));
addEventListener("afterprint", () => folded.forEach((slice) => (slice.open = false)));
