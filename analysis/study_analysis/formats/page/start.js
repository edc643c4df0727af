// Connects the scripts to the page.

for (const article of document.querySelectorAll("[data-table]")) {
  const name = article.dataset.table;
  connectButtons(article, name, (ending) => data.tables[name][ending]);
}

for (const figure of document.querySelectorAll("[data-figure]")) {
  figure.querySelector("[download$=svg]").href = figure.querySelector("img").src;
  const panels = data.charts[figure.dataset.figure];
  if (panels) keepDrawn(figure.insertAdjacentElement("afterbegin", element("div", { className: "chart" })), () => panels);
}

if (data.explorer.dataSets.length) startExplorer(document.getElementById("explorer"));

startLinks();
startFolds();
