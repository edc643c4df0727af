// Draws the panels of charts.py with plotly.js, so that a reader can point at their values.

const MARKERS = [
  ["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["diamond", "◆"], ["triangle-down", "▼"],
  ["cross", "✚"], ["x", "✖"], ["star", "★"], ["triangle-left", "◀"], ["triangle-right", "▶"],
];
const LONGEST_TICK = 16;

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const markerOf = (style) => MARKERS[style % MARKERS.length];

function colourOf(style) {
  const colour = data.colours[style % data.colours.length];
  return colour === "#000000" ? themed("--text") : colour;
}

/** Plotly reads some HTML in its texts. */
const plainText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hoverText = (...lines) => lines.filter(Boolean).flatMap((line) => wrapped(line, 38)).map(plainText).join("<br>");

/** The lines of a text, of up to `width` characters each. Only a word over `longest` is cut. */
function wrapped(text, width, longest = width) {
  const word = longest === Infinity ? "\\S+" : `\\S{${longest}}`;
  return text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|${word}`, "gu")) ?? [""];
}

function tickText(text) {
  return plainText(text.length > LONGEST_TICK ? `${text.slice(0, 7)}…${text.slice(-8)}` : text);
}

/** Ticks at up to `most` of the places. */
function ticks(places, labels, most) {
  const thinned = (items) => items.filter((_, i) => i % Math.max(1, Math.ceil(items.length / most)) === 0);
  return { tickvals: thinned(places), ticktext: thinned(labels).map(tickText) };
}

/** An axis with a place for each name. The names are turned upright if they would not fit across. */
function categoryAxis(names, width) {
  const isTurned = names.some((name) => 8 * (name.length + 1) > width / names.length);
  return { range: [-0.5, names.length - 0.5], tickangle: isTurned ? -90 : 0 };
}

/** As many of the ascending places as leave room for their labels. */
function apart(places, nameOf, width) {
  const letters = 1 + Math.max(...places.map((place) => nameOf(place).length));
  const least = ((places.at(-1) - places[0]) * letters * 8) / width;
  return places.reduce((kept, place) => (kept.length && place - kept.at(-1) < least ? kept : [...kept, place]), []);
}

/** The polygons of a series' band. A gap ends one and starts the next. */
function bands(series) {
  const parts = [[]];
  series.low.forEach((low, i) => (low === null ? parts.push([]) : parts.at(-1).push(i)));
  return parts.filter((part) => part.length > 1).map((part) => ({
    x: [...part, ...part.toReversed()].map((i) => series.x[i]),
    y: [...part.map((i) => series.low[i]), ...part.toReversed().map((i) => series.high[i])],
    fill: "toself", fillcolor: colourOf(series.style), opacity: 0.13, mode: "none", hoverinfo: "skip",
  }));
}

function plotParts(plot, width) {
  const nameOf = (x) => plot.x_names?.[plot.x_ticks.indexOf(x)] ?? String(+Number(x).toPrecision(6));
  const places = plot.x_ticks?.length ? apart(plot.x_ticks, nameOf, width - 90) : [];
  const lines = plot.series.map((series) => ({
    x: series.x,
    y: series.y,
    ...(series.shape === "rug" && { y: series.x.map(() => 0), yaxis: "y2", cliponaxis: false }),
    mode: { line: "lines+markers", points: "markers", rug: "markers", steps: "lines", dashes: "lines" }[series.shape],
    line: {
      color: colourOf(series.style), width: 2, shape: series.shape === "steps" ? "hv" : "linear",
      dash: series.shape === "dashes" ? "dash" : "solid",
    },
    marker: {
      color: colourOf(series.style),
      size: series.x.length > 25 ? 5 : 8,
      symbol: series.x.map((_, i) => markerOf(series.style)[0] + (series.hollow.includes(i) ? "-open" : "")),
    },
    error_y: series.errors && { array: series.errors, color: colourOf(series.style), thickness: 1, width: 0 },
    hoverinfo: "text",
    hovertext: series.notes.map((note, i) => {
      const place = plot.categories ? "" : `${plot.x_label} ${nameOf(series.x[i])}`;
      return hoverText(series.name, place, note);
    }),
  }));
  const xaxis = plot.categories
    ? { ...ticks([...plot.categories.keys()], plot.categories, width / 24), ...categoryAxis(plot.categories, width - 90) }
    : places.length ? { tickvals: places, ticktext: places.map(nameOf) } : {};
  const shapes = (plot.threshold ? [plot.threshold[0]] : []).map((x) => (
    { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: "#888", dash: "dot" } }
  ));
  const yaxis2 = { overlaying: "y", range: [0, 1], visible: false };
  if (plot.series.some((series) => series.shape === "rug")) xaxis.ticklabelstandoff = 6;
  return [[...plot.series.flatMap(bands), ...lines], { xaxis, yaxis: { range: plot.y_range }, yaxis2, shapes }];
}

function heatMapParts(map, width) {
  const [title, zmin, zmax] = map.scale;
  const height = Math.min(640, Math.max(300, 130 + 22 * map.rows.length));
  const rowLabels = 7 * Math.min(LONGEST_TICK, Math.max(...map.rows.map((row) => row.length)));
  const across = width - 130 - rowLabels;
  const longest = map.texts.flat().reduce((most, text) => Math.max(most, text.length), 0);
  const fits = across / map.columns.length >= 7.5 * longest && (height - 130) / map.rows.length >= 15;
  const trace = {
    type: "heatmap", z: map.values, zmin, zmax, text: map.texts, texttemplate: fits ? "%{text}" : "",
    textfont: { size: 12 }, colorscale: [[0, "#f7fbff"], [0.5, "#6baed6"], [1, "#08306b"]],
    colorbar: { title: { text: plainText(title), side: "right" }, thickness: 10, outlinewidth: 0, xpad: 4 },
    hoverinfo: "text",
    hovertext: map.notes.map((row, i) => row.map((note, j) => (
      hoverText(`${map.y_label} ${map.rows[i]}`, `${map.x_label} ${map.columns[j]}`, note)
    ))),
  };
  const gaps = map.values.flatMap((row, i) => row.flatMap((value, j) => (value === null ? [[i, j]] : [])));
  const crosses = {
    x: gaps.map(([, j]) => j), y: gaps.map(([i]) => i), mode: "markers",
    marker: {
      symbol: "x-thin", line: { color: "#000", width: 1 },
      size: Math.min(10, 0.6 * across / map.columns.length, 0.6 * (height - 130) / map.rows.length),
    },
    hoverinfo: "text", hovertext: gaps.map(([i, j]) => trace.hovertext[i][j]),
  };
  const xaxis = { ...ticks([...map.columns.keys()], map.columns, across / 17), ...categoryAxis(map.columns, across) };
  const yaxis = { ...ticks([...map.rows.keys()], map.rows, (height - 130) / 17), range: [map.rows.length - 0.5, -0.5] };
  // A gap shows the background, and that of the dark theme is as dark as the best cell.
  const layout = { height, plot_bgcolor: "#ddd" };
  return [[trace, crosses], { ...layout, xaxis: { ...xaxis, showgrid: false }, yaxis: { ...yaxis, showgrid: false } }];
}

function barsParts({ shares }) {
  const trace = {
    type: "bar", orientation: "h", x: shares.map(([, share]) => share), marker: { color: colourOf(0) },
    hoverinfo: "text", hovertext: shares.map(([name, share]) => hoverText(name, share.toFixed(2))),
  };
  const yaxis = { ...ticks([...shares.keys()], shares.map(([name]) => name), Infinity), autorange: "reversed" };
  return [[trace], { height: Math.max(300, 60 + 22 * shares.length), xaxis: { range: [0, 1] }, yaxis }];
}

function drawPanel(place, panel) {
  const parts = { plot: plotParts, "heat map": heatMapParts, bars: barsParts }[panel.kind];
  const [traces, layout] = parts(panel, place.clientWidth);
  const axis = (label = "", own = {}) => ({
    title: { text: wrapped(label, 34).map(plainText).join("<br>"), standoff: 8 },
    automargin: true, zeroline: false, gridcolor: themed("--rule"), ...own,
  });
  const common = {
    width: place.clientWidth, height: 300, margin: { l: 10, r: 14, t: 8, b: 10 }, showlegend: false,
    dragmode: false, hovermode: "closest", paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif", size: 12, color: themed("--text") },
  };
  const axes = { xaxis: axis(panel.x_label, layout.xaxis), yaxis: axis(panel.y_label, layout.yaxis) };
  Plotly.newPlot(place, traces, { ...common, ...layout, ...axes }, { displayModeBar: false });
}

/** Fills `chart` with the panels, and a legend in plain HTML, which wraps where plotly's is cut. */
function drawChart(chart, panels) {
  chart.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  const entries = new Map(panels.flatMap((panel) => [
    ...(panel.series ?? []).map((series) => (
      [series.name, [{ steps: "━", dashes: "╌" }[series.shape] ?? markerOf(series.style)[1], colourOf(series.style)]]
    )),
    ...(panel.threshold ? [[panel.threshold[1], ["┊", "#888"]]] : []),
  ]));
  const legend = [...entries].filter(([name]) => name).map(([name, [sign, colour]]) => (
    element("li", {}, element("span", { style: `color: ${colour}` }, sign), ` ${name}`)
  ));
  const places = panels.map(() => element("div"));
  chart.replaceChildren(
    element("div", { className: "panels" }, ...panels.map((panel, i) => (
      element("div", {}, element("p", {}, panel.title), places[i])
    ))),
    element("ul", { className: "legend" }, ...legend),
  );
  places.forEach((place, i) => drawPanel(place, panels[i]));
}

/** Draws the panels that `current` gives once `chart` comes into view, and for each new width or theme. */
function keepDrawn(chart, current) {
  let isNear = false, drawnFor = "";
  const draw = (isForced) => {
    const state = `${chart.clientWidth} ${themed("--text")}`;
    if (isForced === true) drawnFor = "";
    if (isNear && chart.clientWidth && state !== drawnFor) {
      drawnFor = state;
      drawChart(chart, current());
      chart.closest("figure")?.classList.add("drawn");
    }
  };
  const onScroll = (entries) => draw(void (isNear = entries.at(-1).isIntersecting));
  new IntersectionObserver(onScroll, { rootMargin: "800px" }).observe(chart);
  // Drawing changes the chart's height, which an observer must not do in its own turn.
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(chart);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return () => draw(true);
}
