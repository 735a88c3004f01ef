// What `?data=FILTER&rulesFrom=N&routesFrom=N` answers. It is written in src/page/.
// Rates are per second, latencies in milliseconds, and times in Unix milliseconds.

type RuleSeries =
  | "admitted" | "refused" | "wouldRefuse" | "delayed"
  | "p50" | "p99" | "waitP50" | "waitP99" | "inFlight" | "queued" | "limit" | "keys";

type RouteSeries = "ok" | "clientErrors" | "refused" | "failed" | "p50" | "p99";

type Values<S extends string> = Record<S, number | null>;

type Status = "trouble" | "refusing" | "strained" | "would-refuse" | "fine" | "idle";

interface Charted<S extends string> {
  /** Over the last few seconds. */
  now: Values<S>;
  /** One value a second, oldest first. */
  history: Record<S, (number | null)[]> & { state: (string | null)[] };
}

interface Condition {
  text: string;
  since: number;
}

interface Rule {
  name: string;
  kind: string;
  status: Status;
  isShadow: boolean;
  isEnabled: boolean;
  state: string | null;
  /** Rates and speeds in words: the rule's own, then each plan's. */
  limits: string[];
  storeUp: boolean | null;
  onOutage: string | null;
  refusedInAll: number;
  /** Commonest first. */
  reasons: string[];
  /** Open breakers and routes that are shed. */
  conditions: Condition[];
  /** The routes that a shedder limits without refusing. */
  held: { route: string; limit: number; queued: number; cause: string }[];
  now: Values<RuleSeries>;
}

type ChartedRule = Rule & Charted<RuleSeries>;

interface Route {
  name: string;
  status: Status;
  condition: Condition | null;
  /** Each HTTP status, and its rate. */
  statuses: [number, number][];
  now: Values<RouteSeries>;
}

interface Upstream {
  name: string;
  isEjected: boolean;
  failedTries: number;
  now: Values<RouteSeries>;
}

type ChartedRoute = Route & Charted<RouteSeries> & { upstreams: Upstream[] };

interface Page {
  from: number;
  size: number;
}

interface Snapshot {
  host: string;
  /** The time of the newest values. */
  at: number;
  /** The longest that a history gets. */
  seconds: number;

  ruleCount: number;
  flaggedCount: number;
  matchingCount: number;
  refused: number;
  /** The first of the rules that refuse, hold requests or are in trouble, whatever the filter. */
  flagged: Rule[];
  rules: ChartedRule[];
  rulesPage: Page;

  routeCount: number;
  failingCount: number;
  matchingRouteCount: number;
  /** The first of the routes that are failing, whatever the filter. */
  failing: Route[];
  routes: ChartedRoute[];
  routesPage: Page;

  outage: (Condition & { ruleCount: number; modes: string[] }) | null;
  reloadFailures: { source: string; cause: string; since: number }[];
  needsRestart: string[];
  events: {
    at: number;
    firstAt: number;
    count: number;
    rule: string;
    text: string;
    severity: "error" | "warning" | "info";
  }[];
}
