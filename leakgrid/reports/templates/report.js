// Sorts and filters the tables. The page is complete without it.
const FEWEST_TO_FILTER = 4;
const words = new Intl.Collator("en", { numeric: true });

// The figure that a cell starts with, as in "≥ 1,440 ± 12" or "at most 8%".
function figure(text) {
  const found = text.match(/^(?:[≥≤] |at (?:most|least) )?([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)/);
  return found && Number(found[1].replaceAll(",", ""));
}

// Cells with no figure, such as "failed", come last in either direction.
function compare(first, second, direction) {
  const [a, b] = [figure(first), figure(second)];
  if (a === null && b === null) return direction * words.compare(first, second);
  return a === null ? 1 : b === null ? -1 : direction * (a - b);
}

function sortable(table, rows) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const order = { ascending: "descending", descending: null, null: "ascending" }[heading.ariaSort];
      for (const other of headings) other.ariaSort = other === heading ? order : null;
      const text = row => row.cells[heading.cellIndex].textContent;
      const direction = order === "ascending" ? 1 : -1;
      table.tBodies[0].append(...(order ? [...rows].sort((a, b) => compare(text(a), text(b), direction)) : rows));
    });
  }
}

function filterable(table, rows) {
  const [box, input, count] = ["div", "input", "output"].map(name => document.createElement(name));
  Object.assign(input, { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  box.className = "filter";
  box.append(input, count);
  table.parentElement.before(box);
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map(cell => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !wanted.every(word => text.includes(word));
    }
    const shown = rows.filter(row => !row.hidden).length;
    count.value = shown < rows.length ? `${shown} of ${rows.length} rows match "${input.value}"` : "";
  });
}

for (const table of document.querySelectorAll("table")) {
  const rows = [...table.tBodies[0].rows];
  if (rows.length > 1) sortable(table, rows);
  if (rows.length >= FEWEST_TO_FILTER) filterable(table, rows);
}
