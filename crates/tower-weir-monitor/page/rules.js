// A row of facts and charts for each rule.

/** What a shared limit does in each `on_outage` mode. @type {Record<string, string>} */
const OUTAGE_MODES = {
  local: "each instance enforces its own share",
  allow: "every request is admitted",
  refuse: "every request is refused",
};

/** @param {string} mode */
function outageMode(mode) {
  return `${OUTAGE_MODES[mode]} (on_outage = "${mode}")`;
}

/**
 * The share of a rule's requests that are in `series`.
 * @param {Rule} rule
 * @param {RuleSeries} series
 */
function share({ now, kind }, series) {
  // A retry layer has already counted as admitted the calls that it gives up on.
  const all = Number(now.admitted) + (kind === "retry" ? 0 : Number(now.refused));
  return Math.min(1, Number(now[series]) / all) || 0;
}

/** @param {Rule} rule */
function kindOf(rule) {
  return rule.kind.replaceAll("_", " ");
}

/**
 * Words for its queue, if it has one.
 * @param {Rule} rule
 */
function queueOf({ now }) {
  if (!now.queued) return null;
  const waits = now.waitP50 !== null && now.waitP99 !== null && [now.waitP50, now.waitP99].map(duration);
  return `${amount(now.queued)} waiting${waits ? `: median wait ${waits[0]}, p99 ${waits[1]}` : ""}`;
}

/** @param {Rule} rule */
function badge(rule) {
  const { now } = rule;
  if (!rule.isEnabled) return "Off";
  if (rule.status === "trouble" && rule.state) return sentence(rule.state);
  const refusing = rule.kind === "retry" ? "Giving up on" : "Refusing";
  if (now.refused) return `${refusing} ${percent(share(rule, "refused"))}`;
  if (rule.status === "trouble") return "Redis is down";
  if (now.queued) return `${amount(now.queued)} waiting`;
  if (rule.status === "strained") return "Holding";
  if (now.wouldRefuse) return `Would refuse ${percent(share(rule, "wouldRefuse"))}`;
  if (now.delayed && rule.kind === "retry") return `Retrying ${amount(now.delayed)} a second`;
  if (now.delayed && !rule.isShadow) return `Delaying ${percent(share(rule, "delayed"))}`;
  if (!now.admitted) return "No traffic";
  return rule.kind === "retry" ? "No retries" : "Admitting all";
}

/**
 * A rule's charts: what came, how long it took, and what the rule holds.
 * @param {ChartedRule} rule
 * @param {Axis} axis
 */
function ruleCharts(rule, axis) {
  /** @param {Trace<RuleSeries>} trace */
  const ifAny = (trace) => (rule.history[trace.series].some(Boolean) ? [trace] : []);

  const refused = trace("refused", rule.kind === "retry" ? "given up" : "refused", "stack");
  const requests = [
    trace("admitted", "admitted", "stack"),
    ...(rule.isShadow ? ifAny(refused) : [refused]),
    ...ifAny(trace("wouldRefuse", "would refuse")),
  ];
  const queued = ifAny(trace("queued", "queued", "stack"));
  const delayed = trace("delayed", rule.kind === "retry" ? "retries" : "delayed", "stack");
  const hasWaited = queued.length + ifAny(delayed).length > 0;
  const latency = [
    trace("p50", "median"),
    trace("p99", "p99"),
    ...(hasWaited ? ifAny(trace("waitP99", "p99 wait")) : []),
  ];
  const held = () => {
    if (rule.kind === "circuit_breaker") return stateChart(rule, axis);
    if (rule.kind === "retry") return chart("Retries a second", [delayed], amount, rule, axis);
    if (rule.now.inFlight !== null) {
      const scope = rule.kind === "load_shed" ? "limit of its worst route" : "limit";
      const limit = trace("limit", rule.now.keys === null ? scope : "limit a key");
      const slots = [trace("inFlight", "running", "stack"), ...queued, limit];
      return chart("In flight", slots, amount, rule, axis);
    }
    if (queued.length > 0) return chart("Waiting", queued, amount, rule, axis);
    if (hasWaited) return chart("Delays a second", [delayed], amount, rule, axis);
    const keys = [trace("keys", "in memory", "stack")];
    return rule.now.keys !== null && chart("Keys", keys, amount, rule, axis);
  };
  return [
    chart("Requests a second", requests, amount, rule, axis),
    chart("Latency", latency, duration, rule, axis),
    held(),
  ];
}

/**
 * @param {ChartedRule} rule
 * @param {Axis} axis
 */
function ruleRow(rule, axis) {
  const { keys } = rule.now;
  const limits = rule.limits.join(", ");
  const facts = [
    kindOf(rule),
    rule.isShadow && "shadow",
    limits && (keys === null ? limits : `${limits} a key`),
    keys && rule.kind !== "circuit_breaker" && counted(keys, "key"),
    rule.storeUp !== null && `Redis ${rule.storeUp ? "up" : "down"}`,
  ];
  const about = element(
    "div",
    "about",
    element("h3", "", rule.name),
    element("p", "muted", facts.filter(Boolean).join(" · ")),
    element("span", "badge", badge(rule)),
    rule.refusedInAll > 0 && element("p", "muted", `${amount(rule.refusedInAll)} refused in all`),
  );
  return element("article", rule.status, about, ...ruleCharts(rule, axis));
}
