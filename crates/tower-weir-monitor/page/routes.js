// A row for each route: its statuses, its charts and its upstreams.

/** @param {Values<RouteSeries>} now */
function requestRate({ ok, clientErrors, refused, failed }) {
  return Number(ok) + Number(clientErrors) + Number(refused) + Number(failed);
}

/** @param {Route} route */
function failedShare({ now }) {
  return Number(now.failed) / requestRate(now) || 0;
}

/** @param {Route} route */
function routeBadge(route) {
  if (route.now.failed) return `${percent(failedShare(route))} failing`;
  if (route.condition) return "Failing";
  if (route.status === "strained") return "Upstream errors";
  return requestRate(route.now) > 0 ? `${amount(requestRate(route.now))} a second` : "No traffic";
}

/** @param {Upstream} upstream */
function upstreamRow({ name, isEjected, failedTries, now }) {
  const { p50, p99 } = now;
  const facts = [
    isEjected && "ejected",
    `${amount(requestRate(now))} a second`,
    failedTries > 0 && `${counted(failedTries, "failed try", "failed tries")} a second`,
    p50 !== null && `median ${duration(p50)}`,
    p99 !== null && `p99 ${duration(p99)}`,
  ];
  const calm = requestRate(now) > 0 ? "fine" : "idle";
  return element(
    "li",
    isEjected || failedTries > 0 ? "trouble" : calm,
    element("b", "who", name),
    element("p", "muted", facts.filter(Boolean).join(" · ")),
  );
}

/**
 * @param {ChartedRoute} route
 * @param {Axis} axis
 */
function routeRow(route, axis) {
  /** @param {Trace<RouteSeries>} trace */
  const ifAny = (trace) => (route.history[trace.series].some(Boolean) ? [trace] : []);
  const responses = [
    trace("ok", "ok", "stack"),
    ...ifAny(trace("clientErrors", "4xx", "stack")),
    ...ifAny(trace("refused", "refused", "stack")),
    trace("failed", "5xx", "stack"),
  ];
  const statuses = route.statuses.map(([status, rate]) => `${status}: ${amount(rate)}/s`);
  const about = element(
    "div",
    "about",
    element("h3", "", route.name),
    element("span", "badge", routeBadge(route)),
    element("p", "muted", statuses.join(" · ")),
  );
  return element(
    "article",
    route.status,
    about,
    chart("Responses a second", responses, amount, route, axis),
    chart("Latency", [trace("p50", "median"), trace("p99", "p99")], duration, route, axis),
    element("ul", "upstreams", ...route.upstreams.map(upstreamRow)),
  );
}
