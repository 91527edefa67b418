// What Find stands for: threads, processes and files. A whole name or id finds only what has it, as
// --comm, --pid and --cgroup do. Any other text finds the names that hold it.

import { data } from "./data.js";
import { files, partyOf, processes, threads } from "./names.js";
import { plural, printable, withId } from "./units.js";

/** @import { Party } from "./types.d.ts" */

const placed = [data.slow, data.stuck, data.slow_calls, data.stalls].flatMap(({ kept }) => [
  ...kept,
]);
placed.forEach(partyOf);
const paths = new Set([...files.values(), ...placed.flatMap(({ file }) => file ?? [])]);

/** @param {string} text */
const folded = (text) => printable(text).toLowerCase().trim();

/** @param {(string | null | undefined)[]} names @param {number | null} id */
const aliases = (names, id) => [
  ...names.flatMap((name) => (name ? [name, withId(name, id)] : [])),
  ...(id === null ? [] : [String(id)]),
];

/** A path, each folder above it, and each of its parts. @param {string | null} path */
const cgroupAliases = (path) =>
  (path ?? "")
    .split("/")
    .flatMap((part, i, parts) => [part, parts.slice(0, i + 1).join("/") || "/"]);

/** @param {(alias: string) => boolean} test */
function search(test) {
  /** @template Key, Item @param {Iterable<[Key, Item]>} entries @param {(item: Item) => string[]} names */
  const keys = (entries, names) =>
    new Set([...entries].flatMap(([key, it]) => (names(it).map(folded).some(test) ? [key] : [])));
  return {
    threads: keys(threads, ({ comm, tid }) => aliases([comm], tid)),
    processes: keys(processes, ({ comm, title, service, pid, cgroup }) => [
      ...aliases([comm, title], pid),
      service ?? "",
      // A pod stands for its containers.
      service?.match(/^([^/]+\/[^/]+)\/[^/]+$/)?.[1] ?? "",
      ...(cgroup ? cgroupAliases(cgroup) : []),
    ]),
    paths: keys(paths.entries(), (path) => [path, path.slice(path.lastIndexOf("/") + 1)]),
  };
}

/** @param {string} wanted */
function finding(wanted) {
  const whole = search((alias) => alias === wanted || `${alias}/` === wanted);
  const isEmpty = Object.values(whole).every(({ size }) => size === 0);
  const found = isEmpty ? search((alias) => alias.includes(wanted)) : whole;
  const loose = [...found.threads].filter(
    (it) => !found.processes.has(threads.get(it)?.process ?? 0),
  );
  const counts = [
    found.processes.size > 0 && plural(found.processes.size, "process").replace("sss", "sses"),
    loose.length > 0 && plural(loose.length, "thread"),
    found.paths.size > 0 && plural(found.paths.size, "file"),
  ];
  return {
    summary: counts.filter(Boolean).join(", "),
    hasTasks: found.threads.size + found.processes.size > 0,
    hasFiles: found.paths.size > 0,
    /** @param {Party} party */
    party: ({ thread, process }) => found.threads.has(thread) || found.processes.has(process),
    /** @param {string | null | undefined} path */
    path: (path) => found.paths.has(path ?? ""),
    /** @param {number} number */
    file: (number) => found.paths.has(files.get(number) ?? ""),
  };
}

/** @type {[string, ReturnType<typeof finding> | null]} */
let lastFound = ["", null];

/** Null where the text asks for nothing. @param {string} text */
export function foundBy(text) {
  const wanted = folded(text).replace(/ \((exited|iowatch itself)\)$/, "");
  if (wanted !== lastFound[0]) lastFound = [wanted, wanted ? finding(wanted) : null];
  return lastFound[1];
}
