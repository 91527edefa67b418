// Which requests a view selects, and their distribution.

import { all, data, only, totalOf } from "./data.js";
import { foundBy } from "./find.js";
import { isFoundBy, matchesDeviceAndOp } from "./filters.js";

/** @import { Range, Tag, View } from "./types.d.ts" */

/** Whether some requests are counted both at a stacked device and at one below it. */
export const hasLayers = all.requests.rows.some(({ tag }) => tag.lower);

/** The least detailed series that tells apart what is wanted, and what Find needs.
 * @param {View} view @param {{ byThread?: boolean, byFile?: boolean }} wanted */
export function requestSeries(view, { byThread, byFile } = {}) {
  const found = foundBy(view.find);
  if (byFile || found?.hasFiles) {
    return byThread || found?.hasTasks ? all.allRequests : all.fileRequests;
  }
  return byThread || found?.hasTasks ? all.threadRequests : all.requests;
}

/** @param {View} view @param {{ byThread?: boolean, byFile?: boolean, eachLayer?: boolean }} wanted */
export function requestsIn(view, wanted = {}) {
  const isFound = isFoundBy(view);
  const keeps = (/** @type {Tag} */ tag) =>
    matchesDeviceAndOp(view, tag, wanted.eachLayer) && isFound(tag);
  return only(requestSeries(view, wanted), keeps);
}

/** @param {View} view */
export function latenciesIn(view, eachLayer = false) {
  const [series, isFound] = [foundBy(view.find) ? all.allLatency : all.latency, isFoundBy(view)];
  return only(series, (tag) => matchesDeviceAndOp(view, tag, eachLayer) && isFound(tag));
}

/** Requests count for their owner, unless Find matches only the thread that submitted them. @param {View} view */
export function ownerIn(view) {
  const found = foundBy(view.find);
  return (/** @type {Tag} */ tag) =>
    found && !found.task(tag) && found.task(tag.sender) ? tag.sender : tag;
}

/** The least latency in a bucket. @param {number} bucket */
export const bucketFloor = (bucket) => (bucket > 0 ? data.edges[bucket - 1] + 1 : 0);

const usedBuckets = [...new Set(all.latency.rows.map(({ tag }) => tag.bucket))];
const slowBucket = data.edges.findIndex((edge) => edge >= data.run.slow);
const axisBuckets = [
  ...usedBuckets,
  ...(data.run.slow > 0 || !usedBuckets.length ? [slowBucket] : []),
];

/** The latency axis of the whole report, so that it holds still as the selection moves. */
export const latencyAxis = (() => {
  const low = Math.max(0, Math.min(...axisBuckets) - 2);
  const high = Math.min(data.edges.length - 2, Math.max(...axisBuckets) + 2);
  const least = Math.log(Math.max(bucketFloor(low), 200));
  const most = Math.log(data.edges[high]);
  /** From 0 to 1. @param {number} latency */
  const place = (latency) => Math.min(1, Math.max(0, (Math.log(latency) - least) / (most - least)));
  const within = (/** @type {number[]} */ multiples) =>
    Array.from({ length: 11 }, (_, power) => multiples.map((m) => m * 10 ** (power + 2)))
      .flat()
      .filter((tick) => place(tick) > 0.02 && place(tick) < 0.98);
  return { low, high, place, ticks: within([1]).length > 1 ? within([1]) : within([1, 2, 5]) };
})();

/** The count in each bucket. @param {typeof all.latency} series @param {Range} range */
export function distribution(series, range) {
  const counts = data.edges.map(() => 0);
  for (const [bucket, rows] of Map.groupBy(series.rows, ({ tag }) => tag.bucket)) {
    counts[bucket] = totalOf(series, range, rows).count;
  }
  return counts;
}

/** The buckets that are wholly at or above a threshold start here. @param {number} slow */
export const firstSlowBucket = (slow) =>
  Math.min(data.edges.length - 1, data.edges.filter((_, i) => bucketFloor(i) < slow).length);
