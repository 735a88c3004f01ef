// The summary at the top of the page: what is wrong, why, and since when.

const MAX_CAUSES = 4;

/** @param {Snapshot} snapshot */
function headline(snapshot) {
  const { refused, flagged, failingCount, outage, reloadFailures, needsRestart } = snapshot;
  const problems = [
    failingCount > 0 && `${counted(failingCount, "route")} failing`,
    refused > 0 && `Refusing ${counted(refused, "request")} a second`,
    outage && "Redis is down",
  ].filter(Boolean);
  if (problems.length > 0) return problems.join(" · ");
  const inTrouble = flagged.filter((rule) => rule.status === "trouble").length;
  if (inTrouble > 0) return `${counted(inTrouble, "rule")} in trouble`;
  if (reloadFailures.length > 0) return "The last change to the policy was refused";
  if (flagged.length > 0) return "Requests are being held back";
  if (needsRestart.length > 0) return "A change to the policy needs a restart";
  const isWatching = snapshot.ruleCount + snapshot.routeCount > 0;
  return isWatching ? "Nothing is being refused" : "No rules are being watched";
}

/** @param {Condition} condition */
function conditionLine({ text, since }) {
  return element("p", "", sentence(text), element("time", "muted", ` · since ${moment(since)}`));
}

/**
 * @param {string} tone
 * @param {string} name
 * @param {string} kind
 * @param {HTMLElement[]} causes
 * @param {{ rate: number, share: number, verb: string }} [extent]
 */
function summaryRow(tone, name, kind, causes, extent) {
  const hidden = causes.length - MAX_CAUSES;
  const more = hidden > 0 && element("p", "muted", `and ${hidden} more`);
  const who = element("span", "who", element("b", "", name), " ", element("span", "muted", kind));
  const why = element("span", extent?.rate ? "why" : "why wide", ...causes.slice(0, MAX_CAUSES), more);
  if (!extent?.rate) return element("li", tone, who, why);
  const bar = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: "bar" });
  bar.append(shape("rect", { width: extent.share, height: 1 }));
  return element(
    "li",
    tone,
    who,
    why,
    element("span", "rate", element("b", "", amount(extent.rate)), " a second"),
    element("span", "share", bar, element("b", "", percent(extent.share)), ` ${extent.verb}`),
  );
}

/** @param {Rule} rule */
function flaggedRow(rule) {
  const held = rule.held.map(
    ({ route, limit, queued, cause }) =>
      `holding "${route}" at ${limit} in flight${queued ? `, with ${queued} waiting` : ""}: ${cause}`,
  );
  const facts = [
    ...(rule.conditions.length > 0 ? [] : rule.reasons),
    rule.storeUp === false && rule.onOutage && `Redis is down, so ${outageMode(rule.onOutage)}`,
    ...held,
    queueOf(rule),
  ];
  const lines = facts.flatMap((fact) => (fact ? [element("p", "", sentence(fact))] : []));
  const extent = { rate: Number(rule.now.refused), share: share(rule, "refused"), verb: "refused" };
  const causes = [...rule.conditions.map(conditionLine), ...lines];
  return summaryRow(rule.status, rule.name, kindOf(rule), causes, extent);
}

/** @param {Route} route */
function failingRow(route) {
  const extent = { rate: Number(route.now.failed), share: failedShare(route), verb: "failed" };
  const causes = route.condition ? [conditionLine(route.condition)] : [];
  return summaryRow("trouble", route.name, "route", causes, extent);
}

/**
 * The rows that are about no one rule or route.
 * @param {Snapshot} snapshot
 */
function generalRows({ reloadFailures, outage, needsRestart }) {
  const rows = reloadFailures.map(({ source, cause, since }) => {
    const still = conditionLine({ text: "the last good policy still serves", since });
    return summaryRow("trouble", source, "", [still, element("pre", "", cause)]);
  });
  if (outage) {
    const modes = outage.modes.map((mode) => element("p", "", `Meanwhile ${outageMode(mode)}`));
    const causes = [conditionLine(outage), ...modes];
    rows.push(summaryRow("trouble", "Redis", counted(outage.ruleCount, "rule"), causes));
  }
  if (needsRestart.length > 0) {
    const keys = element("p", "", `Restart to apply ${needsRestart.join(", ")}`);
    rows.push(summaryRow("strained", "Restart needed", "", [keys]));
  }
  return rows;
}

/** @param {Snapshot} snapshot */
function showSummary(snapshot) {
  const { flagged, flaggedCount, failing, failingCount, ruleCount, routeCount } = snapshot;
  const rows = [...generalRows(snapshot), ...failing.map(failingRow), ...flagged.map(flaggedRow)];
  const rest = flaggedCount - flagged.length + failingCount - failing.length;
  const rules = `${flaggedCount > 0 ? `${flaggedCount} of ` : ""}${counted(ruleCount, "rule")}`;
  const scope = routeCount > 0 ? `${rules} · ${counted(routeCount, "route")}` : rules;
  const worst = ["trouble", "refusing", "strained"].find((tone) => rows.some((row) => row.className === tone));
  part("summary").className = worst ?? (ruleCount + routeCount > 0 ? "fine" : "idle");
  update(part("summary"), [
    element("div", "headline", element("h1", "", headline(snapshot)), element("span", "muted", scope)),
    element("ul", "", ...rows),
    element("p", "muted rest", rest > 0 && `and ${rest} more`),
  ]);
  document.title = `${headline(snapshot)} · weir on ${snapshot.host}`;
}
