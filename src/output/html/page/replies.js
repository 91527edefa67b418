// The tables of the servers' reply times, and of their slow replies.

import { identifier, buildTable, text, time, whole } from "./table_builder.js";
import { data, run } from "./data.js";
import { foundBy } from "./find.js";
import { taskOf } from "./names.js";
import { duration, exact, seconds, whoIs } from "./units.js";

/** @import { View } from "./types.d.ts" */

/** @param {View} view */
export function serverTable(view) {
  const found = foundBy(view.find);
  const note =
    `For the whole report, whatever the range. Slow means ${duration(run.slow)} or more. ` +
    "A parked request is one that the server put off, as for a long poll, and has no reply time.";
  const servers = data.servers.filter(({ pid }) => !found || found.pid(pid));
  return buildTable(servers, "-Slow", note, {
    Name: ({ comm, title }) => text(title ?? comm),
    PID: ({ pid }) => identifier(pid),
    Replies: ({ replies }) => whole(replies.count),
    Slow: ({ replies }) => whole(replies.slow),
    Mean: ({ replies }) => time(replies.latency_ns?.mean),
    p50: ({ replies }) => time(replies.latency_ns?.p50),
    p99: ({ replies }) => time(replies.latency_ns?.p99),
    Max: ({ replies }) => time(replies.latency_ns?.max),
    Waiting: ({ replies }) => whole(replies.waiting),
    Parked: ({ replies }) => whole(replies.parked),
    Service: ({ service }) => text(service),
    Cgroup: ({ cgroup }) => text(cgroup),
  });
}

/** @param {View} view */
export function slowReplyTable(view) {
  const [found, { kept, total }] = [foundBy(view.find), data.slow_replies];
  const replies = kept.filter(
    (reply) =>
      reply.at < view.to &&
      (reply.ongoing || view.from <= reply.at + reply.latency_ns) &&
      reply.latency_ns >= view.slow &&
      (!found || found.task(taskOf(reply))),
  );
  const thinned = `The page holds ${exact(kept.length)} of ${exact(total)}: the slowest of each stretch of time.`;
  const note = `Lists all that were under way at any time in the range. ${kept.length < total ? thinned : ""}`;
  return buildTable(replies, "Arrived", note, {
    Arrived: ({ at }) => [at, `${seconds(at)} s`],
    Latency: ({ latency_ns, ongoing }) => [
      latency_ns,
      (ongoing ? "≥ " : "") + duration(latency_ns),
    ],
    Unread: ({ unread_ns }) => time(unread_ns),
    Thread: (reply) => text(whoIs(reply)),
    Address: ({ address }) => text(address),
  });
}
