// Sorts a table by the heading that is clicked, and gives a long one a filter.
const FILTER_FROM = 16;

function compare(a, b) {
  return "value" in a.dataset
    ? a.dataset.value - b.dataset.value
    : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
}

for (const frame of document.querySelectorAll(".sortable")) {
  const body = frame.querySelector("tbody");
  const headings = [...frame.querySelectorAll("th")];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
      frame.scrollTop = 0;
    });
  });
  if (body.rows.length >= FILTER_FROM) {
    const filter = document.createElement("input");
    filter.type = "search";
    filter.placeholder = filter.ariaLabel = `Find among ${body.rows.length}`;
    filter.addEventListener("input", () => {
      const wanted = filter.value.toLowerCase();
      for (const row of body.rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    });
    frame.before(filter);
  }
}
