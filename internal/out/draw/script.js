"use strict";
// folded returns a text of the same length without case or accents.
const folded = text => text.replace(/[^\0-\x7f]/g, c => (c < "\u0530" || c >= "\u1e00" && c < "\u2000" ? c.normalize("NFD")[0] : c)).toLowerCase();

// markWords marks each of the words under an element, in place of earlier marks, and opens the folds that hide one.
function markWords(root, words) {
  for (const mark of root.querySelectorAll("mark")) mark.replaceWith(mark.textContent);
  root.normalize();
  words = words.map(folded).filter(Boolean);
  const texts = [];
  for (const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT); words.length && walker.nextNode();) texts.push(walker.currentNode);
  const maxMarks = 200;
  let marks = 0;
  for (let node of texts) {
    if (node.parentElement.closest("svg, time, .links, .tags")) continue;
    while (marks < maxMarks) {
      const text = folded(node.data);
      const [first] = words.map(word => [text.indexOf(word), word.length]).filter(([at]) => at >= 0).sort((a, b) => a[0] - b[0] || b[1] - a[1]);
      if (!first) break;
      const hit = node.splitText(first[0]), mark = document.createElement("mark");
      node = hit.splitText(first[1]);
      hit.replaceWith(mark);
      mark.append(hit);
      marks++;
      for (let fold = mark.closest("details"); fold && fold !== root && !fold.matches(".row, .timeline"); fold = fold.parentElement.closest("details")) fold.open = true;
    }
  }
}
