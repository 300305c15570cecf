// The form that starts a run. Only the plan of the form as it stands can be started.

import { get, post } from "../api.js";
import { h, patch } from "../dom.js";
import { act } from "../errands.js";
import { repeat } from "../live.js";
import { card, check, empty, field, heading, loading, notice, select } from "../parts.js";
import { planView } from "./plan.js";

// Each is a flag of `ddpw run`, with its label and an example.
const RESOURCES = [
  ["nodes", "Nodes", "1"],
  ["gpus", "GPUs per node", "2, or a100:2"],
  ["cpus", "CPUs per node", "8"],
  ["mem", "Memory per node", "64G"],
  ["time", "Time limit", "90m"],
  ["partition", "Partition", "auto"],
];
const RENTING = [
  ["price_cap", "Price cap, $ an hour", "2.50"],
  ["budget", "Budget, $ in all", "20"],
];
const MORE = [
  ["procs", "Ranks per node", "1"],
  ["device", "Device", "cpu"],
  ["account", "Account"],
  ["engine", "Engine", "ray"],
  ["source", "Source folder"],
];
const LISTS = [
  ["env", "Environment", "NAME=VALUE"],
  ["setup", "Setup", "module load cuda"],
  ["after", "After", "a job's id"],
  ["set", "Other fields", "retry=2"],
];
// It lasts as long as the tab. It stays out of the address, since its environment may be private.
let draft = JSON.parse(sessionStorage.getItem("draft")) ?? {};

function formFor({ targets, profiles, help, cwd, host }) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const line = ([name, label, example]) =>
    field(
      label,
      h("input", {
        name,
        value: draft[name],
        placeholder: example && `e.g. ${example}`,
        title: help[name],
        ...plain,
      }),
    );
  const lines = ([name, label, placeholder]) =>
    field(
      label,
      h("textarea", { name, rows: 2, placeholder, ...plain }, draft[name]),
      `${help[name]} One on each line.`,
    );
  const menu = (name, label, options, none) =>
    field(label, select([["", none], ...options], draft[name], { name }));
  const fold = (title, names, ...body) =>
    h(
      "details",
      { open: names.some(([name]) => draft[name]) },
      h("summary", title),
      h("div.stack", body),
    );
  const command = {
    name: "command",
    value: draft.command,
    placeholder: "train.py --lr 0.1",
    required: true,
    ...plain,
  };
  const hint = [
    "A script, -m and a module, or any program. No shell reads it. Paths start from ",
    h("code", cwd),
    ` on ${host}.`,
  ];
  const detach = "Detach: the job goes on when ddpw serve ends. It needs a time limit or a budget.";
  return h(
    "form.card.padded.stack",
    field("Command", h("input.mono", command), hint),
    h(
      "div.fields",
      menu("target", "Target", targets, "default"),
      menu("profile", "Profile", profiles, "none"),
      line(["name", "Name"]),
      RESOURCES.map(line),
    ),
    fold(
      "Rented GPUs",
      [...RENTING, ["detach"]],
      h("div.fields", RENTING.map(line)),
      check(detach, { name: "detach", checked: draft.detach }),
    ),
    fold("More options", [...MORE, ...LISTS], h("div.fields", MORE.map(line)), LISTS.map(lines)),
    h("div.row", h("button.primary", "Show the plan"), h("small", "Nothing is submitted yet.")),
  );
}

function wire(form, panel, signal) {
  const show = (...content) => panel.replaceChildren(...content);
  let asked = null;

  async function start(values, plan, button) {
    button.disabled = true;
    const account_shown = plan.is_rented ? plan.rows.find((row) => row.chosen)?.target : "";
    const errand = await act("start", { ...values, may_rent: plan.is_rented, account_shown });
    button.disabled = false;
    if (errand?.job && !signal.aborted) location.hash = `#/jobs/${errand.job}`;
  }

  form.oninput = () => {
    draft = { ...Object.fromEntries(new FormData(form)), detach: form.elements.detach.checked };
    sessionStorage.setItem("draft", JSON.stringify(draft));
    asked = null;
    show(
      card(
        "Plan",
        empty(
          "See it before it runs",
          "The plan shows where the job would go, when it would start or what it would cost, and its batch script.",
        ),
      ),
    );
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = (asked = { ...draft });
    show(card("Plan", loading("Asking the target")));
    const content = await post("plan", values).then(
      (plan) => planView(plan, (click) => start(values, plan, click.currentTarget)),
      (error) => [notice("bad", "This cannot run", error.message)],
    );
    if (asked !== values) return;
    show(...content);
    panel.firstChild.scrollIntoView({ block: "nearest" });
  };
  form.oninput();
}

export function runPage({ query, keep, signal }) {
  const body = h("div", loading());
  // A reload must not put the link's target back over one that was chosen since.
  if (query.target) draft.target = query.target;
  keep({ target: "" });
  repeat(signal, 2000, async (own) => {
    if (body.querySelector("form")) return;
    try {
      const form = formFor(await get("choices", {}, own));
      const panel = h("div.stack", { id: "plan", "aria-live": "polite" });
      wire(form, panel, signal);
      body.replaceChildren(h("div.split", form, panel));
      form.elements.command.focus();
    } catch (error) {
      if (!own.aborted) patch(body, notice("bad", "The form cannot be shown", error.message));
    }
  });
  return [
    heading("New run", [
      "The fields are the flags of ",
      h("code", "ddpw run"),
      ". What is left empty is left to the site.",
    ]),
    body,
  ];
}
