// The data that the Rust side puts in the page. Times are nanoseconds from the start of the run.

export type Op = "read" | "write" | "flush" | "discard";
/** A name from `causes`. */
export type Cause = string;

export interface Range {
  from: number;
  to: number;
}

/** What a row is about. Names are numbered: 0 is none, and 1 all those that found no room. */
export interface Tag extends Party {
  /** An index into `ops`, `calls` or `counter_names`. */
  what: number;
  device: number;
  /** A layer above has counted these requests too. */
  lower: number;
  /** A latency bucket or, for a time, the number of its set of `targets`. */
  bucket: number;
  file: number;
  /** Who sent the requests, where that is another. */
  sender: Party;
  /** From 2 on, an index into `stacks` plus 2. */
  stack: number;
  /** For requests whose times are unknown: 1 plus the step since which they completed. */
  since: number;
}

export interface Party {
  thread: number;
  process: number;
}

export interface Row {
  tag: Tag;
  /** For each cell: its distance from the one before, a bit for each column given, and those. */
  numbers: number[];
  /** Earlier cells do not count. */
  from?: number;
  /** A bit for each column that counts. */
  mask?: number;
  /** Its cells are narrower than those of its series, by 2 to this power. */
  finer?: number;
}

export interface Series<Name extends string> {
  columns: Name[];
  /** A cell spans 2 to this power of steps. */
  shift: number;
  rows: Row[];
}

/** As the page holds it. */
export interface Packed<Name extends string> extends Omit<Series<Name>, "rows"> {
  rows: [tag: number[], numbers: number[]][];
}

export interface PcieLink {
  address: string;
  gigatransfers: number;
  lanes: number;
  max_gigatransfers: number;
  max_lanes: number;
  bytes_per_second: number;
}

export interface Device {
  name: string;
  mapper: string | null;
  disk: string | null;
  below: string[];
  pcie: PcieLink | null;
  percentiles: [op: Op, p50: number, p99: number][];
}

export interface Thread {
  id: number;
  comm: string | null;
  tid: number | null;
  process: number;
}

export interface Process {
  comm: string;
  pid: number | null;
  cgroup: string | null;
  title?: string;
  service?: string;
  kernel?: boolean;
  own?: boolean;
}

export type CounterUnit = "bytes_per_second" | "per_second" | "ns" | "cycles" | "percent";

export interface Who {
  pid: number | null;
  tid?: number | null;
  comm: string | null;
  title?: string;
  service?: string | null;
  exited?: boolean;
  own?: boolean;
}

export interface Placed extends Who {
  at: number;
  /** A `Thread`'s id. */
  thread: number | null;
  cgroup?: string | null;
  file?: string | null;
}

export interface Request extends Placed {
  device: string;
  op: Op;
  sector: number | null;
  bytes: number;
  depth: number | null;
  retries: number;
  error: string | null;
  flusher: Who | null;
  origin: string;
  via: string | null;
  /** The ids of its flusher and of all its owners. */
  others: number[];
  shares?: { file: string | null }[];
}

export interface SlowRequest extends Request {
  latency_ns: number;
  queue_ns: number | null;
  device_ns: number | null;
  was_stuck: boolean;
}

export interface StuckRequest extends Request {
  age_ns: number;
  issued: boolean;
}

export interface Culprit extends Who {
  file?: string | null;
  origin?: string;
  bytes?: number;
  /** Its part of a device's time, or of a CPU's. */
  device_ns?: number;
  cpu_ns?: number;
}

export type Causes = Partial<Record<Cause, number>>;

export interface SlowCall extends Placed {
  targets: number;
  call: string;
  device: string | null;
  bytes: number | null;
  latency_ns: number;
  causes_ns: Causes;
  served_ns: number;
  served_bytes: number;
  own_bytes: number;
  culprits: Culprit[];
  culprits_partial?: boolean;
  /** As in a `Tag`. */
  stack: number;
}

export interface Link extends Placed {
  to: number;
  cause: Cause;
  ns: number;
  says: string;
  targets: number;
  call?: string;
  device?: string;
  culprits?: Culprit[];
  served_ns?: number;
}

export interface Stall extends Placed {
  latency_ns: number;
  ongoing: boolean;
  began_earlier?: boolean;
  gap_ns?: number;
  call: string | null;
  causes_ns: Causes;
  chain: Link[];
  root: string;
  /** The root, in words. */
  ends: string;
  stack: number;
}

export type Victim = Who & {
  cgroup: string | null;
  threads: number;
  processes: number;
  held_ns: number;
};

export interface Finding {
  severity: "incident" | "bottleneck" | "normal";
  kind: string;
  text: string;
  evidence: string;
  remedy: string | null;
  commands: string[];
  undo: string[];
  victim: Victim | null;
  also: Victim[];
  culprit:
    | (Partial<Who> &
        Partial<Record<"cgroup" | "device" | "file" | "path" | "mount" | "limit", string>> & {
          files?: number;
        })
    | null;
  held_ns: number;
  count: number;
  from_ns: number;
  to_ns: number;
  certain: boolean;
  /** Its longest wait. */
  example: Stall | null;
}

export interface Frame {
  function: string | null;
  module?: string;
  offset?: number;
  file?: string;
  line?: number;
}

export interface Kept<Item> {
  total: number;
  kept: Item[];
}

type Requests = Packed<"count" | "bytes" | "time" | "timed" | "max" | "slow" | "errors" | "open">;
type Calls = Packed<"time" | "count" | "max" | "bytes" | "slow" | "errors">;
/** Its columns are `io_wait`, `cpu`, `runqueue` and the causes. */
type Time = Packed<string>;

export interface Data {
  run: Range & {
    version: string;
    time: string;
    /** After each offset, the wall clock is so far ahead of where `time` would put it. */
    clock_steps: [at: number, ahead: number][];
    host: string;
    kernel: string;
    cpus: number;
    slow: number;
    step: number;
    /** That of the other formats. */
    interval: number;
    why: boolean;
    sched: boolean;
    calls: boolean;
    stacks: boolean;
    filter: Record<string, (string | number)[]>;
    children: boolean;
    lost: Record<string, number>;
    /** Of a folder: the time that it has nothing of, and what its totals cannot tell. */
    unwatched: number;
    coarse: string | null;
    /** In words: the figures that come from samples. */
    estimated: string | null;
    missing: [feature: string, reason: string, gives: string][];
  };
  ops: Op[];
  calls: { name: string; metadata: boolean }[];
  causes: { name: Cause; label: string; stall: boolean }[];
  /** The figures of a thread or a process that this run has. */
  columns: {
    name: string;
    heading: string;
    unit: "count" | "requests" | "bytes" | "wait" | "cpu_time";
  }[];
  findings: Finding[];
  /** Latency bucket i holds what is above edge i - 1 and up to edge i. */
  edges: number[];
  names: {
    devices: [number, Device][];
    threads: [number, Thread][];
    processes: [number, Process][];
    files: [number, string][];
  };
  system: Packed<"gap" | "lost" | "io_wait" | "cpu_total" | "cpu_busy" | "runnable">;
  depth: Packed<"area" | "busy" | "max">;
  /** `area` is the integral of the figure over `time`, in seconds. */
  counters: Packed<"area" | "time" | "multiplexed">;
  counter_names: [name: string, unit: CounterUnit][];
  unavailable: [counter: string, why: string][];
  requests: Requests;
  thread_requests: Requests;
  file_requests: Requests;
  all_requests: Requests;
  latency: Packed<"count">;
  all_latency: Packed<"count">;
  file_calls: Calls;
  all_calls: Calls;
  time: Time;
  thread_time: Time;
  /** The part of that which was for some device. */
  target_time: Time;
  /** What waits were for. Set i has the number i + 2. */
  targets: [device: number, op: Op | null][][];
  /** The time in slow calls. */
  waits: Time;
  slow: Kept<SlowRequest>;
  stuck: Kept<StuckRequest>;
  slow_calls: Kept<SlowCall>;
  stalls: Kept<Stall>;
  slow_replies: Kept<
    Placed & { address: string | null; latency_ns: number; unread_ns: number; ongoing: boolean }
  >;
  /** The processes that have replies, over the whole report. */
  servers: {
    comm: string;
    title: string | null;
    pid: number | null;
    cgroup: string | null;
    service: string | null;
    replies: Record<"count" | "slow" | "waiting" | "parked", number> & {
      latency_ns: Record<"mean" | "p50" | "p99" | "max", number> | null;
    };
  }[];
  frames: Frame[];
  stacks: { kernel: number[]; user: number[]; truncated: boolean }[];
}

// What the page's own modules share.

/** One that is `open` had not ended by `to`, and its end was never seen. */
type Marked = Range & { id: string; open: boolean };
export type StallMarker = Marked & { kind: "stall"; item: Stall };
export type Marker =
  | StallMarker
  | (Marked &
      (
        | { kind: "slow"; item: SlowRequest }
        | { kind: "stuck"; item: StuckRequest }
        | { kind: "call"; item: SlowCall }
      ));

/** Everything that the reader has chosen. An empty string is no choice. */
export interface View extends Range {
  slow: number;
  op: string;
  device: string;
  find: string;
  /** Its place in `findings`, from 1. */
  finding: string;
  marker: string;
  /** Its place in the chain, from 1. */
  link: string;
  table: string;
  sort: string;
  flame: string;
  /** The flame graph's box that fills the width, as the keys that lead to it. */
  zoom: string;
}

export type Filter = "device" | "op" | "find";

/** A stretch of a lane that is drawn as one value. */
export interface Column<Name extends string> extends Range {
  sums: Record<Name, number>;
}

export interface Surface {
  pen: CanvasRenderingContext2D;
  width: number;
  height: number;
  x: (time: number) => number;
}

export interface Lane {
  title: string;
  note?: string;
  /** Pairs of a name and a colour's name. */
  legend?: [string, string][];
  height: number;
  /** The labels of the vertical axis, each with its distance from the top. */
  scale?: [string, number][];
  draw?: (surface: Surface) => void;
  describe?: (time: number, y: number) => string[];
  /** The filters that cannot narrow it. */
  ignores?: Filter[];
  /** Clickable. They are drawn along the top, unless the lane is a thread's. */
  markers?: Marker[];
  isThread?: boolean;
  /** What a click at a time does, if it is on no marker. */
  open?: (time: number, y: number) => (() => void) | undefined;
  /** Its part in the chain that is drawn. */
  hop?: Range & { label: string; chosen?: boolean };
}
