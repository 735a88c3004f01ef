// The callers of each rule, and the operator's controls. Both go through the monitor's JSON API.
// The token stays in its field, so it is gone when the page is closed.

const CALLERS_POLL_MS = 2000;
const API_TIMEOUT_MS = 10000;

/** @param {string} id */
function field(id) {
  return /** @type {HTMLInputElement} */ (part(id));
}

/**
 * @param {string} name
 * @param {object} [body]
 * @param {string} token
 */
async function callApi(name, body, token = field("token").value.trim()) {
  const response = await fetch(`${location.origin}${location.pathname.replace(/\/$/, "")}/api/${name}`, {
    method: body ? "POST" : "GET",
    headers: token ? { "weir-admin-token": token } : {},
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(API_TIMEOUT_MS),
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.detail ?? `the server answers ${response.status}`);
  return answer;
}

/** @param {number} seconds */
function timeLeft(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/**
 * @param {RuleCallers} rule
 * @param {Caller} caller
 * @param {string} fact
 * @param {Record<string, string>} actions each button's label and action
 */
function callerRow(rule, { fingerprint, value }, fact, actions) {
  const name = element("code", "", value ?? fingerprint ?? "Requests with no key");
  name.title = fingerprint ?? "";
  const buttons = Object.entries(fingerprint ? actions : {}).map(([label, action]) => {
    const button = element("button", "", label);
    Object.assign(button.dataset, { action, rule: `${rule.kind}/${rule.rule}`, key: fingerprint });
    return button;
  });
  return element("li", "", name, element("span", "muted", fact), ...buttons);
}

/**
 * @param {RuleCallers} rule
 * @param {boolean} isAdmin
 */
function callerLists(rule, isAdmin) {
  const reset = isAdmin && rule.kind === "rate_limit" && { Reset: "reset" };
  const block = isAdmin && { [`Block ${field("act-for").value}`]: "block" };
  /** @type {(callers: RuleCallers["refused"], total: number) => HTMLElement[]} */
  const ranked = (callers, total) =>
    callers.map((caller) => {
      const fact = `${amount(caller.count)} (${percent(caller.count / total)})`;
      return callerRow(rule, caller, fact, { Usage: "usage", ...reset, ...block });
    });
  const blocked = rule.blocked.map((caller) => {
    const fact = `${caller.ban ? "banned" : "blocked"}, ${timeLeft(caller.seconds_left)} left`;
    return callerRow(rule, caller, fact, isAdmin ? { Unblock: "unblock" } : {});
  });
  /** @type {(title: string, rows: HTMLElement[]) => HTMLElement} */
  const list = (title, rows) =>
    element("div", "", element("h4", "muted", title), rows.length > 0 ? element("ul", "", ...rows) : "None");
  return element(
    "div",
    "caller-lists",
    element("h3", "", rule.rule, " ", element("span", "muted", rule.kind.replaceAll("_", " "))),
    list(rule.enforced ? "Refused most" : "Would be refused most", ranked(rule.refused, rule.refusals)),
    list("Busiest", ranked(rule.busiest, rule.requests)),
    list(`Blocked: ${amount(rule.blocks)}`, blocked),
  );
}

/** @param {Top} top */
function showCallers({ access, rules, more_rules: more, instances }) {
  field("token").hidden = access === "read-only";
  const lists = rules.map((rule) => callerLists(rule, access === "admin"));
  const note =
    (rules.length === 0 && "No rule with a key has had a request in the last two minutes.") ||
    (more > 0 && `${counted(more, "quieter rule")} not shown.`);
  update(part("callers"), note ? [...lists, element("p", "note", note)] : lists);

  const versions = instances.map(({ host, process, version, since, is_this: isThis }) => {
    const differs = !instances.some((own) => own.is_this && own.version === version);
    const loaded = new Date(since).toLocaleString();
    const text = `${host}, process ${process}, runs policy ${version} since ${loaded}`;
    const remark = (isThis && " (this instance)") || (differs && " (a different version)");
    return element("li", differs ? "warning" : "idle", text, remark);
  });
  update(part("instances"), versions);
}

/**
 * @param {string} text
 * @param {"info" | "warning" | "error"} severity
 */
function showOutcome(text, severity) {
  part("outcome").className = severity;
  part("outcome").textContent = sentence(text);
}

/**
 * @param {string} action
 * @param {ActionAnswer} answer
 */
function describeAnswer(action, answer) {
  const { rule, limits = [], blocked_for_seconds: blockedFor } = answer;
  if (action === "force") return `${rule}: the breaker is now ${answer.state} on this instance`;
  if (action === "refuse-share") return `${rule}: this instance refuses ${percent(answer.share ?? 0)} at random`;
  const facts = [
    action === "reset" && "reset",
    action === "unblock" && (answer.was_blocked ? "unblocked" : "was not blocked"),
    answer.plan && `plan ${answer.plan}`,
    ...limits.map(({ limit, used, quota }) => `${used} of ${quota} used (${limit})`),
    blockedFor ? `blocked for ${timeLeft(blockedFor)}` : action === "usage" && "not blocked",
    answer.pending && "other instances will be told when Redis answers",
    !answer.enforced && "the rule is off or in shadow mode, so it refuses nothing",
  ];
  return `rule ${rule}, ${answer.value ?? answer.fingerprint}: ${facts.filter(Boolean).join("; ")}`;
}

async function refreshCallers() {
  // With a wrong token, show what a guest sees. If the server is away, page.js says so.
  const top = await callApi("top").catch(() => callApi("top", undefined, "").catch(() => null));
  if (top) showCallers(top);
}

/** @param {MouseEvent} event */
async function act({ target }) {
  const button = target instanceof HTMLButtonElement ? target.dataset : {};
  if (!button.action) return;
  const body = {
    rule: button.rule ?? field("act-rule").value,
    key: button.key ?? field("act-key").value,
    for: field("act-for").value,
    state: field("act-state").value,
    share: field("act-share").valueAsNumber / 100,
  };
  try {
    const answer = /** @type {ActionAnswer} */ (await callApi(button.action, body));
    const severity = answer.pending || !answer.enforced ? "warning" : "info";
    showOutcome(describeAnswer(button.action, answer), severity);
  } catch (error) {
    showOutcome(error instanceof Error ? error.message : "it failed", "error");
  }
  await refreshCallers();
}

async function checkToken() {
  await callApi("top").then(
    () => showOutcome("", "info"),
    (error) => showOutcome(error.message, "error"),
  );
  await refreshCallers();
}

async function pollCallers() {
  // Rows must not move from under a pointer that is about to block someone.
  if (!document.hidden && !part("callers").querySelector("button:hover:not(:focus)")) await refreshCallers();
  setTimeout(pollCallers, CALLERS_POLL_MS);
}

part("operate").addEventListener("click", act);
field("token").addEventListener("change", checkToken);
pollCallers();
