// The part of the page in which a reader chooses the score, the selection, the rows and the columns.

const MOST_CHART_ROWS = 16, ROWS_PER_PAGE = 25, MOST_COLUMNS = 200;

function choice(title, name, options, chosen) {
  const made = options.map(([value, text]) => element("option", { value, selected: value === chosen }, text));
  return element("label", {}, title, element("select", { name }, ...made));
}

function choicesFor(position) {
  const { dataSets } = data.explorer, { scores, rules, axes } = dataSets[position];
  // The caption says whether a method's axis is then averaged, or at its chosen setting.
  const hiddenText = ({ name }) => (name.startsWith("data.") ? "averaged" : "not shown");
  const numbered = (texts) => texts.map((text, i) => [i, text]);
  return [
    ...(dataSets.length > 1 ? [choice("Data", "data", numbered(dataSets.map(({ name }) => name)), position)] : []),
    choice("Score", "score", numbered(scores.map(({ title }) => title))),
    choice("Selection", "rule", numbered(rules.map(({ name, readsTruth }) => name + (readsTruth ? " (reads the truth)" : "")))),
    // Different methods and studies are never averaged together.
    ...axes.map((axis, i) => choice(axis.title, `axis${i}`, [
      ["rows", "in rows"], ["columns", "in columns"], ...(axis.name.includes(".") ? [["hidden", hiddenText(axis)]] : []),
    ], axis.place)),
  ];
}

function tableElement(table) {
  const heading = (text, className) => element("th", { scope: "col", className }, text);
  const header = [...table.stubs.map((text) => heading(text, "stub")), ...table.columns.map((text) => heading(text, ""))];
  const body = table.rows.map((row) => {
    const stubs = row.stubs.map((text) => element("th", { scope: "row", className: text.length > 24 ? "stub long" : "stub" }, text));
    stubs[0].dataset.settings = row.names.slice(1).filter(Boolean).join(", ");
    const entries = row.entries.map(({ text, mean }) => {
      const entry = element("td", { className: text.length > 16 ? "long" : "" }, text);
      entry.dataset.order = mean ?? "";
      return entry;
    });
    return element("tr", {}, ...stubs, ...entries);
  });
  return element("table", {}, element("thead", {}, element("tr", {}, ...header)), element("tbody", {}, ...body));
}

/** A point for each entry. A row's points are set a little aside, so that none hides another. */
function panelOf(table) {
  const series = table.rows.map((row, style) => ({
    name: row.names.filter(Boolean).join(", "),
    style,
    shape: "points",
    x: row.entries.map((_, column) => column + 0.6 * ((style + 0.5) / table.rows.length - 0.5)),
    y: row.entries.map((entry) => entry.mean),
    errors: row.entries.map((entry) => entry.spread),
    notes: row.entries.map((entry, column) => `${table.columns[column]}: ${entry.text}`),
    hollow: row.entries.flatMap((entry, column) => (entry.hasGaps ? [column] : [])),
    low: [],
  }));
  return { kind: "plot", title: "", x_label: table.columnsTitle, y_label: table.title, series, categories: table.columns };
}

function startExplorer(article) {
  const [form, result, chart] = [".choices", ".result", ".chart"].map((name) => article.querySelector(name));
  let table, sortable;
  const panels = () => (table.rows.length <= MOST_CHART_ROWS ? [panelOf(table)] : []);
  const redraw = window.Plotly ? keepDrawn(chart, panels) : () => {};

  function show() {
    const chosen = Object.fromEntries(new FormData(form));
    const dataSet = data.explorer.dataSets[chosen.data ?? 0], rule = dataSet.rules[chosen.rule];
    const score = { ...dataSet.scores[chosen.score], position: chosen.score };
    table = pivot(dataSet, rule, score, dataSet.axes.map((_, i) => chosen[`axis${i}`]));
    const remarks = [
      "Nothing is tested here: study report --rows and --columns add the marks.",
      data.explorer.isCut && "The study is too large for this page to offer every score and selection.",
      window.Plotly && !panels().length && `A table of up to ${MOST_CHART_ROWS} rows also gets a chart.`,
    ];
    article.querySelector("h3").textContent = table.title;
    article.querySelector(".notes").hidden = !rule.readsTruth;
    article.querySelector(".caption").textContent = [table.caption, ...remarks].filter(Boolean).join(" ");
    sortable = void sortable?.destroy();
    if (table.columns.length > MOST_COLUMNS) {
      result.replaceChildren(`The table has ${table.columns.length} columns, too many to show. It can still be saved.`);
    } else {
      const made = tableElement(table), isLong = table.rows.length > ROWS_PER_PAGE;
      result.replaceChildren(made);
      sortable = jQuery(made).DataTable({
        order: [], autoWidth: false, paging: isLong, pageLength: ROWS_PER_PAGE, searching: isLong,
        layout: { topStart: isLong ? "search" : null, topEnd: null, bottomStart: isLong ? "paging" : null, bottomEnd: null },
      });
      made.parentElement.classList.add("scroll");
    }
    redraw();
  }

  /** The table with the rows that the search has found, on all pages, in the reader's order. */
  function asShown() {
    const order = sortable?.rows({ search: "applied", order: "applied" }).indexes().toArray();
    return order ? { ...table, rows: order.map((i) => table.rows[i]) } : table;
  }

  form.append(...choicesFor(0));
  form.addEventListener("change", ({ target }) => {
    if (target.name === "data") form.replaceChildren(...choicesFor(Number(target.value)));
    show();
  });
  connectButtons(article, "custom", (ending) => ({ tex: latexText, md: markdownText, csv: csvText })[ending](asShown()));
  show();
}
