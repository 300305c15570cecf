// A sweep's plot of result against parameter, its trials' curves, and its table.

import { get } from "../api.js";
import { lineChart, overSteps, scaleChooser, scatter } from "../charts.js";
import { h } from "../dom.js";
import { count, number, seconds, text } from "../format.js";
import { live } from "../live.js";
import { button, card, chooser, empty, pager, pill, table } from "../parts.js";

const CURVES = ["8", "32"];

export function trialsTab({ id, path, query, keep, signal }) {
  const linkTo = (trial) => `#/jobs/${id}/trials/${trial}`;

  function change(changes) {
    keep(changes);
    box.refresh();
  }

  function plotCard(plot) {
    if (!plot.points.length) {
      return card(
        null,
        empty(
          "Nothing to plot yet",
          "A trial appears here once it has ended. Let it log a metric, or return a number or a dict of numbers.",
        ),
      );
    }
    const parameters = plot.across.slice(0, -1);
    return card(
      [
        chooser("Plot", plot.up, plot.y, (y) => change({ y })),
        chooser("against", plot.across, plot.x, (x) => change({ x })),
        parameters.length > 1 &&
          chooser("coloured by", [["-", "nothing"], ...parameters], plot.colour || "-", (colour) =>
            change({ colour }),
          ),
        plot.count > plot.points.length &&
          h("small", `${plot.points.length} of ${count(plot.count, "trial")}`),
      ],
      scatter(plot, linkTo),
    );
  }

  /** The table's first rows are the ones that are laid over each other, so sorting picks them. */
  async function load(own) {
    const page = await get(`${path}/trials`, query, own);
    const most = CURVES.includes(query.curves) ? query.curves : CURVES[0];
    const trials = page.rows.slice(0, most).map(([trial]) => trial);
    const asked = { trials: trials.join(), metric: query.metric };
    return { ...page, most, curves: trials.length ? await get(`${path}/curves`, asked, own) : null };
  }

  function curvesCard({ names, metric, lines }, most) {
    const named = Object.fromEntries(lines.map(([trial, points]) => [`trial ${trial}`, points]));
    return card(
      [
        chooser("Curves of", names, metric, (metric) => change({ metric })),
        chooser("for the table's first", CURVES, most, (curves) => change({ curves })),
        scaleChooser(query, change),
      ],
      lineChart(metric, named, overSteps(query)),
    );
  }

  function column(name, index, { rows, sort }) {
    const own = {
      trial: (value) => h("a.name", { href: linkTo(value) }, value),
      state: pill,
      seconds,
      error: (value) => h("span.muted", { title: value }, value),
    };
    const show = Object.hasOwn(own, name)
      ? own[name]
      : (value) => h("span", { title: text(value) }, number(value));
    const isNumeric = index > 0 && rows.some((row) => typeof row[index] === "number");
    return {
      title: button(name, () => change({ sort: sort === name ? `-${name}` : name, offset: "" })),
      head: { "aria-sort": sort === name ? "ascending" : sort === `-${name}` && "descending" },
      class: name === "error" ? "fill" : isNumeric ? "number" : "clip",
      cell: (row) => show(row[index]),
    };
  }

  const render = (page) => [
    plotCard(page.plot),
    page.curves?.lines.length > 0 && curvesCard(page.curves, page.most),
    card(
      page.unread > 0 && [
        h("span.spinner"),
        h("span.muted", `Reading ${count(page.unread, "result")}`),
      ],
      table(
        page.columns.map((name, index) => column(name, index, page)),
        page.rows,
        { leads: true },
      ),
      pager(Number(query.offset ?? 0), page, (offset) => change({ offset })),
    ),
  ];
  const box = live(signal, 3000, load, render);
  return [box];
}
