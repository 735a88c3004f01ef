// What `?data=FILTER` answers. It is written in src/page/snapshot.rs.

/** Rates are per second, and latencies in milliseconds. */
type Series =
  | "admitted" | "refused" | "wouldRefuse" | "delayed"
  | "p50" | "p99" | "inFlight" | "queued" | "limit" | "keys";

type Values = Record<Series, number | null>;

interface Rule {
  name: string;
  kind: string;
  status: "trouble" | "refusing" | "would-refuse" | "fine" | "idle";
  isShadow: boolean;
  isEnabled: boolean;
  state: string | null;
  /** What follows the limit's number, if the limit is a rate. */
  rateUnit: string | null;
  storeUp: boolean | null;
  refusedInAll: number;
  /** Commonest first. */
  reasons: string[];
  troubles: string[];
  /** Over the last few seconds. */
  now: Values;
}

interface ChartedRule extends Rule {
  /** One value a second, oldest first. */
  history: Record<Series, (number | null)[]> & { state: (string | null)[] };
}

interface Snapshot {
  host: string;
  /** The time of the newest values, in Unix milliseconds. */
  at: number;
  /** The longest that a history gets. */
  seconds: number;
  ruleCount: number;
  flaggedCount: number;
  matchingCount: number;
  refused: number;
  /** The first of the rules that refuse or are in trouble, whatever the filter. */
  flagged: Rule[];
  rules: ChartedRule[];
  reloadFailures: { source: string; cause: string }[];
  events: { at: number; rule: string; text: string; severity: "error" | "warning" | "info" }[];
}
