// What the page knows of the fabric, and the words for it.

import { count, naturally, rate } from "./dom.js";

/**
 * @typedef {object} Node
 * @property {number} index
 * @property {string} name
 * @property {"switch" | "adapter" | "router"} type
 * @property {string} [host]
 * @property {string} guid
 * @property {string} description
 * @property {number} [lid]
 * @property {string} state
 * @property {string} [fault]
 *
 * @typedef {object} Link
 * @property {number} index
 * @property {number} a
 * @property {number} a_port
 * @property {number} b
 * @property {number} b_port
 * @property {string} state
 * @property {string} [link]
 * @property {string} [best] set if the link runs below it
 * @property {boolean} [cut]
 * @property {string} [why]
 * @property {string} [fault]
 * @property {number} [rate_ab]
 * @property {number} [rate_ba]
 * @property {number} [errors]
 * @property {number} [discards]
 * @property {number} [downs]
 *
 * @typedef {{port: string, node: string, state?: string, phase?: string, sweeps?: number, error?: string}} Manager
 * @typedef {{version: string, whole: boolean, read_only: boolean, managers: Manager[], nodes: Node[], links: Link[]}} Update
 * @typedef {"down" | "waiting" | "errors" | "degraded" | "sound"} Condition
 * @typedef {{name: string} | {port: string}} Choice a node or host, or the cable in a port
 */

/** Any link that goes down discards a few packets, which is not worth a mark for good. */
const manyDiscards = 100;

/** Rates below this many bytes a second are not spelt out, or each sweep would move the lists' buttons. */
const trickle = 125e3;

export class Fabric {
  /** @param {Update} whole */
  constructor(whole) {
    this.nodes = whole.nodes;
    this.links = whole.links;
    this.managers = whole.managers;
    this.readOnly = whole.read_only;
    /** The indexes of each node's links. @type {number[][]} */
    this.cables = this.nodes.map(() => []);
    /** The indexes of the nodes that a name stands for: a host has several. @type {Map<string, number[]>} */
    this.named = new Map();
    for (const l of this.links) {
      this.cables[l.a].push(l.index);
      if (l.b !== l.a) this.cables[l.b].push(l.index);
    }
    for (const n of this.nodes) {
      if (n.host) this.named.set(n.host, [...this.named.get(n.host) ?? [], n.index]);
    }
    for (const indexes of this.named.values()) indexes.sort((a, b) => naturally(this.nodes[a].name, this.nodes[b].name));
    this.hosts = this.named.size;
    this.switches = this.nodes.filter((n) => n.type === "switch").length;
    for (const n of this.nodes) {
      if (!this.named.has(n.name)) this.named.set(n.name, [n.index]);
    }
  }

  /** @param {Update} changes */
  apply(changes) {
    for (const n of changes.nodes) this.nodes[n.index] = n;
    for (const l of changes.links) this.links[l.index] = l;
    this.managers = changes.managers;
  }

  /** @param {Link} l */
  ends = (l) => [`${this.nodes[l.a].name}:${l.a_port}`, `${this.nodes[l.b].name}:${l.b_port}`];

  /** @param {Link} l */
  title = (l) => this.ends(l).join(" – ");

  /** @param {string} port as NODE:PORT */
  linkAt(port) {
    return this.linksOf(nodeOf(port)).find((l) => this.ends(l).includes(port));
  }

  /** @param {string} name */
  linksOf(name) {
    return (this.named.get(name) ?? []).flatMap((n) => this.cables[n]).map((i) => this.links[i]);
  }
}

/** @param {string} port */
export const nodeOf = (port) => port.slice(0, port.lastIndexOf(":"));

/** Returns the worst that can be said of a link. @param {Link} l @returns {Condition} */
export function condition(l) {
  if (l.state === "Down") return "down";
  if (l.state !== "Active") return "waiting";
  if (l.best) return "degraded";
  return l.errors || l.fault || (l.discards ?? 0) >= manyDiscards ? "errors" : "sound";
}

/** @param {Link} l */
export const traffic = (l) => Math.max(l.rate_ab ?? 0, l.rate_ba ?? 0);

/** @param {Link} l */
export function describeState(l) {
  if (l.state === "Down") return l.why ? "down: " + l.why : "down";
  return (l.state === "Active" ? "" : l.state + ", ") + l.link + (l.best ? ", below " + l.best : "");
}

/** @param {Link} l */
export function describeLink(l) {
  const discards = condition(l) === "errors" && l.discards && count(l.discards, "discard");
  return [describeState(l), l.fault, l.errors && count(l.errors, "error"), discards, traffic(l) >= trickle && rate(traffic(l))].filter(Boolean).join(" · ");
}

/** @param {Node} n */
export const describeNode = (n) => [n.state !== "present" && n.state, n.fault].filter(Boolean).join(" · ");
