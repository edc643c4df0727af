// Connects the scripts to the page.

function linkRows(address) {
  for (const link of document.querySelectorAll("a[data-runs]")) {
    const cells = link.dataset.runs.split(" ").map((number) => data.mlflow.runs[number]);
    const ids = [...new Set(cells.flatMap(([, runs]) => runs))].map((id) => `'${id}'`);
    const query = new URLSearchParams({ searchFilter: `attributes.run_id IN (${ids})` });
    if (data.mlflow.sortKey) query.set("orderByKey", data.mlflow.sortKey);
    const href = `${address}${cells[0][0]}&${query}`;
    Object.assign(link, { href, target: "_blank", rel: "noreferrer", title: "Open its runs in MLflow" });
  }
}

for (const article of document.querySelectorAll("[data-table]")) {
  const name = article.dataset.table;
  connectButtons(article, name, (ending) => data.tables[name][ending]);
}

for (const figure of document.querySelectorAll("[data-figure]")) {
  figure.querySelector("[download$=svg]").href = figure.querySelector("img").src;
  const panels = data.charts[figure.dataset.figure];
  if (panels) keepDrawn(figure.insertAdjacentElement("afterbegin", element("div", { className: "chart" })), () => panels);
}

const addressField = document.getElementById("mlflow-address");
if (addressField) {
  linkRows((addressField.value = data.mlflow.address));
  addressField.addEventListener("change", () => {
    // The whole link that `study ui` prints will do as well.
    const address = addressField.value.trim().replace(/\/*(#.*)?$/, "");
    linkRows(/^https?:\/\//.test(address) ? address : `http://${address}`);
  });
}

if (data.explorer.dataSets.length) startExplorer(document.getElementById("explorer"));

startFolds();
