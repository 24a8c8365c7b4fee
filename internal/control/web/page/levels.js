// Finds the levels of a tree of switches, and an order that keeps its pods together.

import { naturally } from "./dom.js";

/**
 * @typedef {import("./layout.js").Place} Place
 * @typedef {Map<Place, Place[]>} Graph the far switch of each cable
 */

/**
 * Returns the switches by their distance from the leaves, or nothing if they are no tree.
 * @param {Graph} graph @param {(s: Place) => number} hosts how many of its cables lead to hosts
 */
export function findLevels(graph, hosts) {
  /** @param {Place} s */
  const far = (s) => graph.get(s) ?? [];
  /** @param {Place} s */
  const share = (s) => hosts(s) / (hosts(s) + far(s).length);
  const all = [...graph.keys()];
  // Real spines often have a few hosts too, such as the manager's.
  const leaves = new Set(all.filter((s) => hosts(s) > 0 && !far(s).some((t) => share(t) > 2 * share(s))));
  // Only its name tells a leaf with no hosts from a switch above the spines.
  const leafStems = new Set([...leaves].map(stem));
  for (const s of [...leaves].flatMap(far)) leafStems.delete(stem(s));
  let front = all.filter((s) => leaves.has(s) || leafStems.has(stem(s)));
  /** @type {Map<Place, number>} */
  const level = new Map();
  /** @type {Place[][]} */
  const levels = [];
  for (let depth = 0; level.size < all.length; depth++) {
    if (front.length === 0) [front, depth] = [all.filter((s) => !level.has(s)).slice(0, 1), 0]; // a part with no host
    for (const s of front) level.set(s, depth);
    levels[depth] = [...levels[depth] ?? [], ...front];
    front = [...new Set(front.flatMap(far))].filter((s) => !level.has(s));
  }
  let cables = 0, flat = 0;
  for (const s of all) {
    cables += far(s).length;
    flat += far(s).filter((t) => level.get(t) === level.get(s)).length;
  }
  if (all.length > 4 && (flat > cables / 3 || levels.length > 7)) return undefined;
  // What only a few switches of a level lead to is not above them, but a branch with no hosts.
  const top = levels.findIndex((row, i) => i > 0 && row.filter((s) => far(s).some((t) => level.get(t) === i + 1)).length < row.length / 3);
  if (top > 0) levels.splice(top + 1).forEach((row, i) => levels[Math.max(0, top - 1 - i)].push(...row));
  return levels;
}

/** @param {Place} s */
const stem = (s) => s.label.replace(/\d+/g, "");

/**
 * Sets each switch's `u`, its place from left to right between 0 and 1, and its `room`.
 * @param {Place[][]} levels @param {Graph} graph
 */
export function spreadLevels(levels, graph) {
  for (const row of levels) row.sort((a, b) => naturally(a.label, b.label));
  if (levels.length === 0) return;
  spreadLeaves(levels, graph);
  for (let i = 1; i < levels.length; i++) {
    const below = new Set(levels[i - 1]);
    for (const s of levels[i]) s.u = mean((graph.get(s) ?? []).filter((t) => below.has(t)).map((t) => t.u));
    spread(levels[i], Math.min(0.3, (i === 1 && levels.length > 2 ? 0.8 : 0.72) / levels[i].length));
  }
}

/** @param {Place[][]} levels @param {Graph} graph */
function spreadLeaves(levels, graph) {
  const leaves = levels[0], pods = levels.map((_, top) => podsUpTo(levels, top, graph));
  for (const pod of pods) leaves.sort((a, b) => (pod.get(a) ?? 0) - (pod.get(b) ?? 0));
  const pod = pods[1] ?? new Map(), gap = Math.max(0.4, leaves.length / 400);
  let at = 0;
  leaves.forEach((s, i) => {
    if (i > 0 && pod.get(s) !== pod.get(leaves[i - 1])) at += gap;
    s.u = at++ + 0.5;
  });
  for (const s of leaves) [s.u, s.room] = [s.u / at, 1 / at];
}

/**
 * Numbers the parts that the tree falls into without the levels above top.
 * @param {Place[][]} levels @param {number} top @param {Graph} graph
 */
function podsUpTo(levels, top, graph) {
  const left = new Set(levels.slice(0, top + 1).flat());
  /** @type {Map<Place, number>} */
  const pod = new Map();
  levels[0].forEach((leaf, number) => {
    const found = left.delete(leaf) ? [leaf] : [];
    for (const s of found) {
      pod.set(s, number);
      found.push(...(graph.get(s) ?? []).filter((t) => left.delete(t)));
    }
  });
  return pod;
}

/** @param {number[]} values */
export const mean = (values) => values.length ? values.reduce((a, b) => a + b) / values.length : 0.5;

/**
 * Moves places apart, as little as gives each its room.
 * @param {Place[]} row @param {number} room
 */
export function spread(row, room) {
  row.sort((a, b) => Math.round(a.u * 1e4) - Math.round(b.u * 1e4));
  /** Runs of places that touch. @type {{sum: number, n: number}[]} */
  const runs = [];
  /** @param {{sum: number, n: number}} run */
  const left = (run) => Math.max(0, Math.min(1 - run.n * room, run.sum / run.n - run.n * room / 2));
  for (const place of row) {
    const run = { sum: place.u, n: 1 };
    for (let last; (last = runs.at(-1)) && left(last) + last.n * room > left(run); runs.pop()) {
      run.sum += last.sum;
      run.n += last.n;
    }
    runs.push(run);
  }
  let i = 0;
  for (const run of runs) {
    for (let j = 0; j < run.n; j++, i++) [row[i].u, row[i].room] = [left(run) + (j + 0.5) * room, room];
  }
}
