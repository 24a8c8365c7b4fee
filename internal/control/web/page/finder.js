// A text box that suggests hosts and switches: a combobox, in ARIA's terms.

import { el, naturally } from "./dom.js";

/**
 * @typedef {import("./fabric.js").Fabric} Fabric
 * @typedef {{name: string, note: string}} Match
 */

const mostMatches = 12;

/** @param {HTMLInputElement} input @param {() => Fabric | undefined} fabric @param {(name: string) => void} chosen */
export function suggest(input, fabric, chosen) {
  const list = el("ul", "matches");
  /** @type {Match[]} */
  let matches = [];
  let current = 0;
  Object.assign(list, { id: input.id + "-matches", role: "listbox", ariaLabel: "Matches", tabIndex: -1 });
  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", autocomplete: "off", spellcheck: false });
  input.setAttribute("aria-controls", list.id);
  input.after(list);

  /** @param {boolean} open */
  function show(open) {
    list.hidden = !open;
    input.ariaExpanded = String(open);
    list.replaceChildren(...matches.map(({ name, note }, i) => Object.assign(el("li", "", el("b", "", name), el("span", "", note)), {
      id: `${list.id}-${i}`, role: "option", ariaSelected: String(i === current), onclick: () => take(name),
    })));
    if (matches.length === 0) list.append(Object.assign(el("li", "", el("span", "", "Nothing matches")), { role: "option", ariaDisabled: "true" }));
    input.setAttribute("aria-activedescendant", open && matches.length ? `${list.id}-${current}` : "");
    if (open) list.children[current].scrollIntoView({ block: "nearest" });
  }
  /** @param {string} name */
  function take(name) {
    input.value = name;
    show(false);
    chosen(name);
  }
  function look() {
    const now = fabric(), text = input.value.trim().toLowerCase();
    [matches, current] = [now && text ? search(now, text) : [], 0];
    show(text !== "");
  }
  show(false);
  list.onmousedown = (e) => e.preventDefault(); // the box keeps the focus
  input.oninput = look;
  input.onblur = () => show(false);
  input.onkeydown = (e) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[e.key];
    if (list.hidden && (step || e.key === "Enter" && !input.form)) look();
    else if (step && matches.length) current = (current + step + matches.length) % matches.length;
    if (step) show(true);
    else if (e.key === "Enter" && !list.hidden && matches.length) take(matches[current].name);
    else if (e.key === "Escape" && !list.hidden) show(false);
    else return;
    e.preventDefault();
    e.stopPropagation();
  };
}

/** @param {Fabric} fabric @param {string} text in lower case @returns {Match[]} */
function search(fabric, text) {
  const lid = Number(text.replace(/^lid\s*/, "")), digits = /^(0x)?[0-9a-f]{4,}$/.test(text) ? text.replace(/^0x/, "") : undefined;
  /** Best first. @type {Match[][]} */
  const ranks = [[], [], [], []];
  for (const [name, indexes] of fabric.named) {
    const n = fabric.nodes[indexes[0]], lower = name.toLowerCase(), isHost = name === n.host && name !== n.name;
    if (isHost && indexes.length === 1 && lower !== text) continue; // its one adapter stands for it
    const note = isHost ? "host" : `${n.type}${n.lid ? ", LID " + n.lid : ""} · ${n.description}`;
    if (lower === text || !isHost && n.lid === lid) ranks[0].push({ name, note });
    else if (lower.startsWith(text)) ranks[1].push({ name, note });
    else if (lower.includes(text)) ranks[2].push({ name, note });
    else if (!isHost && (n.description.toLowerCase().includes(text) || digits && n.guid.includes(digits))) ranks[3].push({ name, note });
  }
  /** @type {Match[]} */
  const found = [];
  for (const rank of ranks) {
    if (found.length < mostMatches) found.push(...rank.sort((a, b) => naturally(a.name, b.name)).slice(0, mostMatches - found.length));
  }
  return found;
}
