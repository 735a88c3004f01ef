// Fetches a snapshot each second and shows it: the summary, the routes, the rules, the events.

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const SHORTEST_AXIS = 60;

/** @type {Snapshot | null} */
let latest = null;
/** How far across a chart the pointer is, from 0 to 1. @type {number | null} */
let pointer = null;
/** The place of the first row that is shown in each list. */
const firstRows = { rulesFrom: "0", routesFrom: "0" };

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
 * Says which rows are shown, with buttons for the others.
 * @param {keyof typeof firstRows} list
 * @param {Page} page
 * @param {number} count
 */
function pager(list, { from, size }, count) {
  if (count <= size) return [];
  /** @type {(label: string, to: number) => HTMLElement} */
  const button = (label, to) => {
    const button = element("button", "", label);
    Object.assign(button.dataset, { list, to });
    button.toggleAttribute("disabled", to < 0 || to >= count);
    return button;
  };
  const range = element("span", "", `${from + 1} to ${Math.min(count, from + size)} of ${amount(count)}`);
  return [element("p", "note pager", button("Previous", from - size), range, button("Next", from + size))];
}

/** @param {Snapshot} snapshot */
function showCharts(snapshot) {
  const { rules, routes, ruleCount, routeCount, matchingCount, matchingRouteCount, at } = snapshot;
  const lengths = [...rules, ...routes].map(({ history }) => history.state.length);
  const seconds = Math.min(snapshot.seconds, Math.ceil(Math.max(SHORTEST_AXIS, ...lengths) / 60) * 60);
  const pointed = pointer === null ? null : Math.round((1 - pointer) * (seconds - 1));
  const axis = { seconds, pointed, end: at };
  part("span").textContent =
    pointed === null
      ? `last ${seconds > 60 ? `${seconds / 60} minutes` : "minute"}`
      : `at ${TIME.format(at - pointed * 1000)}`;

  document.body.classList.toggle("has-routes", routeCount > 0);
  update(part("routes"), [
    ...routes.map((route) => routeRow(route, axis)),
    ...pager("routesFrom", snapshot.routesPage, matchingRouteCount),
    ...(matchingRouteCount === 0 ? [element("p", "note", "No route matches the filter.")] : []),
  ]);
  const note =
    (ruleCount === 0 && "Give layers to Monitor::watch, or add rules to the policy file.") ||
    (matchingCount === 0 && "No rule matches the filter.");
  update(part("rules"), [
    ...rules.map((rule) => ruleRow(rule, axis)),
    ...pager("rulesFrom", snapshot.rulesPage, matchingCount),
    ...(note ? [element("p", "note", note)] : []),
  ]);
}

/** @param {Snapshot} snapshot */
function showEvents({ events }) {
  const items = events.map(({ at, firstAt, count, rule, text, severity }) => {
    const when = element("time", "muted", moment(at));
    when.title = new Date(at).toString();
    const head = element("div", "", element("b", "", rule), when);
    const repeats = count > 1 && element("p", "muted", `${amount(count)} times since ${moment(firstAt)}`);
    return element("li", severity, head, element("p", "", sentence(text)), repeats);
  });
  update(part("events"), items.length > 0 ? items : [element("li", "note", "None so far.")]);
}

/** The query for what is to be shown. */
function view() {
  return new URLSearchParams({ data: filter.value, ...firstRows });
}

/** @param {boolean} isLive */
function setLive(isLive) {
  document.body.classList.toggle("live", isLive);
  document.body.classList.toggle("stale", !isLive);
}

async function refresh() {
  const wanted = view();
  const address = new URL(location.href);
  address.username = address.password = "";
  wanted.forEach((value, name) => address.searchParams.set(name, value));
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`The server answers ${response.status}`);
    const snapshot = /** @type {Snapshot} */ (await response.json());
    if (`${wanted}` !== `${view()}`) return;
    latest = snapshot;
  } catch (error) {
    // Old numbers must not pass for live ones.
    const cause = error instanceof Error && error.name === "Error" ? error.message : "No answer";
    setLive(false);
    document.title = `${cause} · weir`;
    part("link").textContent = latest ? `${cause}. Showing ${moment(latest.at)}` : cause;
    return;
  }
  setLive(true);
  part("link").textContent = "Live";
  part("host").textContent = latest.host;
  showSummary(latest);
  showCharts(latest);
  showEvents(latest);
}

/**
 * A finger's place stays after it is lifted, since it hid the numbers. A tap elsewhere clears it.
 * @param {PointerEvent} event
 */
function point({ target, clientX, type, pointerType }) {
  if (type === "pointerleave" && pointerType === "touch") return;
  const isOver = type === "pointermove" || type === "pointerdown";
  const plot = isOver && target instanceof Element && target.closest(".plot");
  const box = plot ? plot.getBoundingClientRect() : null;
  const across = box && Math.min(1, Math.max(0, (clientX - box.left) / box.width));
  if (across === pointer) return;
  pointer = across;
  if (latest) showCharts(latest);
}

/** @param {MouseEvent} event */
function turnPage({ target }) {
  const { list, to } = target instanceof HTMLButtonElement ? target.dataset : {};
  if (to === undefined || (list !== "rulesFrom" && list !== "routesFrom")) return;
  firstRows[list] = to;
  part(list === "rulesFrom" ? "rule-list" : "route-list").scrollIntoView();
  refresh();
}

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? 10 * POLL_MS : POLL_MS);
}

for (const type of /** @type {const} */ (["pointerdown", "pointermove", "pointerleave", "pointercancel"])) {
  document.body.addEventListener(type, point);
}
part("charts").addEventListener("click", turnPage);
filter.addEventListener("input", () => {
  firstRows.rulesFrom = firstRows.routesFrom = "0";
  refresh();
});
document.addEventListener("visibilitychange", refresh);
poll();
