// Writes the table that a reader has made, as latex.py, markdown.py and spreadsheet.py write the others.

const LATEX_ROWS = 34, LATEX_CHARACTERS = 106, LATEX_LONGEST = 32, LATEX_LONGEST_HEADING = 14;

const linesOf = (table) => [
  [...table.stubs, ...table.columns],
  ...table.rows.map((row) => [...row.stubs, ...row.entries.map((entry) => entry.text)]),
];

function csvText(table) {
  const cell = (text) => {
    const safe = /^\s*[=+\-@]/.test(text) && !/^-\d+$/.test(text) ? `'${text}` : text;
    return /[",\n\r]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  return linesOf(table).map((line) => `${line.map(cell).join(",")}\n`).join("");
}

function markdownText(table) {
  const special = /[\\`*[\]<>|~&$#]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu;
  const escaped = (text) => text.replace(/\s+/g, " ").replace(special, "\\$&");
  const [header, ...body] = linesOf(table).map((line) => line.map(escaped));
  const rule = header.map((_, i) => (i < table.stubs.length ? ":--" : "--:"));
  const lines = [header, rule, ...body].map((line) => `| ${line.join(" | ")} |`);
  return `### ${escaped(table.title)}\n\n${lines.join("\n")}\n\n${escaped(table.caption)}\n`;
}

function latexEscaped(text) {
  const escapes = new Map(Object.entries(data.latex.escapes));
  const characters = (word) => [...word].map((character) => escapes.get(character) ?? character).join("");
  return text.replace(/\s+/g, " ").replace(/\w+|./gu, (piece) => escapes.get(piece) ?? characters(piece));
}

/** Splits items into consecutive groups whose sizes sum to no more than `room`. */
function packed(items, sizeOf, room) {
  let used = Infinity;
  return items.reduce((groups, item) => {
    if ((used += sizeOf(item)) <= room) return [...groups.slice(0, -1), [...groups.at(-1), item]];
    used = sizeOf(item);
    return [...groups, [item]];
  }, []);
}

function latexText(table) {
  const [header, ...body] = linesOf(table).map((line, i) => (
    line.map((text) => wrapped(text, i ? LATEX_LONGEST : LATEX_LONGEST_HEADING, Infinity))
  ));
  const widthOf = (column) => 2.5 + Math.max(...[header, ...body].flatMap((line) => line[column].map((text) => text.length)));
  const stubs = [...table.stubs.keys()];
  const room = LATEX_CHARACTERS - stubs.reduce((sum, column) => sum + widthOf(column), 0);
  const heightOf = (line) => Math.max(...line.map((texts) => texts.length));
  const floats = [];
  for (const block of packed([...header.keys()].slice(stubs.length), widthOf, room)) {
    const columns = [...stubs, ...block], sides = columns.map((column) => (column < stubs.length ? "l" : "r"));
    const lineText = (line) => `${columns.map((column, i) => {
      const text = line[column].map(latexEscaped).join("\\\\");
      return line[column].length > 1 ? `\\begin{tabular}[t]{@{}${sides[i]}@{}}${text}\\end{tabular}` : text;
    }).join(" & ")} \\\\`;
    for (const page of packed(body, heightOf, LATEX_ROWS - heightOf(header) - table.caption.length / 65)) {
      const parts = {
        CAPTION: floats.length
          ? `\\addtocounter{table}{-1}\\caption[]{${latexEscaped(table.title)}, continued.}`
          : `\\caption{${latexEscaped(`${table.title}. ${table.caption}`)}}\n\\label{${data.latex.label}}`,
        COLUMNS: sides.join(""),
        HEADER: lineText(header),
        BODY: page.map(lineText).join("\n"),
      };
      floats.push(data.latex.float.replace(/\$([A-Z]+)/g, (_, name) => parts[name]));
    }
  }
  return data.latex.preamble + floats.join("");
}
