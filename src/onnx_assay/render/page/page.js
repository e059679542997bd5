// Everything is readable without this script. It adds the theme, copying, sorting and filtering.
"use strict";
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
root.classList.add("scripted");

const theme = document.getElementById("theme");
const setDark = (dark) => {
  root.dataset.theme = dark ? "dark" : "light";
  theme.setAttribute("aria-pressed", dark);
};
const system = matchMedia("(prefers-color-scheme: dark)");
setDark(system.matches);
system.addEventListener("change", () => setDark(system.matches));
theme.addEventListener("click", () => setDark(root.dataset.theme !== "dark"));

for (const button of all("button.copy")) {
  button.addEventListener("click", async () => {
    const code = button.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const chart of all("svg.chart")) {
  const points = all(".point", chart);
  let at = points.findIndex((point) => point.classList.contains("chosen"));
  const choose = (index) => {
    points[at].classList.remove("chosen");
    at = Math.max(0, Math.min(points.length - 1, index));
    points[at].classList.add("chosen");
    chart.nextElementSibling.textContent = points[at].dataset.reading;
  };
  points.forEach((point, index) => point.addEventListener("pointerenter", () => choose(index)));
  chart.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  });
}

// In a campaign, a finding opens in a row under its own.
const opened = new Map();

const collator = new Intl.Collator("en", { numeric: true });
for (const button of all("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of all("th", table)) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cell = (row) => row.cells[heading.cellIndex];
    const number = (row) => Number(cell(row).dataset.value ?? cell(row).textContent);
    const compare = heading.classList.contains("number")
      ? (a, b) => number(a) - number(b) || 0
      : (a, b) => collator.compare(cell(a).textContent, cell(b).textContent);
    const body = table.tBodies[0];
    const rows = all(":scope > :not(.opened)", body).sort((a, b) => sign * compare(a, b));
    body.append(...rows.flatMap((row) => (opened.has(row) ? [row, opened.get(row)] : row)));
  });
}

const controls = document.querySelector(".controls");
const filter = () => {
  const wanted = controls.querySelector("input").value.toLowerCase().split(/\s+/);
  const chosen = all("select", controls).filter((select) => select.value);
  const rows = all(".findings tr[data-subject]");
  for (const row of rows) {
    const text = [...row.cells].map((cell) => cell.textContent).concat(row.dataset.words);
    const words = text.join(" ").toLowerCase();
    row.hidden = !(
      wanted.every((word) => words.includes(word)) &&
      chosen.every((select) => row.dataset[select.dataset.key] === select.value)
    );
  }
  const shown = rows.filter((row) => !row.hidden);
  controls.querySelector("output").value = `${shown.length} of ${rows.length}`;
};
controls?.addEventListener("input", filter);

// A drawing that is wider than its pane starts at its marked nodes.
const centre = (finding) => {
  for (const pane of all(".graph .scrolls", finding)) {
    const box = pane.querySelector(".marked")?.getBoundingClientRect();
    const frame = pane.getBoundingClientRect();
    if (box) pane.scrollLeft += box.x + box.width / 2 - frame.x - frame.width / 2;
  }
};
for (const finding of all("details.finding")) {
  finding.addEventListener("toggle", () => finding.open && centre(finding));
}

const toggleRow = (link, finding) => {
  const row = link.closest("tr");
  if (!opened.has(row)) {
    const under = row.parentElement.insertRow(row.sectionRowIndex + 1);
    under.className = "opened";
    Object.assign(under.insertCell(), { colSpan: row.cells.length }).append(finding);
    opened.set(row, under);
  }
  finding.open = !finding.open;
  link.setAttribute("aria-expanded", finding.open);
};
const reveal = (link) => {
  const finding = document.querySelector(link.hash);
  if (link.closest(".findings")) return toggleRow(link, finding);
  finding.open = true;
  finding.scrollIntoView();
  finding.querySelector("summary").focus({ preventScroll: true });
};
for (const link of all("a[href^='#result']")) {
  if (link.closest(".findings")) {
    link.setAttribute("role", "button");
    link.setAttribute("aria-expanded", false);
    link.addEventListener("keydown", (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      link.click();
    });
  }
  link.addEventListener("click", (event) => {
    event.preventDefault();
    reveal(link);
  });
  if (link.hash === location.hash) reveal(link);
}
