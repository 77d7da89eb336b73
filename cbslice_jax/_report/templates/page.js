const wordsOf = (text) => text.normalize("NFKC").toLowerCase().match(/[\p{L}\p{M}]+|\p{N}+/gu) ?? [];
// Every word of the query must begin a word of the text, in any order. A number must be the same number.
const isPart = (part, word) => (/^\d/.test(part) ? part.replace(/^0+/, "") === word.replace(/^0+/, "") : word.startsWith(part));
const matches = (query, words) => query.every((part) => words.some((word) => isPart(part, word)));
const slices = all(".slice");
const classes = all("i", byId("class-names").content).map((each) => ({ name: each.textContent, errors: +each.title }));
const searched = new Map(
  slices.map((slice) => {
    const names = slice.dataset.classes.split(" ").map((number) => classes[number].name);
    return [slice, wordsOf([...names, ...all("[data-name]", slice).map((each) => each.textContent)].join(" "))];
  }),
);

function nothingFound(query, otherwise) {
  const named = classes.filter(({ name }) => matches(query, wordsOf(name)));
  if (!query.length || !named.length || named.some(({ errors }) => errors)) return otherwise;
  return `${named.slice(0, 5).map(({ name }) => name).join(", ")}${named.length > 5 ? " and others" : ""}: no errors.`;
}

function filterSlices() {
  if (!slices.length) return;
  const [query, cause, confirmedOnly] = [wordsOf(byId("slice-search").value), byId("cause"), byId("confirmed-only").checked];
  for (const slice of slices) {
    slice.hidden =
      !matches(query, searched.get(slice)) ||
      !["", slice.dataset.cause].includes(cause.value) ||
      (confirmedOnly && slice.dataset.confirmed !== "1");
  }
  const shown = slices.filter((slice) => !slice.hidden).length;
  const filters = [query.length && `“${byId("slice-search").value}”`, cause.value && cause.selectedOptions[0].text, confirmedOnly && "confirmed only"];
  const summary = `${shown} of ${slices.length} slices shown: ${filters.filter(Boolean).join(", ")}.`;
  byId("slice-status").textContent = filters.some(Boolean) ? `${summary} ${shown ? "" : nothingFound(query, "")}` : "";
}

function sortSlices() {
  const key = byId("order")?.value;
  byId("slice-list")?.append(...slices.toSorted((a, b) => b.dataset[key] - a.dataset[key]));
}

function filterClasses() {
  if (!byId("class-search")) return;
  const [query, rows] = [wordsOf(byId("class-search").value), all("#classes tbody tr")];
  for (const row of rows) {
    const names = all("td:first-child, .meter", row).map((each) => each.firstChild?.textContent ?? "");
    row.hidden = !names.some((name) => matches(query, wordsOf(name)));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  const summary = `${shown} of ${rows.length} classes shown: “${byId("class-search").value}”.`;
  byId("class-status").textContent = query.length ? `${summary} ${shown ? "" : nothingFound(query, "")}` : "";
}

const links = all('a[href^="#"]');

// Opening a slice may have moved the link, so this follows the browser's own return to the old place.
function returnToLink({ index }) {
  setTimeout(() => {
    links[index].scrollIntoView({ block: "center" });
    links[index].focus({ preventScroll: true });
  });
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

for (const id of ["slice-search", "cause", "confirmed-only"]) byId(id)?.addEventListener("input", filterSlices);
byId("order")?.addEventListener("input", sortSlices);
byId("class-search")?.addEventListener("input", filterClasses);
addEventListener("hashchange", () => (history.state ? returnToLink(history.state) : showLinkedSlice()));
// Browsers put back the controls' values just after this event, without firing one of their own.
addEventListener("pageshow", () => setTimeout(() => [sortSlices, filterSlices, filterClasses, showLinkedSlice].forEach((run) => run())));

for (const [index, link] of links.entries()) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // In a notebook's frame, the link would load the notebook.
    history.replaceState({ index }, "");
    location.hash = link.getAttribute("href");
    showLinkedSlice();
  });
}

byId("expand")?.addEventListener("click", ({ target }) => {
  const expanding = target.textContent === "Expand all";
  for (const slice of slices) slice.open = expanding;
  target.textContent = expanding ? "Collapse all" : "Expand all";
});

let folded = [];
addEventListener("beforeprint", () => (folded = slices.filter((slice) => !slice.open)).forEach((slice) => (slice.open = true)));
addEventListener("afterprint", () => folded.forEach((slice) => (slice.open = false)));
