// What rented boxes cost, and the GPU time held on Slurm.

import { get } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { act } from "../errands.js";
import { count, date, dollars, seconds } from "../format.js";
import { live } from "../live.js";
import { button, card, check, empty, heading, loading, notice, pill, table } from "../parts.js";

const hours = (amount) =>
  amount.toLocaleString("en", { maximumFractionDigits: amount < 1 ? 3 : 1 });
const BOXES = [
  {
    title: "Job",
    cell: ({ job, has_job }) =>
      has_job ? h("a.mono", { href: `#/jobs/${job}` }, job) : h("span.mono.muted", job),
  },
  { title: "State", cell: (box) => h("span", { title: box.note }, pill(box.state)) },
  { title: "Box", cell: (box) => h("span.mono.muted", box.name), class: "wide-only" },
  { title: "Account", cell: (box) => box.account, class: "wide-only" },
  { title: "GPUs", cell: (box) => box.gpus, class: "wide-only" },
  { title: "Rented", cell: (box) => date(box.created), class: "wide-only" },
  { title: "Time", cell: (box) => seconds(box.seconds), class: "number wide-only" },
  { title: "An hour", cell: (box) => dollars(box.rate), class: "number wide-only" },
  {
    title: "Cost",
    cell: (box) => [dollars(box.cost), box.is_estimate && " (estimate)"],
    class: "number",
  },
];
const SLURM = [
  { title: "Target", cell: (row) => h("strong", row.target) },
  { title: "Jobs", cell: (row) => row.jobs, class: "number" },
  { title: "7 days", cell: (row) => hours(row.week), class: "number" },
  { title: "30 days", cell: (row) => hours(row.month), class: "number" },
  { title: "In all", cell: (row) => hours(row.total), class: "number" },
];

async function killAll() {
  const fetching = check("Fetch the jobs' files first", { checked: true });
  const text =
    "Every job on a rented box is cancelled, and every box of yours is deleted. Jobs on Slurm and on your own hosts go on.";
  if (
    await ask("Delete all rented boxes?", [h("p", text), fetching], {
      action: "Delete them all",
      danger: true,
      refusal: "Keep them",
    })
  ) {
    act("kill-all", { confirmed: true, fetch: fetching.querySelector("input").checked });
  }
}

const figure = (title, value, note) =>
  h("div.card.padded", h("span.muted", title), h("strong", value), h("small", note));

function render({ running, rate, spent, unpriced, boxes, leases, slurm }) {
  const doubtful = boxes.filter((box) => box.state === "unconfirmed");
  const connect = h("a.button", { href: "#/targets" }, "Connect a provider");
  const noGpus = empty("None so far", "Jobs that hold GPUs on Slurm are counted here.");
  return [
    h(
      "div.figures",
      figure("Running boxes", running, `of ${leases} rented so far`),
      figure("Dollars an hour", dollars(rate), "at this moment"),
      figure(
        "Spent so far",
        dollars(spent),
        unpriced
          ? `without ${count(unpriced, "box", "boxes")} of unknown price`
          : "by hourly rates, not the bill",
      ),
      figure(
        "GPU-hours on Slurm",
        slurm ? hours(slurm.reduce((sum, row) => sum + row.total, 0)) : "…",
        "of the jobs that are kept",
      ),
    ),
    doubtful.map((box) => notice("bad", `${box.name} may still be running`, box.note)),
    card(
      "Rented boxes",
      boxes.length
        ? table(BOXES, boxes, { key: (box) => box.name })
        : empty(
            "Nothing has been rented",
            "Boxes appear here with their price, from the moment that they are ordered.",
            connect,
          ),
    ),
    card(
      "GPU-hours on Slurm",
      !slurm ? loading("Adding up") : slurm.length ? table(SLURM, slurm) : noGpus,
    ),
  ];
}

export const costPage = ({ signal }) => [
  heading(
    "Cost",
    "Rented boxes, and GPU time on your clusters.",
    button("Kill all boxes", killAll, { class: "danger" }),
  ),
  live(signal, 3000, (own) => get("cost", {}, own), render),
];
