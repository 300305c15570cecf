// The page of a job, a sweep or a trial: its state, its buttons and its tabs.

import { get } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { act } from "../errands.js";
import { date, seconds, text } from "../format.js";
import { live } from "../live.js";
import { button, card, pill, progress, tag } from "../parts.js";
import { filesTab } from "./files.js";
import { logsTab } from "./logs.js";
import { overviewTab } from "./overview.js";
import { stacksTab } from "./stacks.js";
import { trialsTab } from "./trials.js";

function requestTab({ job }) {
  const fields = { command: job.command, "started in": job.cwd, folder: job.folder };
  const list = (pairs) =>
    h(
      "dl.pairs.padded",
      Object.entries(pairs).map(([key, value]) => [h("dt", key), h("dd.mono", text(value))]),
    );
  const { command_line, commit, branch, no_commit, uncommitted, software } = job.ran;
  const code = {
    "submitted with": command_line?.join(" "),
    commit: commit ?? (no_commit && `none, because ${no_commit}`),
    branch,
    "uncommitted changes": uncommitted && (uncommitted.join(", ") || "none"),
    Python: software && `${software.python} (${software.executable})`,
  };
  const known = Object.fromEntries(Object.entries(code).filter(([, value]) => value));
  return [
    card("Job", list({ ...fields, ...known })),
    card("Platform", list(job.platform)),
    software && card("Libraries", list(software.libraries)),
  ].filter(Boolean);
}

function tabsOf(job, trial) {
  const common = { overview: overviewTab, logs: logsTab };
  if (trial) return { ...common, stacks: stacksTab, files: filesTab };
  if (job.trials) return { trials: trialsTab, ...common, files: filesTab, request: requestTab };
  return { ...common, stacks: stacksTab, files: filesTab, request: requestTab };
}

async function cancel(job) {
  const options = {
    action: job.trials ? "Cancel the sweep" : "Cancel the job",
    danger: true,
    refusal: "Keep it",
  };
  const body = h(
    "p",
    "It ends for good. Its logs, outputs and checkpoints are kept, and it can be retried.",
  );
  if (await ask(`Cancel ${job.name}?`, body, options)) act(`jobs/${job.id}/cancel`);
}

async function retry(job) {
  const body = [
    h(
      "p",
      job.trials
        ? "The trials that did not complete run again."
        : "It runs again under the same id, from its snapshot and checkpoints.",
    ),
    job.is_rented &&
      h(
        "p",
        "That rents a box, which costs money.",
        job.is_tied && " The job ends if ddpw serve does.",
      ),
  ];
  if (await ask(`Retry ${job.name}?`, body, { action: "Run it again", refusal: "Not now" }))
    act(`jobs/${job.id}/retry`);
}

function facts(job) {
  const pairs = [
    ["Target", job.target],
    ["Slurm id", job.slurm_id],
    ["Ranks", job.world_size],
    ["GPUs", job.gpus],
    ["Submitted", date(job.submitted)],
    ["Time", seconds(job.seconds)],
    ["Attempt", job.attempt],
    ["Exit code", job.exit_code],
    ["Trials", job.trials && progress(job.trials)],
    ...Object.entries(job.parameters ?? {}).map(([name, value]) => [name, text(value)]),
  ];
  return h(
    "dl.facts",
    pairs.map(([name, value]) => !!value && h("div", h("dt", name), h("dd", value))),
  );
}

function header(job, trial) {
  const link = /^https?:\/\//.test(job.tracking?.url) && job.tracking.url;
  const trail = trial
    ? [h("a.mono", { href: `#/jobs/${job.id}` }, job.id), ` / trial ${trial}`]
    : h("span.mono", job.id);
  return h(
    "div.heading",
    h(
      "div",
      h("p.muted", h("a", { href: "#/" }, "Jobs"), " / ", trail),
      h(
        "div.row",
        h("h1", job.name, trial && `, trial ${trial}`),
        pill(job.state),
        job.trials && tag("sweep"),
      ),
    ),
    h(
      "div.row",
      link &&
        h("a.button", { href: link, target: "_blank", rel: "noreferrer" }, "Weights & Biases"),
      job.can_retry && button("Retry", () => retry(job), { "data-key": "retry" }),
      !trial &&
        !job.reason &&
        button("Cancel", () => cancel(job), { class: "danger", "data-key": "cancel" }),
    ),
  );
}

/** A tab gets the page's values, the `job` as it is by now, and may `listen` for the next. */
export function jobPage(page) {
  const { id, trial, tab, signal } = page;
  const base = `#/jobs/${id}${trial ? `/trials/${trial}` : ""}`;
  const listeners = [];
  const view = {
    ...page,
    path: `jobs/${id}`,
    job: null,
    listen: (listener) => listeners.push(listener),
  };
  const body = h("div.stack");

  function render(job) {
    const tabs = tabsOf(job, trial);
    const current = Object.hasOwn(tabs, tab) ? tab : Object.keys(tabs)[0];
    const isFirst = !view.job;
    view.job = job;
    if (isFirst) body.append(...tabs[current](view));
    for (const listener of listeners) listener(job);
    document.title = `${job.name}: ${job.state} · ddpw`;
    const link = (name) =>
      h(
        "a",
        { href: `${base}/${name}`, "aria-current": name === current && "page" },
        name[0].toUpperCase() + name.slice(1),
      );
    return [
      header(job, trial),
      facts(job),
      h("nav.tabs", { "aria-label": "Tabs" }, Object.keys(tabs).map(link)),
    ];
  }

  return [live(signal, 2000, (own) => get(view.path, { trial }, own), render), body];
}
