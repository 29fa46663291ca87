// Every page is whole without this script, which adds keys, marks and live steps.
(() => {
  const $ = selector => document.querySelector(selector);
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const steps = $("#steps");
  const words = (new URLSearchParams(location.search).get("q") ?? "").split(/[^\p{L}\p{N}\p{M}]+/u);
  const troubled = ".step:is(.failed, .refused, .orphan), .break";
  // served has each row as the server last drew it, before the reader opened or marked anything.
  const served = new Map([...steps?.children ?? []].map(row => [row.id, row.outerHTML]));

  let toastTimer;
  function toast(text) {
    $("#toast").textContent = text;
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => $("#toast").textContent = "", 5000);
  }

  function show(row) {
    for (const other of all(".step.current")) other.classList.remove("current");
    if (row.hidden) for (const button of all(".nest[aria-expanded=false]")) button.click();
    row.classList.add("current");
    row.open = true;
    row.scrollIntoView({ block: row.offsetHeight > innerHeight * 0.7 ? "start" : "center" });
    (row.querySelector("summary") ?? row).focus({ preventScroll: true });
  }

  const rowAt = hash => steps && hash && steps.querySelector("#" + CSS.escape(decodeURIComponent(hash.slice(1))));

  // go shows a row of this page, under an address that leads back to it.
  function go(row) {
    const address = new URL(location);
    address.searchParams.set("at", address.hash = row.id);
    history.pushState(null, "", address);
    show(row);
  }

  function nextFailure() {
    const from = document.activeElement.closest(".row") ?? $(".row.current");
    const row = all(troubled).find(row => !from || from !== row && from.compareDocumentPosition(row) & Node.DOCUMENT_POSITION_FOLLOWING);
    const beyond = $("#next") && new URL($("#next").dataset.beyond, location);
    const next = row ?? rowAt(beyond?.hash);
    if (next) go(next);
    else if (beyond) location = beyond;
  }

  async function copy(link) {
    try {
      await navigator.clipboard.writeText(link.href);
      toast("Copied. It opens here while this viewer runs, and in any viewer of this trail if pasted into the search box.");
    } catch {
      prompt("Copy this link", link.href);
    }
  }

  const depthOf = row => Number(/\bd(\d)\b/.exec(row.className)?.[1] ?? 0);

  function under(row) {
    const rows = [];
    for (let next = row.nextElementSibling; next && depthOf(next) > depthOf(row); next = next.nextElementSibling) rows.push(next);
    return rows;
  }

  // nest gives each step that has others under it a button that hides them.
  function nest() {
    for (const row of all(".step")) {
      const count = under(row).length;
      if (!count) continue;
      let button = row.querySelector(".nest");
      if (!button) {
        button = row.querySelector(".links").appendChild(Object.assign(document.createElement("button"), { className: "nest", ariaExpanded: "true" }));
      }
      button.textContent = `${button.ariaExpanded === "true" ? "Hide" : "Show"} the ${count > 1 ? count + " steps" : "step"} under it`;
    }
  }

  function toggleNest(button) {
    const hides = button.ariaExpanded === "true";
    button.ariaExpanded = !hides;
    for (const row of under(button.closest(".step"))) {
      row.hidden = hides;
      row.querySelector(".nest")?.setAttribute("aria-expanded", true);
    }
    nest();
  }

  function foldAll(button) {
    const opens = button.textContent === "Open all";
    for (const row of all(".step")) row.open = opens;
    button.textContent = opens ? "Fold all" : "Open all";
  }

  function move(by) {
    const stops = all("main .step > summary, main .break, main .item").filter(stop => stop.checkVisibility());
    const at = stops.findIndex(stop => (stop.closest(".step") ?? stop).contains(document.activeElement));
    (at < 0 ? stops.find(stop => stop.getBoundingClientRect().top > $("#top").getBoundingClientRect().bottom) : stops[at + by])?.focus();
  }

  document.addEventListener("click", event => {
    const target = event.target.closest("a[href], button");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (target.id === "next") nextFailure();
    else if (target.id === "fold") foldAll(target);
    else if (target.matches(".copy")) copy(target);
    else if (target.matches(".nest")) toggleNest(target);
    else if (target.closest("#rail") && rowAt(target.hash)) go(rowAt(target.hash));
    else return;
    event.preventDefault();
  });
  document.addEventListener("keydown", event => {
    if (event.key === "Escape") document.activeElement.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select")) return;
    const link = (document.activeElement.closest(".step") ?? $(".step.current"))?.querySelector(".copy");
    const action = { "/": () => $(".bar input").select(), j: () => move(1), k: () => move(-1), n: nextFailure, c: () => link && copy(link) }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("popstate", () => rowAt(location.hash) && show(rowAt(location.hash)));

  // follow takes in the session as it is now. What the reader looks at stays where it is on the screen.
  function follow(page) {
    const top = Math.max($("#top").getBoundingClientRect().bottom, 0);
    const anchor = scrollY > 0 && [...steps.children].find(row => row.getBoundingClientRect().bottom > top);
    const offset = anchor && anchor.getBoundingClientRect().top;
    const atEnd = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 4;
    const focused = document.activeElement.closest(".step")?.id;
    const fresh = [...page.querySelector("#steps").children];
    const ids = new Set(fresh.map(row => row.id));
    for (const row of [...steps.children]) if (!ids.has(row.id)) row.remove();
    let before = null;
    for (let row of fresh) {
      const old = document.getElementById(row.id), html = row.outerHTML;
      const withoutBar = text => text?.replace(/<svg class="span".*?<\/svg>/, "");
      if (old && withoutBar(served.get(row.id)) === withoutBar(html)) {
        old.querySelector(".span")?.replaceWith(row.querySelector(".span"));
        row = old;
      } else if (old) {
        const folds = all("details", old);
        all("details", row).forEach((fold, i) => fold.open = Boolean(folds[i]?.open));
        if (old.open !== /^<details[^>]* open/.test(served.get(row.id))) row.open = old.open;
        row.classList.toggle("current", old.classList.contains("current"));
        row.hidden = old.hidden;
        old.replaceWith(row);
      }
      served.set(row.id, html);
      if (row.parentNode !== steps || row.previousElementSibling !== before) before ? before.after(row) : steps.prepend(row);
      before = row;
    }
    document.title = page.title;
    steps.dataset.live = page.querySelector("#steps").dataset.live;
    for (const part of ["#summary", "#end", "#rail"]) if (!$(part).contains(document.activeElement)) $(part).replaceWith(page.querySelector(part));
    const next = page.querySelector("#next");
    if (next && $("#next")) $("#next").dataset.beyond = next.dataset.beyond;
    else if (next) $("#fold").before(next);
    nest();
    if (focused && !document.activeElement.closest(".step")) document.getElementById(focused)?.querySelector("summary").focus({ preventScroll: true });
    if (atEnd) scrollTo(0, document.documentElement.scrollHeight);
    else if (anchor) scrollBy(0, (document.getElementById(anchor.id)?.getBoundingClientRect().top ?? offset) - offset);
  }

  async function get(address) {
    const answer = await fetch(address);
    if (answer.status === 403) throw new Error("another viewer has this port");
    return answer.text();
  }

  // watch asks whether the files have changed, and if so for the verdict. A page never outlives its own.
  async function watch() {
    try {
      const pulse = document.hidden ? document.body.dataset.pulse : await get("pulse");
      if (pulse !== document.body.dataset.pulse || $("#strip.stale")) {
        const page = new DOMParser().parseFromString(await get(steps?.dataset.live ?? "verdict"), "text/html");
        const strip = page.querySelector("#strip");
        if (strip.dataset.status !== $("#strip").dataset.status || steps && !page.querySelector("#steps")) return location.reload();
        if (steps) follow(page);
        $("#strip").replaceWith(strip);
        document.body.dataset.pulse = pulse;
      }
    } catch {
      if (!$("#strip.stale")) $("#strip b").before("The viewer has stopped. When last checked: ");
      $("#strip").classList.add("stale");
    }
    setTimeout(watch, 1000);
  }

  for (const root of all("#hits .what, #hits .said, .step.current > div, #content")) markWords(root, words);
  if (steps) {
    $("#fold").hidden = false;
    nest();
    const row = rowAt(location.hash) ?? $(".step.current");
    // Back and reload keep the browser's own scroll position.
    if (row && performance.getEntriesByType("navigation")[0]?.type === "navigate") addEventListener("load", () => {
      show(row);
      row.querySelector("mark")?.scrollIntoView({ block: "center" });
    });
  }
  setTimeout(watch, 1000);
})();
