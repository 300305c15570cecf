// One log at a time: followed as it grows, paged in both directions, or searched.

import { get, Offline, url } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, count } from "../format.js";
import { repeat } from "../live.js";
import { button, card, check, chooser, empty, loading, notice } from "../parts.js";

const MOST_CHARACTERS = 1 << 20;
const MOST_BEHIND = 1 << 16;
const MATCHES_AT_ONCE = 200;

function marked(line, wanted) {
  const at = line.toLowerCase().indexOf(wanted.toLowerCase());
  const end = at + wanted.length;
  return at < 0 ? line : [line.slice(0, at), h("mark", line.slice(at, end)), line.slice(end)];
}

export function logsTab(view) {
  const { path, trial, query, keep, signal } = view;
  const choices = h("div.row");
  const screen = h("pre.log", { tabindex: 0, "aria-label": "Log" }, loading());
  const status = h("div.row.status");
  const input = h("input", {
    type: "search",
    placeholder: "Search the whole log",
    "aria-label": "Search",
  });
  let chosen = query.log ?? (view.job.rank ? `rank ${view.job.rank}` : "");
  let parts = []; // Excerpts that follow one another.
  let mode = "end"; // Or "place", for one that was paged or jumped to; or "search".
  let turn = 0; // Answers to an earlier one are dropped.
  let again = null; // What the user asked for last, if that has failed.
  let attempt, found, menu;
  const everywhere = check("All ranks", { name: "everywhere" });

  const which = () => ({ trial, attempt: query.attempt || attempt, log: chosen });
  const isAtBottom = () => screen.scrollHeight - screen.scrollTop - screen.clientHeight < 30;
  const isTooLong = () =>
    parts.reduce((sum, part) => sum + part.end - part.start, 0) > MOST_CHARACTERS;

  /** Null if the user has moved on, or if it failed, and then `redo` is called a little later. */
  async function fetchPart(route, values, redo = toEnd) {
    const own = turn;
    try {
      const answer = await get(`${path}/${route}`, { ...which(), ...values }, signal);
      return own === turn ? answer : null;
    } catch (error) {
      if (own !== turn || signal.aborted) return null;
      if (mode !== "end") again = redo;
      if (!(error instanceof Offline)) {
        if (mode === "end") parts = [];
        patch(screen, notice("bad", "The log cannot be read", error.message));
      }
      return null;
    }
  }

  function begin(next) {
    turn += 1;
    mode = next;
    found = again = null;
  }

  function drawChoices({ log, logs }) {
    menu = { log, logs };
    const choose = (changes) => {
      keep(changes);
      chosen = query.log ?? chosen;
      drawChoices({ log: chosen || log, logs });
      if (mode === "search") search();
      else toEnd();
    };
    const attempts = [["", "latest"], ...view.job.attempts];
    patch(
      choices,
      chooser("Log", logs, log, (name) => choose({ log: name })),
      attempts.length > 2 &&
        chooser("Attempt", attempts, query.attempt ?? "", (n) => choose({ attempt: n })),
      h("a.button", { href: url(`${path}/log/download`, which()), download: true }, "Download"),
    );
  }

  function draw() {
    const last = parts.at(-1);
    const block = (part) =>
      part.lines.length > 0 &&
      h(
        "div",
        { "data-key": `at ${part.start}`, class: part.start === found && "found" },
        part.lines.join("\n"),
        "\n",
      );
    patch(
      screen,
      parts[0].start > 0 &&
        button("Show earlier lines", earlier, { class: "more", "data-key": "earlier" }),
      parts.map(block),
      h("div", { "data-key": "unfinished" }, last.unfinished),
      mode === "place" &&
        last.end < last.size &&
        !last.unfinished &&
        button("Show later lines", later, { class: "more" }),
      !last.size &&
        empty(
          "Nothing in this log",
          view.job.state === "pending" ? "The job has not begun." : "What is printed appears here.",
        ),
    );
    drawChoices(last);
    const isLive = mode === "end" && ["running", "pending"].includes(view.job.state);
    patch(
      status,
      h("small", bytes(last.size), isLive && " · live"),
      button("Go to the end", toEnd, { class: "quiet" }),
    );
  }

  async function toEnd() {
    begin("end");
    attempt = view.job.attempts.at(-1);
    parts = [];
    const part = await fetchPart("log");
    if (!part) return;
    parts = [part];
    screen.replaceChildren();
    draw();
    screen.scrollTop = screen.scrollHeight;
  }

  /** It holds still while the user reads further up. */
  async function follow() {
    if (again) return again();
    if (mode !== "end" || (parts.length && !isAtBottom())) return;
    const last = parts.at(-1);
    if (!last || (!query.attempt && attempt !== view.job.attempts.at(-1))) return toEnd();
    const part = await fetchPart("log", { after: last.end });
    if (!part || parts.at(-1) !== last) return;
    if (part.log !== last.log || part.size < last.size || part.size - part.end > MOST_BEHIND)
      return toEnd();
    const sticks = isAtBottom();
    parts = [...parts.filter((one) => one.lines.length), part];
    while (isTooLong() || parts.length > 2000) parts.shift();
    draw();
    if (sticks) screen.scrollTop = screen.scrollHeight;
  }

  /** Draw, and leave the block `anchor` where it is on the screen. */
  function drawAround(anchor) {
    const top = anchor?.getBoundingClientRect().top;
    draw();
    if (anchor?.isConnected) screen.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  async function extend(where, add, drop, anchor) {
    begin("place");
    const part = await fetchPart("log", where, () => extend(where, add, drop, anchor));
    if (!part) return;
    add(part);
    while (isTooLong()) drop();
    if (parts.at(-1).size - parts.at(-1).end < MOST_BEHIND) mode = "end";
    drawAround(anchor);
  }

  const blocks = () => [...screen.querySelectorAll("[data-key^='at ']")];
  const earlier = () =>
    extend(
      { before: parts[0].start },
      (part) => parts.unshift(part),
      () => parts.pop(),
      blocks()[0],
    );
  const later = () =>
    extend(
      { after: parts.at(-1).end },
      (part) => parts.push(part),
      () => parts.shift(),
      blocks().at(-1),
    );

  async function jump(offset, log) {
    begin("place");
    if (log !== menu.log) keep({ log: (chosen = log) });
    const redo = () => jump(offset, log);
    const around = await Promise.all(
      [{ before: offset }, { after: offset }].map((at) => fetchPart("log", at, redo)),
    );
    if (around.includes(null)) return;
    [parts, found] = [around, offset];
    screen.replaceChildren();
    draw();
    screen.focus();
    const line = screen.querySelector(".found") ?? screen.lastChild;
    screen.scrollTop +=
      line.getBoundingClientRect().top -
      screen.getBoundingClientRect().top -
      screen.clientHeight / 3;
  }

  /** `logs` have yet to be searched, the first of them from `after` on. */
  async function search(matches = [], logs = null, after = 0) {
    const wanted = input.value;
    if (!wanted) return toEnd();
    if (!menu) await toEnd();
    if (!menu) return;
    begin("search");
    const enough = matches.length + MATCHES_AT_ONCE;
    const isWide = everywhere.querySelector("input").checked;
    const match = ([offset, line, log]) =>
      button([isWide && h("span.muted", `${log}: `), marked(line, wanted)], () => jump(offset, log), {
        class: "match",
      });
    const goOn = () => search(matches, logs, after);
    if (!logs) {
      [attempt, logs] = [view.job.attempts.at(-1), isWide ? menu.logs : [menu.log]];
      screen.replaceChildren();
    }
    while (logs.length && matches.length < enough) {
      const [log] = logs;
      const share = await fetchPart("log/search", { q: wanted, log, after }, goOn);
      if (!share) return;
      matches = [...matches, ...share.matches.map((one) => [...one, log])];
      [logs, after] = share.resume === null ? [logs.slice(1), 0] : [logs, share.resume];
      patch(
        screen,
        matches.map(match),
        logs.length > 0 && matches.length >= enough && button("Search on", goOn, { class: "more" }),
        !logs.length &&
          !matches.length &&
          empty("No line matches", isWide ? "Try another attempt." : "Try all ranks."),
      );
      const reach = logs.length > 0 && ` before ${after ? `${bytes(after)} into ` : ""}${logs[0]}`;
      patch(
        status,
        h("small", { role: "status" }, count(matches.length, "match", "matches"), reach),
        button("Go to the end", toEnd, { class: "quiet" }),
      );
    }
  }

  everywhere.onchange = () => mode === "search" && search();
  input.oninput = () => !input.value && toEnd();
  const form = h("form.inline", { role: "search" }, input, h("button", "Search"), everywhere);
  form.onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  view.listen(() => menu && drawChoices(menu));
  repeat(signal, 1500, follow);
  return [card([form, choices], screen, status)];
}
