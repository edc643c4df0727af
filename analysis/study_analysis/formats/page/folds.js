// Opens the folded parts of the page, and looks at their tables once they can be seen.

/** A phone shows no scroll bar, so a table that is cut off says so. */
function markCutTables() {
  const tables = [...document.querySelectorAll(".scroll")].filter((table) => !table.closest("details:not([open])"));
  const areCut = tables.map((table) => table.scrollWidth > table.clientWidth + 1);
  tables.forEach((table, i) => table.classList.toggle("is-cut", areCut[i]));
}

/** A browser opens a fold for a link to something in it, but not for a link to the fold itself. */
function openLinkedFold() {
  const fold = document.querySelector("details:target");
  if (fold) fold.open = true;
}

function startFolds() {
  const folds = [...document.querySelectorAll("details")], button = document.getElementById("unfold");
  const areOpen = () => folds.every((fold) => fold.open);
  button.addEventListener("click", () => {
    const open = !areOpen();
    folds.forEach((fold) => (fold.open = open));
  });
  for (const fold of folds) {
    fold.addEventListener("toggle", () => {
      button.textContent = areOpen() ? "Close all" : "Open all";
      markCutTables();
    });
  }
  addEventListener("hashchange", openLinkedFold);
  addEventListener("load", openLinkedFold);
  addEventListener("resize", markCutTables);
  addEventListener("change", markCutTables);
  markCutTables();
}
