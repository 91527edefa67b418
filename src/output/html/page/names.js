// The devices, threads, processes and files that the data refers to by number, and their names.

import { data } from "./data.js";
import { whoIs } from "./units.js";

/** @import { Task, ThreadEvent, Process } from "./types.d.ts" */

/** The number of "(other)", which stands for all names that were left out. */
export const OTHER_NUMBER = 1;
export const OTHER = "(other)";

export const devices = new Map(data.names.devices);
export const threads = new Map(data.names.threads);
export const processes = new Map(data.names.processes);
export const files = new Map(data.names.files);

const deviceNamed = new Map([...devices.values()].map((device) => [device.name, device]));
const threadNumbers = new Map([...threads].map(([number, { id }]) => [id, number]));
const processNumbers = new Map([...processes].map(([number, { pid }]) => [pid, number]));
let lastNumber = Math.max(OTHER_NUMBER, ...threads.keys(), ...processes.keys());

/** A marker's thread, which may have no row in any series. @param {ThreadEvent} who @returns {Task} */
export function taskOf({ thread: id, comm, tid = null, pid, cgroup = null }) {
  if (id === null) return { thread: 0, process: 0 };
  if (!threadNumbers.has(id)) {
    const process = (pid !== null && processNumbers.get(pid)) || ++lastNumber;
    if (!processes.has(process)) processes.set(process, { comm: comm ?? "unknown", pid, cgroup });
    processNumbers.set(pid, process);
    threadNumbers.set(id, ++lastNumber);
    threads.set(lastNumber, { id, comm, tid, process });
  }
  return taskWithId(id);
}

/** @param {number} id @returns {Task} */
export function taskWithId(id) {
  const thread = threadNumbers.get(id) ?? 0;
  return { thread, process: threads.get(thread)?.process ?? 0 };
}

/** A key for each thread. The "(other)" threads of one process share a key. @param {Task} task */
export const threadKey = ({ thread, process }) => (thread === OTHER_NUMBER ? -process : thread);

/** @param {number} number */
export function processName(number) {
  const process = processes.get(number);
  return process ? whoIs(process) : number === OTHER_NUMBER ? OTHER : "(unknown)";
}

/** A unit, a container or a cgroup; or else all processes of one name. @param {Process | undefined} process */
export const serviceName = (process) =>
  process?.kernel ? "(kernel threads)" : (process?.service ?? process?.comm ?? OTHER);

/** @param {Task} task */
export function threadName({ thread, process }) {
  const [named, owner] = [threads.get(thread), processes.get(process)];
  if (named) return whoIs({ pid: null, ...owner, comm: named.comm, tid: named.tid });
  return owner ? `${OTHER} of ${processName(process)}` : processName(process);
}

/** @param {number} number */
export const fileName = (number) =>
  files.get(number) ?? (number === OTHER_NUMBER ? OTHER : "(no file)");

/** @param {string} name */
export const deviceTitle = (name) => {
  const mapper = deviceNamed.get(name)?.mapper;
  return mapper ? `${name} (${mapper})` : name;
};

/** @param {string | null | undefined} name */
export const isDevice = (name) => deviceNamed.has(name ?? "");

/** Whether `name` is the device `whole` or a partition of it. @param {string | null | undefined} name @param {string} whole */
export const isOn = (name, whole) => name === whole || deviceNamed.get(name ?? "")?.disk === whole;

/** As `isOn`, but also true for a device that is stacked on `whole`. @param {string | null | undefined} name @param {string} whole @returns {boolean} */
export function restsOn(name, whole, depth = 16) {
  const device = deviceNamed.get(name ?? "");
  const lower = device && depth > 0 ? [device.disk, ...device.below] : [];
  return name === whole || lower.some((below) => restsOn(below, whole, depth - 1));
}

/** The name of the call as a marker or a stack has it. @param {string} call @param {number} stack */
export function callName(call, stack = 0) {
  if (call === "page_fault") return "page fault";
  if (call !== "other") return `${call}()`;
  const frames = data.stacks[stack - OTHER_NUMBER - 1]?.kernel.map(
    (i) => data.frames[i].function ?? "",
  );
  const entry = frames?.map((name) => /^__(?:x64|arm64|do|se)_sys_(\w+)/.exec(name)).find(Boolean);
  return entry ? `${entry[1]}()` : "a system call";
}
