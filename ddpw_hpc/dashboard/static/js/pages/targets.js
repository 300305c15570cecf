// Targets with what is free on them, and providers of rented GPUs.

import { get, post, withQuery } from "../api.js";
import { h, patch } from "../dom.js";
import { seconds } from "../format.js";
import { live } from "../live.js";
import {
  bar,
  button,
  card,
  check,
  empty,
  field,
  heading,
  loading,
  notice,
  select,
  table,
  tag,
} from "../parts.js";

const KINDS = { local: "this machine", host: "SSH host", slurm: "Slurm" };
const runOn = (target) => h("a.button", { href: withQuery("#/new", { target }) }, "Run here");

const gauge = ({ name, free, total }) =>
  h(
    "div",
    h("div.heading", h("strong", name), h("span.muted", `${free} of ${total} free`)),
    bar([["good", free]], total),
  );

const spare = ({ free, total }) => `${free}/${total}`;
const notes = (p) => [
  p.is_default && "default",
  p.preemptible && "preemptible",
  p.state !== "UP" && p.state.toLowerCase(),
];
const PARTITIONS = [
  {
    title: "Partition",
    cell: (p) => h("div.inline", h("strong", p.name), notes(p).filter(Boolean).map(tag)),
  },
  {
    title: "Free GPUs",
    cell: (p) =>
      p.stock
        .slice(0, -1)
        .map((gpus) => `${spare(gpus)} ${gpus.name}`)
        .join(", ") || "none",
  },
  { title: "Free CPUs", cell: (p) => spare(p.stock.at(-1)), class: "number" },
  { title: "Nodes", cell: (p) => p.nodes, class: "number" },
  {
    title: "Time limit",
    cell: (p) => (p.max_minutes ? seconds(p.max_minutes * 60) : "none"),
    class: "number",
  },
];

async function reconnect(name) {
  await post("targets/reconnect", { name });
  document.dispatchEvent(new Event("acted"));
}

function targetCard({ name, kind, host, labels, error, stock, partitions }) {
  const tags = [KINDS[kind] ?? kind, host, ...Object.entries(labels).map((pair) => pair.join("="))];
  const hint =
    host &&
    "\nAfter a failed login, the next one waits for 5 minutes, because sites lock an account after a few. The dashboard asks for a password or a code only as it starts, in its terminal.";
  const action = error ? host && button("Try again now", () => reconnect(name)) : runOn(name);
  return card(
    [h("div.row.grow", h("h2", name), tags.filter(Boolean).map(tag)), action],
    error
      ? h("div.padded", notice("bad", "It cannot be used now", error, hint))
      : h("div.stock.padded", stock.map(gauge), stock.length === 1 && h("p.muted", "No GPUs")),
    partitions.length > 0 && table(PARTITIONS, partitions),
  );
}

function connectedCard({ connected }) {
  const columns = [
    { title: "Name", cell: (one) => h("strong", one.name) },
    { title: "Provider", cell: (one) => one.provider },
    {
      title: "Key",
      cell: (one) => [h("code", one.secret_ref), one.error && h("p.muted", one.error)],
      class: "wrap",
    },
    { title: "", cell: (one) => runOn(one.name), class: "number" },
  ];
  const none = empty(
    "No provider is connected",
    "Connect one to rent GPUs by the hour. Connecting rents nothing.",
  );
  return card("Providers", connected.length ? table(columns, connected) : none);
}

function connectCard(options, onConnected) {
  const outcome = h("div.stack", { "aria-live": "polite" });
  const known = h("span");
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const form = h(
    "form.padded.stack",
    h(
      "div.fields",
      field("Provider", select(Object.keys(options), null, { name: "provider" })),
      field("Name", h("input", { name: "name", placeholder: "the provider's", ...plain })),
    ),
    field(
      "Secret reference",
      h("input.mono", {
        name: "secret_ref",
        placeholder: "env://VARIABLE or file://PATH",
        pattern: "(env|file)://.+",
        title: "env://VARIABLE or file://PATH",
        ...plain,
      }),
      "Where ddpw serve finds the key, and never the key itself. Only the reference is saved.",
    ),
    field(
      "Options",
      h("textarea", { name: "options", rows: 2, placeholder: "KEY=VALUE", ...plain }),
      known,
    ),
    check("Replace another account that has this name", { name: "replace" }),
    h("div", h("button.primary", "Connect")),
    outcome,
  );
  form.onchange = () =>
    patch(known, `One on each line: ${options[form.elements.provider.value].join(", ")}.`);
  form.onsubmit = async (event) => {
    event.preventDefault();
    patch(outcome, loading("Trying the key"));
    try {
      const values = Object.fromEntries(new FormData(form));
      const { name } = await post("connect", { ...values, replace: "replace" in values });
      patch(outcome, notice("good", "Connected", `Choose the target ${name} for a run.`));
      onConnected();
    } catch (error) {
      patch(outcome, notice("bad", "Not connected", error.message));
    }
  };
  form.onchange();
  return card("Connect a provider", form);
}

export function targetsPage({ signal }) {
  const connecting = h("div");
  const providers = live(
    signal,
    15000,
    (own) => get("providers", {}, own),
    (known) => {
      if (!connecting.firstChild) connecting.append(connectCard(known.options, providers.refresh));
      return connectedCard(known);
    },
  );
  return [
    heading("Targets", [
      "What is free now. Add a cluster or a host with ",
      h("code", "ddpw join HOST"),
      ".",
    ]),
    live(
      signal,
      5000,
      (own) => get("targets", {}, own),
      (targets) => targets.map(targetCard),
    ),
    h("div.split", providers, connecting),
  ];
}
