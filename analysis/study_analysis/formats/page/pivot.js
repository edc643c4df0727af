// Makes a table from the values of explorer.py, by the rules of custom.py, pivot.py and means.py.

/** The mean, with the rounding errors of the sum added back, as Python's `fmean` has it. */
function mean(values) {
  let sum = 0, lost = 0;
  for (const value of values) {
    const next = sum + value;
    lost += Math.abs(sum) >= Math.abs(value) ? sum - next + value : value - next + sum;
    sum = next;
  }
  return (sum + lost) / values.length;
}

function standardDeviation(values) {
  const centre = mean(values);
  return Math.sqrt(values.reduce((sum, x) => sum + (x - centre) ** 2, 0) / (values.length - 1));
}

/** As Python prints it: a value that is exactly halfway goes to the even digit. */
function numberText(value, scale) {
  const digits = scale === 100 ? 1 : 3;
  const exact = (scale * value).toFixed(digits + 25);
  const text = /[02468]50{24}$/.test(exact) ? exact.slice(0, -25) : (scale * value).toFixed(digits);
  return text.replace(/^-(?=[0.]+$)/, "");
}

/** Groups cells by their values on the axes at these positions. */
const groupedBy = (cells, axes) => Map.groupBy(cells, (cell) => JSON.stringify(axes.map((axis) => cell.at[axis])));

/** The positions of the axes that name a method: its label, and its study if there are several. */
const methodAxesOf = (axes) => [...axes.keys()].filter((i) => !axes[i].name.includes("."));

/** Leaves out the settings that lack results in some entry. Returns the rest, and sentences. */
function comparable(cells, axes, shown, chosen) {
  const methodAxes = methodAxesOf(axes);
  const methods = groupedBy(cells, methodAxes);
  const leftOut = new Set(), sentences = [];
  for (const method of methods.values()) {
    const label = method[0].at[methodAxes.at(-1)];
    // No domain is its own source, so the targets of pairs cannot have the same sources.
    const ends = [...axes.keys()].filter((i) => ["data.sources", "data.target"].includes(axes[i].name));
    const pairs = method.every((cell) => cell.pair) && ends.some((i) => shown.includes(i)) ? ends : [];
    const hidden = [...axes.keys()].filter((i) => (
      ![...shown, ...chosen, ...pairs].includes(i) && method.some((cell) => cell.at[i])
      && (methods.size === 1 || axes[i].name.startsWith("method."))
    ));
    const entries = [...groupedBy(method, shown).values()].map((part) => groupedBy(part, hidden));
    const isWhole = (cell) => cell.seeds && !cell.unfinished;
    const whole = entries
      .map((entry) => new Set([...entry.keys()].filter((key) => entry.get(key).every(isWhole))))
      .filter((keys) => keys.size);
    const common = new Set([...(whole[0] ?? [])].filter((key) => whole.every((keys) => keys.has(key))));
    if (whole.length && !common.size) sentences.push(`The means of ${label} rest on different settings.`);
    const dropped = entries
      .filter((entry) => [...common].some((key) => entry.has(key)))
      .flatMap((entry) => [...entry].flatMap(([key, part]) => (common.has(key) ? [] : part)));
    dropped.forEach((cell) => leftOut.add(cell));
    const settings = [...new Set(dropped.map((cell) => hidden.map((i) => `${axes[i].title} ${cell.at[i]}`).join(", ")))];
    if (settings.length) {
      sentences.push(`Left out of every mean of ${label}, for diverged or missing runs: ${listed(settings, "; ")}.`);
    }
  }
  return [cells.filter((cell) => !leftOut.has(cell)), sentences];
}

const listed = (texts, joint) => [...texts.slice(0, 12), ...(texts.length > 12 ? ["..."] : [])].join(joint);

/** Averages the cells within each seed that they all have, and summarises over those seeds. */
function entryOf(cells, score, showsSeeds) {
  const byCell = cells.map((cell) => (
    new Map((cell.seeds ?? []).map((seed, i) => [seed, cell.values[score.position][i]]).filter(([, x]) => x !== null))
  ));
  const seeds = [...(byCell[0]?.keys() ?? [])].filter((seed) => byCell.every((values) => values.has(seed)));
  const unfinished = new Map();
  for (const [status, count] of cells.flatMap((cell) => Object.entries(cell.unfinished ?? {}))) {
    unfinished.set(status, (unfinished.get(status) ?? 0) + count);
  }
  const gaps = [...unfinished].map(([status, count]) => `${count} ${status}`).join(", ");
  if (!seeds.length) {
    const reason = gaps || (cells.length ? "not measured" : "no such cell");
    return { text: cells.some((cell) => cell.declined) ? "declined" : reason, mean: null };
  }
  const values = seeds.map((seed) => mean(byCell.map((bySeed) => bySeed.get(seed))));
  const spread = seeds.length > 1 ? standardDeviation(values) : 0;
  let text = numberText(mean(values), score.scale) + (seeds.length > 1 ? ` ± ${numberText(spread, score.scale)}` : "");
  if (!score.name.startsWith("source_") && cells.some((cell) => cell.collapsed)) text += "†";
  text += [..."‡§"].filter((mark) => cells.some((cell) => cell.marks?.includes(mark))).join("");
  if (gaps || showsSeeds) text += ` (n=${seeds.length}${gaps && "; "}${gaps})`;
  return { text, mean: score.scale * mean(values), spread: score.scale * spread, hasGaps: Boolean(gaps) };
}

/** What a cell is called on some axes, as in `["D→W", "n_s 4"]`. */
function namesOf(cell, axes, positions) {
  const isPair = cell.pair && ["data.sources", "data.target"].every((name) => positions.some((i) => axes[i].name === name));
  return positions.map((i) => {
    const { name, title } = axes[i], value = cell.at[i];
    if (name === "data.target") return isPair ? cell.pair : value;
    if (name === "data.sources" && isPair) return "";
    return value && name.includes(".") ? `${title} ${value}` : value;
  });
}

/** The table of one score under one rule. `places` says of each axis: rows, columns or hidden. */
function pivot(dataSet, rule, score, places) {
  const { axes } = dataSet;
  const [down, across, hidden] = ["rows", "columns", "hidden"].map((place) => (
    [...axes.keys()].filter((i) => places[i] === place)
  ));
  const all = dataSet.cells.map((at, i) => ({ at, pair: dataSet.pairs[i], ...rule.results[i] }));
  // A row that stands for a whole method must not average its good and its bad settings.
  const shown = [...down, ...across];
  const areMethods = !shown.some((i) => axes[i].name.startsWith("method.")) && groupedBy(all, methodAxesOf(axes)).size > 1;
  const chosen = hidden.filter((i) => areMethods && rule.chosenAxes.includes(axes[i].name));
  const [cells, leftOut] = comparable(all.filter((cell) => cell.chosen || !chosen.length), axes, shown, chosen);
  const columns = groupedBy(cells, across);
  const headings = [...columns.values()].map(([cell]) => (
    namesOf(cell, axes, across).filter(Boolean).join(", ") || (across.length ? "none" : score.title)
  ));
  const hasAverage = columns.size > 1 && axes.every((axis, i) => axis.hasAverage === across.includes(i));
  const showsSeeds = new Set(cells.map((cell) => cell.wanted)).size > 1;
  const rows = [...groupedBy(cells, down).values()].map((row) => {
    const byColumn = groupedBy(row, across);
    const groups = [...columns.keys()].map((key) => byColumn.get(key) ?? []);
    if (hasAverage) groups.push(groups.every((group) => group.length) ? row : []);
    return {
      stubs: down.length ? down.map((i) => row[0].at[i]) : ["all"],
      names: namesOf(row[0], axes, down),
      entries: groups.map((group) => entryOf(group, score, showsSeeds)),
    };
  });
  const averaged = hidden.filter((i) => !chosen.includes(i)).map((i) => (
    `${axes[i].title} (${listed([...new Set(cells.map((cell) => cell.at[i]).filter(Boolean))], ", ")})`
  ));
  const caption = [
    rule.spreadText,
    chosen.length && rule.chosenText,
    rule.selectionText,
    averaged.length && `Averaged over ${averaged.join(" and ")}.`,
    ...leftOut,
    dataSet.protocol,
    rows.some((row) => row.entries.some((entry) => entry.text.includes("†"))) && data.explorer.collapseNote,
  ];
  return {
    title: score.title + (dataSet.name && `, on ${dataSet.name}`),
    caption: caption.filter(Boolean).join(" "),
    stubs: down.length ? down.map((i) => axes[i].title) : ["cells"],
    columnsTitle: across.map((i) => axes[i].title).join(", ") || "score",
    columns: hasAverage ? [...headings, "average"] : headings,
    rows,
  };
}
