// Where and when a run would start, what it would cost, and its script.

import { h } from "../dom.js";
import { date, dollars, seconds } from "../format.js";
import { button, card, notice, table } from "../parts.js";

function start({ fits, note, start: time }) {
  if (!fits) return h("span.pill.cancelled", "never");
  const wait = time - Date.now() / 1000;
  if (note === "free" || (time && wait < 60)) return h("span.pill.good", "now");
  if (time) return h("span.pill.warn", { title: date(time) }, `in ${seconds(wait)}`);
  return h("span.pill.warn", note?.startsWith("busy") ? "later" : "once rented");
}

function notes(row, { rows, partition }) {
  const isChosen = row.partition ? row.partition === partition : row.chosen && rows.length > 1;
  const all = [
    isChosen && "it goes here",
    row.reason ?? (row.note !== "free" && row.note),
    row.preemptible && "preemptible",
    row.auto && !partition && "what the partition auto takes",
  ];
  return h("span.muted", all.filter(Boolean).join("; "));
}

function terms({ rows, is_tied, price_cap, budget, caveat }) {
  const { price = null, account } = rows.find((row) => row.chosen) ?? {};
  const limits = [
    price_cap && `${dollars(price_cap)} an hour`,
    budget && `${dollars(budget)} in all`,
  ].filter(Boolean);
  return notice(
    "warn",
    price === null
      ? "This rents a box, at an unknown price"
      : `This rents a box, at ${dollars(price)} an hour`,
    account && `It is billed by ${account}. `,
    "Renting takes minutes, and another of that account's offers is taken if this one has gone. ",
    limits.length ? `It costs at most ${limits.join(" and ")}. ` : "No limit on the price is set. ",
    is_tied
      ? "The job ends, and its box is deleted, when ddpw serve ends. Detach it to let it go on."
      : "The job is detached: it goes on, and costs money, after ddpw serve has ended.",
    caveat && ` ${caveat}`,
  );
}

export function planView(plan, onStart) {
  const columns = [
    { title: "Where", cell: (row) => [row.target, row.partition && ` / ${row.partition}`] },
    { title: "Starts", cell: start },
    { title: "Notes", cell: (row) => notes(row, plan), class: "wrap" },
  ];
  const go = button(plan.is_rented ? "Rent and start" : "Start", onStart, { class: "primary" });
  const isOpen = plan.script && !plan.partition && plan.rows.length > 1;
  const where = isOpen && ". Without a partition, it goes to the site's default one.";
  const title = h("div.grow", h("h2", "Plan"), h("p.muted", plan.what, where));
  return [
    plan.is_rented && terms(plan),
    card([title, go], table(columns, plan.rows)),
    plan.script && card("Batch script", h("pre.text.sunken", { tabindex: 0 }, plan.script)),
  ].filter(Boolean);
}
