for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    const source = button.closest(".copyable").querySelector("pre");
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      source.closest("details")?.setAttribute("open", "");
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
  });
}

const matrix = document.querySelector("#matrix");
if (matrix) {
  const body = matrix.tBodies[0];
  document.querySelector("#filter").addEventListener("input", (event) => {
    const wanted = event.target.value.toLowerCase();
    for (const row of body.rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  });
  const headings = [...matrix.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const key = (row) => row.cells[column].dataset.rank ?? row.cells[column].textContent;
    const rows = [...body.rows].sort((a, b) => sign * key(a).localeCompare(key(b), undefined, { numeric: true }));
    body.append(...rows);
  }));
}
