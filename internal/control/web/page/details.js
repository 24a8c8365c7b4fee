// The panels about a node or a cable, and about all that is wrong.

import { get } from "./api.js";
import { button, count, el, fill, find, rate } from "./dom.js";
import { condition, describeLink, describeNode, describeState, nodeOf } from "./fabric.js";

/**
 * @typedef {import("./fabric.js").Fabric} Fabric
 * @typedef {import("./fabric.js").Link} Link
 * @typedef {import("./fabric.js").Choice} Choice
 * @typedef {import("./dom.js").Child} Child
 * @typedef {{name: string, port: number, state: string, phys_state: string, lid?: number, guid?: string, counters?: Record<string, number>}} Port
 *
 * @typedef {object} Actions
 * @property {(choice: Choice | undefined) => void} choose
 * @property {(choice: Choice) => void} visit choose, and bring into sight
 * @property {(end: "from" | "to", name: string) => void} route
 * @property {(route: string, name: string, more?: object) => void} change
 */

const signs = { down: "✕", waiting: "○", degraded: "▼", errors: "◆", sound: "" };
const mostTroubles = 50;

/** @param {import("./fabric.js").Condition} kind @param {string} text */
export const verdict = (kind, text) => el("span", "verdict " + kind, signs[kind] && Object.assign(el("i", "", signs[kind]), { ariaHidden: "true" }), text);

/** Returns the button that cuts or mends a cable, where that can be done. @param {Fabric} fabric @param {Link} l @param {Actions} actions */
export function cutter(fabric, l, actions) {
  if (fabric.readOnly) return false;
  const [port] = fabric.ends(l), word = l.cut ? "Mend" : "Cut";
  const b = button(word.toLowerCase(), word, "cable " + port, () => actions.change(l.cut ? "link/up" : "link/down", port));
  b.ariaLabel = word + " " + fabric.title(l);
  return b;
}

/** A line about a cable. @param {Fabric} fabric @param {Link} l @param {string} title @param {Actions} actions */
export function cableRow(fabric, l, title, actions) {
  const [port] = fabric.ends(l);
  return el("li", "", el("div", "", button("name", title, "see " + port, () => actions.choose({ port })), verdict(condition(l), describeLink(l))), cutter(fabric, l, actions));
}

/** @param {[string, Child][]} pairs */
const facts = (pairs) => el("dl", "", ...pairs.flatMap(([term, value]) => value ? [el("dt", "", term), el("dd", "", value)] : []));

export class Details {
  /** @type {Choice | undefined} */
  choice;
  #panel = find("details", HTMLElement);
  /** What the map's own updates do not hold. @type {Port[]} */
  #ports = [];

  /** @param {Actions} actions */
  constructor(actions) {
    this.actions = actions;
  }

  /** @param {Fabric} fabric */
  async refresh(fabric) {
    const { choice } = this, link = choice && "port" in choice ? fabric.linkAt(choice.port) : undefined;
    const names = link ? fabric.ends(link) : choice && "name" in choice && fabric.named.has(choice.name) ? [choice.name] : [];
    const answers = await Promise.all(names.map((name) => get("ports", { name }).catch(() => ({ ports: [] }))));
    if (choice !== this.choice) return;
    this.#ports = answers.flatMap((answer) => answer.ports);
    this.show(fabric);
  }

  /** @param {Fabric} fabric */
  show(fabric) {
    const { choice } = this, link = choice && "port" in choice && fabric.linkAt(choice.port);
    const [title, ...body] = link ? this.#cable(fabric, link) : choice && "name" in choice ? this.#node(fabric, choice.name) : [];
    this.#panel.hidden = !title;
    const close = Object.assign(button("close", "✕", "close", () => this.actions.choose(undefined)), { ariaLabel: "Close the details" });
    fill(this.#panel, el("header", "", Object.assign(el("h2", "", title), { id: "details-title" }), close), ...body);
  }

  /** @param {Fabric} fabric @param {string} name @returns {Child[]} */
  #node(fabric, name) {
    const { actions } = this, nodes = fabric.named.get(name)?.map((i) => fabric.nodes[i]) ?? [], [first] = nodes;
    if (!first) return [];
    const on = first.state === "present";
    const buttons = el("p", "buttons",
      button("", "Route from here", "from", () => actions.route("from", name)),
      button("", "Route to here", "to", () => actions.route("to", name)),
      first.type === "switch" && !fabric.readOnly && button(on ? "cut" : "mend", on ? "Turn off" : "Turn on", "power", () => actions.change(on ? "switch/off" : "switch/on", name)));
    return [name, buttons, ...nodes.flatMap((n) => {
      const { host } = n, lids = this.#ports.filter((p) => p.lid && nodeOf(p.name) === n.name).map((p) => p.lid);
      const manager = fabric.managers.find((m) => m.node === n.name);
      const rows = fabric.cables[n.index].map((i) => {
        const l = fabric.links[i], [a, b] = fabric.ends(l);
        return l.a === n.index ? { l, port: l.a_port, far: b } : { l, port: l.b_port, far: a };
      }).sort((p, q) => p.port - q.port);
      return [
        nodes.length > 1 && el("h3", "", n.name),
        facts([
          ["Description", el("bdi", "", n.description)],
          ["Host", host && host !== name && button("name", host, "host", () => actions.visit({ name: host }))],
          ["State", describeNode(n) && verdict(n.state === "present" ? "errors" : "down", describeNode(n))],
          ["GUID", n.guid], ["LID", lids.join(", ") || String(n.lid ?? "none")],
          ["Manager", manager && [manager.state ?? "runs here", manager.sweeps && count(manager.sweeps, "sweep"), manager.error].filter(Boolean).join(", ")],
        ]),
        el("ul", "rows", ...rows.map(({ l, port, far }) => cableRow(fabric, l, `${port} → ${far}`, actions))),
      ];
    })];
  }

  /** @param {Fabric} fabric @param {Link} l @returns {Child[]} */
  #cable(fabric, l) {
    const ends = fabric.ends(l), ports = ends.map((name) => this.#ports.find((p) => p.name === name));
    /** @param {string} title @param {Child[]} cells */
    const row = (title, cells) => el("tr", "", Object.assign(el("th", "", title), { scope: "row" }), ...cells.map((cell) => el("td", "", cell)));
    const counters = [...new Set(ports.flatMap((p) => Object.entries(p?.counters ?? {}).flatMap(([name, value]) => value ? name : [])))];
    return [
      fabric.title(l),
      el("p", "buttons", verdict(condition(l), [describeState(l), l.fault].filter(Boolean).join(" · ")), cutter(fabric, l, this.actions),
        !fabric.readOnly && l.fault && button("", "End the fault", "fault", () => this.actions.change("mend", ends[0])),
        !fabric.readOnly && counters.length > 0 && button("", "Zero the counters", "zero", () => {
          for (const end of ends) this.actions.change("counter/set", end, { values: Object.fromEntries(counters.map((name) => [name, 0])) });
        })),
      el("table", "",
        el("tr", "", el("td", ""), ...ends.map((port) => el("th", "", button("name", port, "end " + port, () => this.actions.visit({ name: nodeOf(port) }))))),
        row("State", ports.map((p) => p && `${p.state}, ${p.phys_state}`)),
        counters.length > 0 && row("Sending", [rate(l.rate_ab ?? 0), rate(l.rate_ba ?? 0)]),
        ...counters.map((name) => row(name, ports.map((p) => p?.counters?.[name].toLocaleString("en"))))),
    ];
  }
}

/** Lists what is wrong, the worst first, and sums it up. @param {Fabric} fabric @param {Actions} actions */
export function showTroubles(fabric, actions) {
  const nodes = fabric.nodes.filter(describeNode), unwell = fabric.links.filter((l) => condition(l) !== "sound");
  const kinds = /** @type {const} */ (["down", "degraded", "errors", "waiting"]).map((kind) => ({ kind, links: unwell.filter((l) => condition(l) === kind) }));
  // A node that is away explains its cables.
  const listed = kinds.flatMap(({ links }) => links).filter((l) => l.cut || fabric.nodes[l.a].state === "present" && fabric.nodes[l.b].state === "present");
  const rows = [
    ...nodes.slice(0, mostTroubles).map((n) => el("li", "", el("div", "",
      button("name", n.name, "see " + n.name, () => actions.visit({ name: n.name })), verdict(n.state === "present" ? "errors" : "down", describeNode(n))),
    !fabric.readOnly && Object.assign(button("mend", "Mend", "mend " + n.name, () => actions.change("mend", n.host ?? n.name)), { ariaLabel: "Mend " + (n.host ?? n.name) }))),
    ...listed.slice(0, mostTroubles).map((l) => cableRow(fabric, l, fabric.title(l), actions)),
  ];
  const more = nodes.length + listed.length - rows.length;
  find("troubles", HTMLElement).hidden = rows.length === 0;
  Object.assign(find("mend", HTMLElement), { hidden: fabric.readOnly, onclick: () => actions.change("mend", "") });
  fill(find("trouble-list", HTMLElement), ...rows, more > 0 && el("li", "more", `and ${more.toLocaleString("en")} more`));

  const busy = fabric.managers.find((m) => m.phase)?.phase;
  fill(find("health", HTMLElement),
    ...kinds.map(({ kind, links }) => links.length > 0 && verdict(kind, `${links.length.toLocaleString("en")} ${kind === "errors" ? "with errors" : kind}`)),
    unwell.length === 0 && fabric.links.length > 0 && el("span", "verdict well", "✓ All links active"),
    fabric.managers.length === 0 && verdict("waiting", "No manager"),
    busy && el("span", "verdict", "Sweep: " + busy));
  fill(find("counts", HTMLElement), [count(fabric.switches, "switch"), count(fabric.hosts, "host"), count(fabric.links.length, "cable")].join(" · "), fabric.readOnly && " · read-only");
}
