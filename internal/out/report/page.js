"use strict";
// The page is whole without this script, which only hides and opens what is there.
(() => {
  const form = document.getElementById("filters");
  if (!form) return;
  const status = document.getElementById("matches");
  const expand = document.getElementById("expand");
  const all = selector => [...document.querySelectorAll(selector)];
  const timelines = all(".timeline");
  const sections = all("#record > section");
  const openAtFirst = timelines.map(timeline => timeline.open);
  const rows = all(".row");
  // More open rows than this would keep the reader waiting while they type.
  const maxOpenRows = 400;
  let texts;

  function textOf(row) {
    const session = row.closest(".timeline")?.querySelector(".title").textContent ?? "";
    return (session + " " + row.textContent).toLowerCase();
  }

  function describe() {
    const parts = [];
    for (const field of form.elements) {
      if (!field.name || !field.value.trim()) continue;
      const value = field.selectedOptions ? field.selectedOptions[0].text : field.value;
      parts.push(field.labels[0].firstChild.data.trim() + ": " + value);
    }
    return parts.join(" · ");
  }

  function filter() {
    const { text, kind, source, shard, from, to } = Object.fromEntries(new FormData(form));
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= rows.map(textOf);
    const matches = new Map();
    let shown = 0;
    rows.forEach((row, i) => {
      const labels = row.dataset;
      const match = (!kind || row.classList.contains(kind)) && (!source || labels.source === source) &&
        (!shard || labels.shard === shard) && (!from || labels.day >= from) && (!to || labels.day <= to) &&
        words.every(word => texts[i].includes(word));
      if (row.hidden === match) row.hidden = !match;
      if (match) {
        shown++;
        matches.set(row.parentNode, (matches.get(row.parentNode) ?? 0) + 1);
      }
    });
    const asked = describe();
    let room = maxOpenRows;
    timelines.forEach((timeline, i) => {
      const count = matches.get(timeline) ?? 0;
      timeline.hidden = count === 0;
      timeline.open = asked ? count <= room : openAtFirst[i];
      if (timeline.open) room -= count;
    });
    for (const section of sections) section.hidden = Boolean(asked) && !section.querySelector(".row:not([hidden])");
    const format = n => n.toLocaleString("en");
    status.textContent = asked && `Showing ${format(shown)} of ${format(rows.length)} rows. ${asked}`;
    labelExpand();
  }

  function clear() {
    for (const field of form.elements) if (field.name) field.value = "";
    filter();
  }

  const closed = () => timelines.filter(timeline => !timeline.open && !timeline.hidden);

  function labelExpand() {
    if (expand) expand.textContent = closed().length ? "Open all" : "Close all";
  }

  // reveal opens the row that a link names, even if a filter hides it.
  function reveal(hash) {
    const target = document.getElementById(decodeURIComponent(hash.slice(1)));
    if (target?.closest("[hidden]")) clear();
    if (!target?.classList.contains("row")) return false;
    target.parentNode.open = target.open = true;
    target.scrollIntoView({ block: "center" });
    (target.querySelector("summary") ?? target).focus({ preventScroll: true });
    return true;
  }

  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("reset", clear);
  if (expand) {
    expand.hidden = false;
    expand.addEventListener("click", () => {
      const open = closed().length > 0;
      for (const timeline of timelines) timeline.open = open;
      labelExpand();
    });
    document.addEventListener("toggle", labelExpand, true);
    labelExpand();
  }
  document.addEventListener("click", event => {
    const link = event.target.closest("a[href]");
    if (link && reveal(link.hash)) event.preventDefault();
  });
  document.addEventListener("keydown", event => {
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.closest("input, select")) {
      event.preventDefault();
      form.elements.text.focus();
    }
  });

  // Paper has nothing to click, so it gets every timeline that the filters leave.
  let openedToPrint = [];
  addEventListener("beforeprint", () => {
    openedToPrint = closed();
    for (const timeline of openedToPrint) timeline.open = true;
  });
  addEventListener("afterprint", () => {
    for (const timeline of openedToPrint) timeline.open = false;
  });
  reveal(location.hash);
})();
