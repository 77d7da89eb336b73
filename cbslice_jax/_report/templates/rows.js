"use strict";
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// The page reads well without scripts, so its controls appear only when they work.
for (const controls of all(".controls")) controls.hidden = false;

for (const rows of all("textarea")) {
  const controls = rows.previousElementSibling;
  controls.querySelector(".download").addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([rows.value], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: `${rows.closest("[id]").id}.csv` }).click();
  });
  controls.querySelector(".copy").addEventListener("click", ({ target }) => {
    rows.hidden = false;
    rows.select();
    if (!document.execCommand("copy")) return;
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy rows"), 1500);
  });
}
