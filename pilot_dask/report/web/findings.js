// Turning the names in the findings into links, and letting "and 89 more" unfold.

const WORD = /[\p{L}\p{N}_]/u;
const LONGEST_NAME = 160;
const CUT_LIST = /\b([\d,]+) more\b/y;
// A number or a single letter is a name only in a list that says so.
const LEADS_TO_STATE = /\bstates? (?:[^\s,]+(?: \([^)]*\))?(?:,| and) )*$/i;
const GENE_EVIDENCE = /gene|expression|feature|marker|enrichment/;

function kindOfName(name, before, kinds) {
  const kind = kinds.find((each) => resolve(each, name));
  if (name.length > 1 && !/^[\d.]+$/.test(name)) return kind;
  return LEADS_TO_STATE.test(before) && resolve("state", name) ? "state" : undefined;
}

/** The longest name that starts here and ends with a word. */
function nameAt(text, start, kinds) {
  for (let end = Math.min(text.length, start + LONGEST_NAME); end > start; end--) {
    if (end < text.length && WORD.test(text[end])) continue;
    const name = text.slice(start, end);
    const kind = kindOfName(name, text.slice(0, start), kinds);
    if (kind) return { kind, name };
  }
  return null;
}

/** The rest of the finding's own list, or of some flagged samples. With two cuts, either could have it. */
function namesLeftOut(item, count, text) {
  if (text.match(/\d more\b/g).length > 1) return undefined;
  const own = item.dataset.names ? item.dataset.names.split("\n") : [];
  const started = [own, ...index.flags.values()].filter((names) => names.some((name) => isNamedIn(text, name)));
  const unnamed = started.map((names) => names.filter((name) => !isNamedIn(text, name)));
  return unnamed.find((names) => names.length === count);
}

function linkIfKnown(name) {
  const kind = [...ids.keys()].find((each) => resolve(each, name));
  return kind ? lookupLink(kind, name) : name;
}

/** A button that lists the names; where they are not known, a link to the table that has them. */
function unfolder(label, item, count, text) {
  const rest = namesLeftOut(item, count, text);
  const table = `table-${item.dataset.table}`;
  if (!rest) return hasPack(table) ? element("a", { href: `#${table}` }, label) : label;
  const unfold = ({ target }) => {
    const links = rest.flatMap((name) => [", ", linkIfKnown(name)]).slice(1);
    const list = element("span", { tabIndex: -1 }, ...links);
    target.replaceWith(list);
    list.focus();
  };
  return button(label, unfold, "link");
}

function isNamedIn(text, name) {
  for (let at = text.indexOf(name); name && at >= 0; at = text.indexOf(name, at + 1)) {
    const isWhole = !WORD.test(text[at - 1] ?? " ") && !WORD.test(text[at + name.length] ?? " ");
    // Nor is it part of a number such as 1.8.
    const isInNumber = /\d[.,]$/.test(text.slice(0, at)) || /^[.,]\d/.test(text.slice(at + name.length));
    if (isWhole && !isInNumber) return true;
  }
  return false;
}

function linkSentence(sentence) {
  const text = sentence.textContent;
  const item = sentence.closest("li");
  const kinds = ["sample", "state", ...(GENE_EVIDENCE.test(item.dataset.table) ? ["gene"] : [])];
  const parts = [];
  for (let at = 0; at < text.length;) {
    CUT_LIST.lastIndex = at;
    const startsWord = !WORD.test(text[at - 1] ?? " ");
    const cut = startsWord && CUT_LIST.exec(text);
    const match = startsWord && !cut && nameAt(text, at, kinds);
    if (cut) parts.push(unfolder(cut[0], item, Number(cut[1].replaceAll(",", "")), text));
    else parts.push(match ? lookupLink(match.kind, match.name) : text[at]);
    at += (cut?.[0] ?? match?.name ?? " ").length;
  }
  sentence.replaceChildren(...parts);
  sentence.normalize();
}
