// Fetches a snapshot each second and shows it: the summary, the rules, the events.

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const SHORTEST_AXIS = 60;

/** @type {Snapshot | null} */
let latest = null;
/** How far across a chart the pointer is, from 0 to 1. @type {number | null} */
let pointer = null;

/** @param {string} id */
function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const filter = /** @type {HTMLInputElement} */ (part("filter"));

/**
 * Replaces only the children that differ, so that text can be selected while the page is live.
 * @param {Node} parent
 * @param {Node[]} children
 */
function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(child);
    else if (old.isEqualNode(child)) return;
    else if (old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * The share of a rule's requests that are in `series`.
 * @param {Rule} rule
 * @param {Series} series
 */
function share({ now }, series) {
  return Number(now[series]) / (Number(now.admitted) + Number(now.refused)) || 0;
}

/** @param {Rule} rule */
function kindOf(rule) {
  return rule.kind.replaceAll("_", " ");
}

/** @param {Snapshot} snapshot */
function headline({ refused, flaggedCount, ruleCount, reloadFailures }) {
  if (refused > 0) return `Refusing ${counted(refused, "request")} a second`;
  if (flaggedCount > 0) return `${counted(flaggedCount, "rule")} in trouble`;
  if (reloadFailures.length > 0) return "The last change to the policy was refused";
  return ruleCount > 0 ? "Nothing is being refused" : "No rules are being watched";
}

/** @param {Rule} rule */
function flaggedRow(rule) {
  const causes = rule.troubles.length > 0 ? rule.troubles : rule.reasons;
  const more = causes.length > 3 && element("p", "muted", `and ${causes.length - 3} more`);
  const bar = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: "bar" });
  bar.append(shape("rect", { width: share(rule, "refused"), height: 1 }));
  return element(
    "li",
    rule.status,
    element("span", "who", element("b", "", rule.name), " ", element("span", "muted", kindOf(rule))),
    element("span", "why", ...causes.slice(0, 3).map((it) => element("p", "", sentence(it))), more),
    element("span", "rate", element("b", "", amount(Number(rule.now.refused))), " a second"),
    element("span", "share", bar, element("b", "", percent(share(rule, "refused"))), " refused"),
  );
}

/** @param {Snapshot} snapshot */
function showSummary(snapshot) {
  const { flagged, flaggedCount, ruleCount, reloadFailures } = snapshot;
  const failures = reloadFailures.map(({ source, cause }) => {
    const who = element("span", "who", element("b", "", source));
    const still = element("p", "", "The last good policy still serves");
    return element("li", "trouble", who, element("span", "why wide", still, element("pre", "", cause)));
  });
  const rest = flaggedCount - flagged.length;
  const scope = `${flaggedCount > 0 ? `${flaggedCount} of ` : ""}${counted(ruleCount, "rule")}`;
  const calm = ruleCount > 0 ? "fine" : "idle";
  part("summary").className = failures.length > 0 ? "trouble" : (flagged[0]?.status ?? calm);
  update(part("summary"), [
    element("div", "headline", element("h1", "", headline(snapshot)), element("span", "muted", scope)),
    element("ul", "", ...failures, ...flagged.map(flaggedRow)),
    element("p", "muted rest", rest > 0 && `and ${rest} more`),
  ]);
  document.title = `${headline(snapshot)} · weir on ${snapshot.host}`;
}

/** @param {Rule} rule */
function badge(rule) {
  if (!rule.isEnabled) return "Off";
  if (rule.status === "trouble" && rule.state) return sentence(rule.state);
  if (rule.now.refused) return `Refusing ${percent(share(rule, "refused"))}`;
  if (rule.status === "trouble") return "Redis is down";
  if (rule.now.wouldRefuse) return `Would refuse ${percent(share(rule, "wouldRefuse"))}`;
  return rule.now.admitted ? "Admitting all" : "No traffic";
}

/**
 * @param {ChartedRule} rule
 * @param {Axis} axis
 */
function ruleRow(rule, axis) {
  const { limit, keys } = rule.now;
  const rate = limit !== null && rule.rateUnit !== null && perTime(limit, rule.rateUnit);
  const facts = [
    kindOf(rule),
    rule.isShadow && "shadow",
    rate && (keys === null ? rate : `${rate} a key`),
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
  return element("article", rule.status, about, ...charts(rule, axis));
}

/**
 * A rate in the shortest unit of time that makes it one or more.
 * @param {number} perSecond
 * @param {string} unit
 */
function perTime(perSecond, unit) {
  const units = Object.entries({ s: 1, min: 60, hour: 3600 });
  const fits = units.find(([, seconds]) => perSecond === 0 || perSecond * seconds >= 0.999);
  const [name, seconds] = fits ?? ["day", 86400];
  return `${amount(perSecond * seconds)}${unit}/${name}`;
}

/** @param {Snapshot} snapshot */
function showRules({ rules, ruleCount, matchingCount, at, seconds: longest }) {
  const known = Math.max(SHORTEST_AXIS, ...rules.map((rule) => rule.history.admitted.length));
  const seconds = Math.min(longest, Math.ceil(known / 60) * 60);
  const pointed = pointer === null ? null : Math.round((1 - pointer) * (seconds - 1));
  part("span").textContent =
    pointed === null
      ? `last ${seconds > 60 ? `${seconds / 60} minutes` : "minute"}`
      : `at ${TIME.format(at - pointed * 1000)}`;

  const rows = rules.map((rule) => ruleRow(rule, { seconds, pointed }));
  const hidden = matchingCount - rules.length;
  const note =
    (ruleCount === 0 && "Give layers to Monitor::watch, or add rules to the policy file.") ||
    (matchingCount === 0 && "No rule matches the filter.") ||
    (hidden > 0 && `${counted(hidden, "more rule")}: use the filter to find one.`);
  update(part("rules"), note ? [...rows, element("p", "note", note)] : rows);
}

/** @param {Snapshot} snapshot */
function showEvents({ events }) {
  const items = events.map(({ at, rule, text, severity }) => {
    const when = element("time", "muted", TIME.format(at));
    when.title = new Date(at).toString();
    const head = element("div", "", element("b", "", rule), when);
    return element("li", severity, head, element("p", "", sentence(text)));
  });
  update(part("events"), items.length > 0 ? items : [element("li", "note", "None so far.")]);
}

async function refresh() {
  const wanted = filter.value;
  const address = new URL(location.href);
  address.username = address.password = "";
  address.searchParams.set("data", wanted);
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`The server answers ${response.status}`);
    const snapshot = /** @type {Snapshot} */ (await response.json());
    if (wanted !== filter.value) return;
    latest = snapshot;
  } catch (error) {
    // Old numbers must not pass for live ones.
    const cause = error instanceof Error && error.name === "Error" ? error.message : "No answer";
    document.body.className = "stale";
    document.title = `${cause} · weir`;
    part("link").textContent = latest ? `${cause}. Showing ${TIME.format(latest.at)}` : cause;
    return;
  }
  document.body.className = "live";
  part("link").textContent = "Live";
  part("host").textContent = latest.host;
  showSummary(latest);
  showRules(latest);
  showEvents(latest);
}

/** @param {PointerEvent} event */
function point({ target, clientX, type }) {
  const plot = type === "pointermove" && target instanceof Element && target.closest(".plot");
  const box = plot ? plot.getBoundingClientRect() : null;
  const across = box && Math.min(1, Math.max(0, (clientX - box.left) / box.width));
  if (across === pointer) return;
  pointer = across;
  if (latest) showRules(latest);
}

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? 10 * POLL_MS : POLL_MS);
}

part("rules").addEventListener("pointermove", point);
part("rules").addEventListener("pointerleave", point);
filter.addEventListener("input", refresh);
document.addEventListener("visibilitychange", refresh);
poll();
