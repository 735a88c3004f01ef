// Numbers as words, and words as elements. The page's scripts are served joined, in one scope.

/**
 * An element. Strings become text nodes, so that no name or route is ever read as markup.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string | false | null)} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(child);
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  return node;
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** @param {number} value */
function amount(value) {
  if (value < 10) return SMALL.format(value);
  return (value < 100_000 ? WHOLE : COMPACT).format(value);
}

/** @param {number} milliseconds */
function duration(milliseconds) {
  return milliseconds < 1000 ? `${amount(milliseconds)} ms` : `${amount(milliseconds / 1000)} s`;
}

/**
 * Says 0% or 100% only when that is exact.
 * @param {number} share
 */
function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return `${share < 1 ? Math.min(99, Math.round(share * 100)) : 100}%`;
}

/**
 * @param {number} count
 * @param {string} noun
 * @param {string} plural
 */
function counted(count, noun, plural = `${noun}s`) {
  return `${amount(count)} ${amount(count) === "1" ? noun : plural}`;
}

/**
 * A time of day, with its date unless that is today.
 * @param {number} time In Unix milliseconds.
 */
function moment(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return isToday ? TIME.format(time) : `${DAY.format(time)} ${TIME.format(time)}`;
}

/** @param {string} text */
function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
