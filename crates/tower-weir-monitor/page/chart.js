// Small charts of a rule's or a route's history. All share one time axis, with the newest second on the right.

/**
 * @typedef {object} Axis
 * @property {number} seconds How many it spans.
 * @property {number} end The time of the newest second, in Unix milliseconds.
 * @property {number | null} pointed How many seconds back the pointer is, if it is on a chart.
 */

/**
 * @template {string} S
 * @typedef {{ series: S, label: string, drawn: "stack" | "line" }} Trace
 */

const HEIGHT = 100;

/**
 * @template {string} S
 * @param {S} series
 * @param {string} label
 * @param {"stack" | "line"} drawn
 * @returns {Trace<S>}
 */
function trace(series, label, drawn = "line") {
  return { series, label, drawn };
}

/**
 * The times at a chart's two ends, or the one that is pointed at.
 * @param {Axis} axis
 */
function times({ seconds, end, pointed }) {
  /** @param {number} back */
  const time = (back) => TIME.format(end - back * 1000);
  if (pointed !== null) return element("div", "times", element("b", "", `at ${time(pointed)}`));
  return element("div", "times", element("span", "", time(seconds - 1)), element("span", "", time(0)));
}

/**
 * The least of 1, 2, 4, 6, 8, 10, 20, 40... that holds `value`.
 * @param {number} value
 */
function ceiling(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * The item of a history that lies under the pointer, or else `otherwise`.
 * @template T
 * @param {(T | null)[]} history
 * @param {Axis} axis
 * @param {T | null} otherwise
 */
function pointedAt(history, axis, otherwise) {
  return axis.pointed === null ? otherwise : (history.at(-1 - axis.pointed) ?? null);
}

/**
 * A line through the values, broken where there is none.
 * @param {(number | null)[]} values
 * @param {Axis} axis
 * @param {number} top
 */
function outline(values, axis, top) {
  const left = axis.seconds - values.length;
  const steps = values.map((value, index) => {
    if (value === null) return "";
    const place = `${left + index} ${(HEIGHT * (1 - value / top)).toFixed(1)}`;
    // The step of no length makes a value between two gaps show as a dot.
    return (values[index - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
  });
  return steps.join("");
}

/** @param {Axis} axis */
function canvas(axis) {
  const viewBox = `0 0 ${axis.seconds - 1} ${HEIGHT}`;
  return shape("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": "true" });
}

/**
 * @param {string} title
 * @param {(Node | string)[]} legend
 * @param {SVGElement} drawing
 * @param {string} scale
 * @param {Axis} axis
 */
function figure(title, legend, drawing, scale, axis) {
  for (let x = 60; x < axis.seconds; x += 60) {
    drawing.prepend(shape("path", { class: "minute", d: `M${x - 1} 0V${HEIGHT}` }));
  }
  if (axis.pointed !== null) {
    const x = axis.seconds - 1 - axis.pointed;
    drawing.append(shape("path", { class: "pointer", d: `M${x} 0V${HEIGHT}` }));
  }
  return element(
    "figure",
    "",
    element("figcaption", "", element("h4", "", title), ...legend),
    element("span", "scale", scale),
    element("div", "plot", drawing),
    times(axis),
  );
}

/**
 * @template {string} S
 * @param {string} title
 * @param {Trace<S>[]} traces
 * @param {(value: number) => string} format
 * @param {Charted<NoInfer<S>>} subject
 * @param {Axis} axis
 */
function chart(title, traces, format, subject, axis) {
  /** @type {number[]} */
  let stack = [];
  const layers = traces.map((trace) => {
    const values = subject.history[trace.series].slice(-axis.seconds);
    if (trace.drawn === "line") return { trace, values };
    stack = values.map((value, index) => (value ?? 0) + (stack[index] ?? 0));
    return { trace, values: stack };
  });
  const top = ceiling(Math.max(0, ...layers.flatMap(({ values }) => values.map(Number))));

  const drawing = canvas(axis);
  for (const { trace, values } of layers.filter(({ values }) => values.length > 0)) {
    const line = outline(values, axis, top);
    if (trace.drawn === "line") {
      drawing.append(shape("path", { class: `line ${trace.series}`, d: line }));
    } else {
      const d = `${line}V${HEIGHT}H${axis.seconds - values.length}Z`;
      drawing.prepend(shape("path", { class: `area ${trace.series}`, d }));
    }
  }
  const legend = traces.map(({ series, label }) => {
    const value = pointedAt(subject.history[series], axis, subject.now[series]);
    const shown = element("b", "", value === null ? "–" : format(value));
    return element("span", `key ${series}`, shown, ` ${label}`);
  });
  return figure(title, legend, drawing, format(top), axis);
}

/**
 * A band that has the colour of the breaker's state at each moment.
 * @param {ChartedRule} rule
 * @param {Axis} axis
 */
function stateChart(rule, axis) {
  const states = rule.history.state.slice(-axis.seconds);
  const drawing = canvas(axis);
  const left = axis.seconds - states.length;
  let start = 0;
  states.forEach((state, index) => {
    if (state === states[index + 1]) return;
    const y = state === "open" ? 0 : state === "half-open" ? 45 : 88;
    const [x, end] = [Math.max(0, left + start - 1), left + index];
    const box = { x, y, width: end - x, height: HEIGHT - y };
    drawing.append(shape("rect", { class: `area ${state}`, ...box }));
    start = index + 1;
  });
  const state = pointedAt(rule.history.state, axis, rule.state);
  const legend = element("span", `key ${state}`, element("b", "", state ?? "–"));
  return figure("Worst breaker", [legend], drawing, "open", axis);
}
