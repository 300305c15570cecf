// A job's explanation, and charts of its metrics and of what it uses.

import { get } from "../api.js";
import { lineChart, overSteps, scaleChooser } from "../charts.js";
import { h, patch } from "../dom.js";
import { bytes, count, seconds } from "../format.js";
import { live } from "../live.js";
import { card, empty } from "../parts.js";
import { binaryStep, timeStep } from "../scales.js";

const OVER_TIME = { across: { step: timeStep, label: seconds }, where: seconds, include: [0] };
const BYTES = { up: { step: binaryStep, label: bytes }, show: bytes };
const RESOURCES = {
  gpu: ["GPU load", { include: [0, 100], show: (load) => `${load}%` }],
  gpu_memory: ["Memory of the fullest GPU", BYTES],
  cpu: ["CPU cores", { include: [0, 1] }],
  memory: ["Memory", BYTES],
};

function metrics({ metrics: logged, left_out }, query, change) {
  const chart = ([name, points]) => lineChart(name, { points }, overSteps(query));
  const hint = [
    "Call ",
    h("code", "context().log(step=step, loss=loss)"),
    " in the task, and each name gets a chart.",
  ];
  return [
    h("div.heading", h("h2", "Metrics"), logged.length > 0 && scaleChooser(query, change)),
    logged.length ? h("div.grid", logged.map(chart)) : card(null, empty("Nothing is logged", hint)),
    left_out > 0 && h("p.muted", `${count(left_out, "more name")}: job.metrics() has them all.`),
  ];
}

function resources({ use }) {
  const charts = Object.entries(RESOURCES)
    .filter(([key]) => use[key])
    .map(([key, [title, options]]) => lineChart(title, use[key], { ...OVER_TIME, ...options }));
  const hint = "Charts begin once an attempt has run for ten seconds.";
  return [
    h("h2", "Resources"),
    charts.length ? h("div.grid", charts) : card(null, empty("No samples", hint)),
  ];
}

export function overviewTab({ path, trial, job, query, keep, signal, listen }) {
  const explanation = h("div");
  listen((now) => {
    const style = now.explanation.includes("Traceback (most") ? "text mono" : "text";
    patch(
      explanation,
      h(
        "section.card.explanation",
        { class: now.state },
        h("p", { class: style }, now.explanation),
      ),
    );
  });

  function change(changes) {
    keep(changes);
    box.refresh();
  }

  const render = (charts) => [
    !job.trials && metrics(charts, query, change),
    !trial && resources(charts),
  ];
  const box = live(signal, 3000, (own) => get(`${path}/charts`, { trial }, own), render);
  return [explanation, box];
}
