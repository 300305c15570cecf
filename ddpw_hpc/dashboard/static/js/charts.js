// Line and scatter charts in SVG. Places are percentages, so a chart fits any width.

import { h, svg } from "./dom.js";
import { number } from "./format.js";
import { chooser, notice } from "./parts.js";
import { fitting, linear, logarithmic, wholeStep } from "./scales.js";

const TONES = 8;
const percent = (place) => `${place.toFixed(2)}%`;
const tone = (index) => `series-${index % TONES}`;
// For each chart under the pointer, how far across it is. The next drawing reads out the same place.
const pointed = new Map();

function axes(x, y) {
  const level = (tick) => {
    const at = percent(100 - y.at(tick));
    return [
      svg("line", { x1: 0, x2: "100%", y1: at, y2: at }),
      svg("text", { x: -8, y: at, dy: 4, "text-anchor": "end" }, y.label(tick)),
    ];
  };
  const mark = (tick) =>
    svg(
      "text",
      { x: percent(x.at(tick)), y: "100%", dy: 18, "text-anchor": "middle" },
      x.label(tick),
    );
  return svg("g", y.ticks.map(level), x.ticks.map(mark));
}

const dot = (x, y, [across, up], index, r) =>
  svg("circle", { class: tone(index), cx: percent(x.at(across)), cy: percent(100 - y.at(up)), r });

/** A value that has no place on the scale gets a cross at the chart's edge. */
const cross = (x, [across, up], index, title) =>
  svg(
    "text.cross",
    { class: tone(index), x: percent(x.at(across)), y: up <= 0 || up === "-inf" ? "100%" : 0 },
    title && svg("title", title),
    "×",
  );

const legend = (names) =>
  names.length > 1 &&
  h(
    "div.row.legend",
    names.map((name, i) => h("span", { class: tone(i) }, name)),
  );

/** The parts of a line, between the points that `isDrawn` refuses. */
function pieces(points, isDrawn) {
  const all = [[]];
  for (const point of points) isDrawn(point) ? all.at(-1).push(point) : all.push([]);
  return all.filter((piece) => piece.length);
}

function drawLines(title, lines, { across = {}, up = {}, include = [], where, show = number, log }) {
  const [names, series] = [Object.keys(lines), Object.values(lines)];
  const all = series.flat();
  const isLog = log && all.some(([, value]) => Number.isFinite(value) && value > 0);
  const isDrawn = ([, value]) => Number.isFinite(value) && (!isLog || value > 0);
  const values = [...all.filter(isDrawn).map(([, value]) => value), ...include];
  const x = linear(
    all.map(([step]) => step),
    { step: wholeStep, tight: true, ...across },
  );
  const y = isLog ? logarithmic(values) : linear(values.length ? values : [0], up);
  const say = (value) => (typeof value === "number" ? show(value) : value);

  /** The caption and the rule, for a place of the pointer or for none. */
  function reading(place) {
    const distance = ([step]) => Math.abs(x.at(step) - (place ?? Infinity));
    const nearest = (points) => points.reduce((a, b) => (distance(a) < distance(b) ? a : b));
    const points = series.map(nearest);
    const steps = new Set(points.map(([step]) => step));
    const each = ([step, value]) => say(value) + (steps.size > 1 ? ` at ${where(step)}` : "");
    const text = points.map(each).join(", ") + (steps.size > 1 ? "" : ` at ${where(points[0][0])}`);
    const at = percent(x.at(nearest(points)[0]));
    return [text, { x1: at, x2: at, visibility: place === undefined ? "hidden" : "visible" }];
  }

  function point({ type, clientX, currentTarget: figure }) {
    const box = figure.querySelector(".plot").getBoundingClientRect();
    if (type === "pointermove") pointed.set(title, (100 * (clientX - box.left)) / box.width);
    else pointed.delete(title);
    const [text, rule] = reading(pointed.get(title));
    figure.querySelector(".reading").textContent = text;
    for (const pair of Object.entries(rule)) figure.querySelector(".rule").setAttribute(...pair);
  }

  const place = ([step, value]) => `${x.at(step).toFixed(2)} ${(100 - y.at(value)).toFixed(2)}`;
  const parts = series.map((points) => pieces(points, isDrawn));
  const path = (own, i) =>
    svg("path", { class: tone(i), d: own.map((part) => `M${part.map(place).join("L")}`).join("") });
  const dots = (own, i) =>
    own
      .filter((part) => part.length === 1 || part.at(-1) === series[i].at(-1))
      .map((part) => dot(x, y, part.at(-1), i, 3));
  const crosses = (points, i) =>
    points.filter((p) => !isDrawn(p)).map((p) => cross(x, p, i, `${say(p[1])} at ${where(p[0])}`));
  const [text, rule] = reading(pointed.get(title));
  return h(
    "figure.card.chart",
    { "data-key": title, onpointermove: point, onpointerleave: point },
    h(
      "figcaption",
      h("strong", title, isLog && h("small", " (log scale)")),
      h("span.muted.reading", text),
    ),
    svg(
      "svg.plot",
      { role: "img", "aria-label": `${title}: ${reading()[0]}` },
      axes(x, y),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, parts.map(path)),
      parts.map(dots),
      series.map(crosses),
      svg("line.rule", { y1: 0, y2: "100%", ...rule }),
    ),
    legend(names),
  );
}

/** `lines` has the points of each line, by its name. The caption reads out what is pointed at. */
export function lineChart(title, lines, options) {
  try {
    return drawLines(title, lines, options);
  } catch (error) {
    return notice("bad", `${title} cannot be drawn`, error.message);
  }
}

/** The options of a chart of logged metrics, on the scale that the page's address names. */
export const overSteps = (query) => ({
  where: (step) => `step ${number(step)}`,
  log: query.scale === "log",
});

export const scaleChooser = (query, change) =>
  chooser("Scale", [["", "linear"], "log"], query.scale ?? "", (scale) => change({ scale }));

addEventListener("hashchange", () => pointed.clear());

/** A point is a parameter, a result, a trial and the name of its colour. */
export function scatter({ x: across, y: up, colour, points }, linkTo) {
  const values = points.map((point) => point[1]).filter(Number.isFinite);
  const [x, y] = [points.map((point) => point[0]), values.length ? values : [0]].map(fitting);
  const groups = [...new Set(points.map((point) => point[3]))];
  const isColoured = groups.length <= TONES;
  const shape = (point, index) =>
    Number.isFinite(point[1])
      ? dot(x, y, point, index, points.length > 200 ? 3 : 5)
      : cross(x, point, index);
  const mark = (point) =>
    svg(
      "a",
      { href: linkTo(point[2]), tabindex: -1 },
      svg("title", `Trial ${point[2]}: ${across} ${number(point[0])}, ${up} ${number(point[1])}`),
      shape(point, isColoured ? groups.indexOf(point[3]) : 0),
    );
  return h(
    "figure.chart",
    h("figcaption", h("small", up, y.note)),
    svg(
      "svg.plot.tall",
      { role: "img", "aria-label": `${up} against ${across}` },
      axes(x, y),
      points.map(mark),
    ),
    h("div.row.legend", across, x.note),
    isColoured
      ? legend(groups.map((group) => `${colour} = ${group}`))
      : h("div.row.legend", `${colour} has too many values for colours.`),
  );
}
