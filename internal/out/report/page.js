// The page is whole without this script, which only hides, marks and opens what is there.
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
  const maxHits = 50;
  const list = document.getElementById("hits");
  // place is the row to which a link last led. It stays in view when the filters change.
  let texts, place, marked = [];

  function describe() {
    const parts = [];
    for (const field of form.elements) {
      if (!field.name || !field.value.trim()) continue;
      const value = field.selectedOptions ? field.selectedOptions[0].text : field.value;
      parts.push(field.labels[0].firstChild.data.trim() + ": " + value);
    }
    return parts.join(" · ");
  }

  const format = n => n.toLocaleString("en");

  function passes(row, { kind, session, source, shard, from, to }) {
    const labels = row.dataset;
    return (!kind || row.classList.contains(kind)) && (!session || row.closest("[data-session]").dataset.session === session) &&
      (!source || labels.source === source) && (!shard || (labels.shard ?? row.id.replace(/@\d+$/, "")) === shard) &&
      (!from || labels.day >= from) && (!to || labels.day <= to);
  }

  // A search hides no step of a session in which it finds one.
  function filter() {
    const chosen = Object.fromEntries(new FormData(form));
    const words = folded(chosen.text).split(/\s+/).filter(Boolean);
    if (words.length) texts ??= rows.map(row => folded(row.textContent));
    const shown = new Map(), hits = [];
    rows.forEach((row, i) => {
      const passed = passes(row, chosen), hit = passed && words.every(word => texts[i].includes(word));
      const visible = row.parentNode.matches(".timeline") ? passed : hit;
      if (row.hidden === visible) row.hidden = !visible;
      if (visible) shown.set(row.parentNode, (shown.get(row.parentNode) ?? 0) + 1);
      if (hit) hits.push(row);
    });
    const asked = describe(), holding = new Set(hits.map(row => row.parentNode));
    let room = maxOpenRows;
    timelines.forEach((timeline, i) => {
      const count = holding.has(timeline) ? shown.get(timeline) : 0;
      timeline.hidden = count === 0;
      timeline.open = timeline === place?.parentNode || (asked ? count <= room : openAtFirst[i]);
      if (timeline.open) room -= count;
    });
    for (const section of sections) section.hidden = Boolean(asked) && !hits.some(row => section.contains(row));
    const cut = words.length && all(".cut").length;
    status.textContent = asked && `${format(hits.length)} of ${format(rows.length)} rows match. ${asked}` +
      (cut ? `. Not searched: what is cut from ${format(cut)} long value${cut > 1 ? "s" : ""}. dsm web and dsm recall search all of it.` : "");
    listHits(words.length ? hits.slice(0, maxHits) : [], words);
    labelExpand();
    if (!asked) place?.scrollIntoView({ block: "center" });
  }

  function listHits(hits, words) {
    for (const row of marked) markWords(row, []);
    for (const row of marked = hits) markWords(row, words);
    list.replaceChildren(...hits.filter(row => row.id).map(row => {
      const item = document.createElement("li"), link = item.appendChild(document.createElement("a")), around = item.appendChild(document.createElement("bdi"));
      link.href = "#" + encodeURIComponent(row.id);
      link.textContent = `${row.parentNode.dataset.session || row.id}: ${row.querySelector("b, strong").textContent}`;
      const mark = row.querySelector("mark");
      if (mark) around.append(mark.previousSibling?.textContent.slice(-50) ?? "", mark.cloneNode(true), mark.nextSibling?.textContent.slice(0, 80) ?? "");
      return item;
    }));
    list.hidden = !list.firstChild;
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
    place?.classList.remove("current");
    (place = target).classList.add("current");
    target.parentNode.open = target.open = true;
    target.scrollIntoView({ block: "center" });
    (target.querySelector("summary") ?? target).focus({ preventScroll: true });
    return true;
  }

  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", event => event.preventDefault());
  form.elements.text.addEventListener("keydown", event => event.key === "Enter" && list.querySelector("a")?.click());
  addEventListener("popstate", () => reveal(location.hash));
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
    if (link && reveal(link.hash)) {
      event.preventDefault();
      history.pushState(null, "", link.hash);
    }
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
    openedToPrint = [...closed(), ...all(".value details:not([open])")];
    for (const timeline of openedToPrint) timeline.open = true;
  });
  addEventListener("afterprint", () => {
    for (const timeline of openedToPrint) timeline.open = false;
  });
  reveal(location.hash);
})();
