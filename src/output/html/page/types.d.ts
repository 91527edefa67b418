// The data that the Rust side puts in the page. Times are nanoseconds from the start of the run.

export type Op = "read" | "write" | "flush" | "discard";
/** A name from `causes`. */
export type Cause = string;

export interface Range {
  from: number;
  to: number;
}

/** What a row is about. Names are numbered: 0 is none, and 1 is "(other)", for all names that were left out. */
export interface Tag extends Task {
  /** An index into `ops`, `calls` or `counter_names`. */
  what: number;
  device: number;
  /** A layer above has counted these requests too. */
  lower: number;
  /** A latency bucket or, for a time, the number of its set of `targets`. */
  bucket: number;
  file: number;
  /** The thread that submitted the requests, if that is not their owner. */
  sender: Task;
  /** From 2 on, an index into `stacks` plus 2. */
  stack: number;
  /** For requests whose times are unknown: 1 plus the step since which they completed. */
  since: number;
}

/** A thread and its process, by their numbers in `names`. */
export interface Task {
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

/** A series as it is in the page's JSON. */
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

/** Something that one thread did or waited for, from the time `at`. */
export interface ThreadEvent extends Who {
  at: number;
  /** A `Thread`'s id. */
  thread: number | null;
  cgroup?: string | null;
  file?: string | null;
}

export interface Request extends ThreadEvent {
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

export interface SlowCall extends ThreadEvent {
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

export interface Link extends ThreadEvent {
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

export interface Stall extends ThreadEvent {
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

/** The markers that fit in the page, and how many there were in all. */
export interface Slowest<Item> {
  total: number;
  kept: Item[];
}

type RequestSeries = Packed<
  "count" | "bytes" | "time" | "timed" | "max" | "slow" | "errors" | "open"
>;
type CallSeries = Packed<"time" | "count" | "max" | "bytes" | "slow" | "errors">;
/** Its columns are `io_wait`, `cpu`, `runqueue` and the causes. */
type TimeSeries = Packed<string>;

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
    /** The interval that the text and JSON formats would use. */
    interval: number;
    why: boolean;
    sched: boolean;
    calls: boolean;
    stacks: boolean;
    filter: Record<string, (string | number)[]>;
    children: boolean;
    /** `risk` says what may be wrong. It is null for a loss too small to change a conclusion. */
    losses: { what: string; risk: string | null }[];
    /** For a report on a folder: the time without data, and the limits of its stored totals, in words. */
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
  requests: RequestSeries;
  thread_requests: RequestSeries;
  file_requests: RequestSeries;
  all_requests: RequestSeries;
  latency: Packed<"count">;
  all_latency: Packed<"count">;
  file_calls: CallSeries;
  all_calls: CallSeries;
  time: TimeSeries;
  thread_time: TimeSeries;
  /** The part of `thread_time` that was spent waiting for some device. */
  target_time: TimeSeries;
  /** The sets of devices and operations that waits were for. Set i has the number i + 2. */
  targets: [device: number, op: Op | null][][];
  /** The time in slow calls. */
  waits: TimeSeries;
  slow: Slowest<SlowRequest>;
  stuck: Slowest<StuckRequest>;
  slow_calls: Slowest<SlowCall>;
  stalls: Slowest<Stall>;
  slow_replies: Slowest<
    ThreadEvent & {
      address: string | null;
      latency_ns: number;
      unread_ns: number;
      ongoing: boolean;
    }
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

/** A marker that is `open` had not ended by `to`, and its end was never seen. */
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
