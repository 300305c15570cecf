// Outputs and checkpoints, to download.

import { get, url } from "../api.js";
import { h } from "../dom.js";
import { act } from "../errands.js";
import { bytes, date } from "../format.js";
import { live } from "../live.js";
import { button, card, chooser, empty, table } from "../parts.js";

const KINDS = {
  outputs: ["Outputs", "context().output_dir"],
  checkpoints: ["Checkpoints", "context().checkpoint_dir"],
};

export function filesTab(view) {
  const { path, trial, query, keep, signal } = view;
  const which = () => ({ trial, attempt: query.attempt });

  function choose(attempt) {
    keep({ attempt });
    list.refresh();
  }

  function section({ kind, folder, rows, more }) {
    const { job } = view;
    const [title, source] = KINDS[kind];
    const address = (file) =>
      url(`${path}/files/download`, { ...which(), trial: file.trial ?? trial, kind, key: file.key });
    const link = (file) => h("a.mono", { href: address(file), download: true }, file.name);
    const columns = [
      { title: "File", cell: link, class: "wrap most" },
      { title: "Size", cell: (file) => bytes(file.size), class: "number" },
      { title: "Changed", cell: (file) => date(file.time), class: "number wide-only" },
    ];
    const hint = job.is_away
      ? `They stay on ${job.target} until they are fetched.`
      : ["What the task writes to ", h("code", source), " appears here."];
    const hasAttempts = kind === "outputs" && job.attempts.length > 1;
    return card(
      [
        h("h2.grow", title),
        hasAttempts &&
          chooser("Attempt", [["", "latest"], ...job.attempts], query.attempt ?? "", choose),
        job.is_away &&
          button(`Fetch the ${kind}`, () => act(`${path}/files/fetch`, { trial, kind })),
      ],
      rows.length
        ? table(columns, rows, { key: address })
        : empty(`No ${kind} here`, hint),
      more &&
        h("p.muted.padded", `These are the first ${rows.length}. All are in `, h("code", folder)),
    );
  }

  const list = live(
    signal,
    4000,
    (own) => get(`${path}/files`, which(), own),
    (kinds) => kinds.map(section),
  );
  return [list];
}
