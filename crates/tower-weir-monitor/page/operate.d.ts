// What /api/top returns. src/operate/top.rs writes it.

interface Caller {
  /** Null for the requests that lack the key. */
  fingerprint: string | null;
  value: string | null;
}

interface RuleCallers {
  rule: string;
  kind: string;
  enforced: boolean;
  refusals: number;
  refused: (Caller & { count: number })[];
  requests: number;
  busiest: (Caller & { count: number })[];
  blocks: number;
  blocked: (Caller & { seconds_left: number; ban: boolean })[];
}

interface Top {
  access: "read-only" | "guest" | "admin";
  rules: RuleCallers[];
  more_rules: number;
  instances: { host: string; process: string; version: string; since: string; is_this: boolean }[];
}

/** The answer to any other call. Each has some of these members. */
interface ActionAnswer extends Partial<Caller> {
  rule: string;
  enforced: boolean;
  plan?: string | null;
  limits?: { limit: string; used: number; quota: number }[];
  blocked_for_seconds?: number | null;
  was_blocked?: boolean;
  pending?: boolean;
  state?: string;
  share?: number;
}
