// What the text in Find stands for: threads, processes and files. A whole name or id finds only
// what has that name, as --comm, --pid and --cgroup do. Other text finds the names that contain it.
// A prefix, as in `service:orders`, limits the search to one kind of name. Links always use one.

import { data } from "./data.js";
import { files, taskOf, processes, serviceName, threads } from "./names.js";
import { plural, printable, withId } from "./units.js";

/** @import { Task, Process, Thread } from "./types.d.ts" */

/**
 * The names by which each thread, process and file can be found.
 * @typedef {{ thread?: (it: Thread) => string[], process?: (it: Process) => string[], file?: (path: string) => string[] }} Aliases
 */

const listed = [data.slow, data.stuck, data.slow_calls, data.stalls].flatMap(({ kept }) => [
  ...kept,
]);
listed.forEach(taskOf);
const paths = new Set([...files.values(), ...listed.flatMap(({ file }) => file ?? [])]);

/** @param {string} text */
const normalised = (text) => printable(text).toLowerCase().trim();

/** @param {number | null} id */
const idAliases = (id) => (id === null ? [] : [String(id)]);

/** @param {(string | null | undefined)[]} names @param {number | null} id */
const nameAliases = (names, id) => names.flatMap((name) => (name ? [name, withId(name, id)] : []));

/** A path, each folder above it, and each of its parts. @param {string | null} path */
const pathAliases = (path) =>
  (path ? path.split("/") : []).flatMap((part, i, parts) => [
    part,
    parts.slice(0, i + 1).join("/") || "/",
  ]);

/** @satisfies {Record<string, Aliases>} */
const PREFIXES = {
  name: {
    thread: ({ comm, tid }) => nameAliases([comm], tid),
    process: ({ comm, title, pid }) => nameAliases([comm, title], pid),
  },
  pid: { process: ({ pid }) => idAliases(pid) },
  tid: { thread: ({ tid }) => idAliases(tid) },
  service: { process: (process) => [serviceName(process)] },
  cgroup: { process: ({ cgroup }) => pathAliases(cgroup) },
  file: { file: pathAliases },
};

/** A Kubernetes pod stands for its containers. @type {Aliases} */
const POD = { process: ({ service }) => service?.match(/^[^/]+\/[^/]+(?=\/[^/]+$)/) ?? [] };

/** @param {Aliases[]} kinds @param {(alias: string) => boolean} test */
function search(kinds, test) {
  /** @template Key, Item @param {Iterable<[Key, Item]>} entries @param {(kind: Aliases, item: Item) => string[] | undefined} aliases */
  const matching = (entries, aliases) =>
    new Set(
      [...entries]
        .filter(([, item]) => kinds.some((it) => aliases(it, item)?.map(normalised).some(test)))
        .map(([key]) => key),
    );
  return {
    threads: matching(threads, (kind, thread) => kind.thread?.(thread)),
    processes: matching(processes, (kind, process) => kind.process?.(process)),
    paths: matching(paths.entries(), (kind, path) => kind.file?.(path)),
  };
}

/** The result of the first reading of `text` that matches anything. @param {string} text */
function bestMatch(text) {
  /** @param {string} wanted @returns {(alias: string) => boolean} */
  const equals = (wanted) => (alias) => alias === wanted || `${alias}/` === wanted;
  /** @param {string} wanted @returns {(alias: string) => boolean} */
  const contains = (wanted) => (alias) => alias.includes(wanted);
  const everyKind = [...Object.values(PREFIXES), POD];
  /** @type {Parameters<typeof search>[]} */
  const readings = [];
  for (const [prefix, kind] of Object.entries(PREFIXES)) {
    if (!text.startsWith(`${prefix}:`)) continue;
    const wanted = text.slice(prefix.length + 1).trim();
    readings.push([[kind], equals(wanted)]);
    // Part of an id means nothing.
    if (prefix !== "pid" && prefix !== "tid") readings.push([[kind], contains(wanted)]);
  }
  readings.push([everyKind, equals(text)]);
  for (const reading of readings) {
    const found = search(...reading);
    if (Object.values(found).some(({ size }) => size > 0)) return found;
  }
  return search(everyKind, contains(text));
}

/** @param {string} text */
function findResult(text) {
  const found = bestMatch(text);
  const otherThreads = [...found.threads].filter(
    (it) => !found.processes.has(threads.get(it)?.process ?? 0),
  );
  const counts = [
    found.processes.size > 0 && plural(found.processes.size, "process").replace("sss", "sses"),
    otherThreads.length > 0 && plural(otherThreads.length, "thread"),
    found.paths.size > 0 && plural(found.paths.size, "file"),
  ];
  const pids = new Set([...found.processes].map((it) => processes.get(it)?.pid));
  return {
    summary: counts.filter(Boolean).join(", "),
    hasTasks: found.threads.size + found.processes.size > 0,
    hasFiles: found.paths.size > 0,
    /** @param {Task} task */
    task: ({ thread, process }) => found.threads.has(thread) || found.processes.has(process),
    /** @param {number | null} pid */
    pid: (pid) => pid !== null && pids.has(pid),
    /** @param {string | null | undefined} path */
    path: (path) => found.paths.has(path ?? ""),
    /** @param {number} number */
    file: (number) => found.paths.has(files.get(number) ?? ""),
  };
}

/** @type {[string, ReturnType<typeof findResult> | null]} */
let lastFound = ["", null];

/** Null for a text that is blank. @param {string} text */
export function foundBy(text) {
  const wanted = normalised(text).replace(/ \((exited|iowatch itself)\)$/, "");
  if (wanted !== lastFound[0]) lastFound = [wanted, wanted ? findResult(wanted) : null];
  return lastFound[1];
}

/** The text for Find that selects just this thing, or null if the page has no data on it.
 * @param {keyof typeof PREFIXES} prefix @param {string | number | null | undefined} name */
export function findText(prefix, name) {
  if (name === null || name === undefined) return null;
  const wanted = normalised(String(name));
  const found = search([PREFIXES[prefix]], (alias) => alias === wanted);
  return Object.values(found).some(({ size }) => size > 0)
    ? `${prefix}:${printable(String(name))}`
    : null;
}
