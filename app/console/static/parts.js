// The small pieces that every view uses: marks of state, times, pagers and history lines.

import { h, put, svg } from "./dom.js";
import { here } from "./place.js";

const RING = "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 1 0 0-11";
const CROSS = "M4 4l8 8M12 4l-8 8";
const TURNING = "M8 2.5a5.5 5.5 0 1 1-5.5 5.5";
/** Each state has a shape and a word as well as a colour. The order is that of a progress bar. */
const MARKS = {
  verified: "M3 8.5l3.5 3.5L13 4.5",
  accepted: "M8 2.5a2.3 2.3 0 1 0 0 4.6a2.3 2.3 0 1 0 0-4.6M3 13.5c0-5 10-5 10 0",
  skipped: "M3.5 4l4 4-4 4M8.5 4l4 4-4 4",
  executing: TURNING,
  failed: CROSS,
  invalidated: `${RING}M4.2 11.8l7.6-7.6`,
  ready: "M5 3.5v9L12 8z",
  pending: RING,
  running: TURNING,
  waiting: "M8 3v6M8 12.6v.1",
  interrupted: "M5.5 3.5v9M10.5 3.5v9",
  aborted: "M4 4h8v8H4z",
};

export const mark = (state) =>
  svg("svg", { class: "mark", viewBox: "0 0 16 16", "aria-hidden": "true", "data-state": state }, svg("path", { d: MARKS[state] ?? CROSS }));
export const badge = (state, text = state) => h("span.badge", { "data-state": state }, mark(state), text);
export const needsYou = () => badge("waiting", "needs you");

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 4 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function span(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${(seconds / size).toFixed(seconds / size < 10 ? 1 : 0)} ${unit}`;
}

export function clock(at) {
  const date = new Date(at * 1000);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString([], { dateStyle: "medium" })} `;
  return h("time", { datetime: date.toISOString(), title: date.toString() }, day + date.toLocaleTimeString([], { hourCycle: "h23" }));
}

export const inOrder = (tally) => Object.keys(MARKS).filter((state) => tally[state]).map((state) => [state, tally[state]]);
export const tallyText = (tally) => inOrder(tally).map(([state, n]) => `${number(n)} ${state}`).join(", ");
export const progress = (tally) =>
  h(".progress", { role: "img", "aria-label": tallyText(tally) },
    inOrder(tally).map(([state, n]) => h("span", { "data-state": state, style: { flexGrow: n } })));

export const empty = (title, text) => h(".empty", null, h("strong", null, title), text && h("p", null, text));

export const table = (headings, rows) =>
  h(".sheet", null, h("table", null,
    h("thead", null, h("tr", null, headings.map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", null, rows.map((cells) => h("tr", null, cells.map((cell) => h("td", null, cell)))))));

export function pager({ page, pages, total }, noun, key = "page") {
  const step = (text, name, to) =>
    to === page || to < 1 || to > pages
      ? h("span.button.off", { "aria-hidden": "true" }, text)
      : h("a.button", { href: here({ [key]: to }), "aria-label": `${name} page`, "data-key": key + name }, text);
  const onchange = ({ target }) => target.reportValidity() && (location.hash = here({ [key]: target.valueAsNumber }));
  return pages > 1 && h("nav.pager", { "aria-label": `Pages of ${noun}` },
    step("«", "First", 1), step("‹", "Previous", page - 1),
    h("input", { type: "number", min: 1, max: pages, value: page, required: true, tabindex: 0, "aria-label": "Page", "data-key": key, onchange }),
    h("span", null, `of ${number(pages)} · ${number(total)} ${noun}`),
    step("›", "Next", page + 1), step("»", "Last", pages));
}

/** `@requires` has a history, and is no node of the plan. */
export const nodeLink = (id, href = here({ node: id })) =>
  id === "@requires" ? h("span.id", null, id) : h("a.id", { href, "data-key": `node ${id}` }, id);

const TONES = { attempt: "failed", failed: "failed", refused: "failed", escalated: "waiting", verified: "verified", accepted: "accepted", answered: "accepted", bridge: "ready", repair: "ready" };

/** History entries, in the server's words. A kind that is not known here is just a plain line. */
export const lines = (entries, { withNode, withDetails = true } = {}) =>
  h("ol.lines", null, entries.map((entry) =>
    h("li", { "data-state": TONES[entry.kind] ?? "pending" }, clock(entry.at),
      h("", null, withNode && [entry.node ? nodeLink(entry.node) : h("strong", null, "run"), " "], entry.sentence,
        withDetails && entry.details.length && h("pre.details", null, entry.details.join("\n"))))));

const DIFF = { "+": ".added", "-": ".removed" };

export const VERDICTS = { pass: "verified", fail: "failed", unknown: "waiting" };
export const diff = (text) => h("pre.tall", null, text.split("\n").map((line) => h(`span${DIFF[line[0]] ?? ""}`, null, `${line}\n`)));
const valueOf = (fact) => (/^(changes|candidate \d+)$/.test(fact.where) ? diff(fact.actual) : h("pre", null, fact.actual || "nothing"));

export const facts = (list) =>
  list.map((fact) => h(".fact", null, h(".where", null, fact.where),
    fact.expected == null
      ? valueOf(fact)
      : h("dl", null, h("dt", null, "expected"), h("dd", null, h("pre", null, fact.expected)), h("dt", null, "got"), h("dd", null, valueOf(fact)))));

let fading;

/** Say how a request went. One that asks something more of the person stays until it is dismissed. */
export function tell(message, { sticky } = {}) {
  const notice = document.getElementById("notice");
  clearTimeout(fading);
  put(notice, h(".told", { "data-state": sticky ? "waiting" : "ready" }, h("p", null, message),
    h("button.quiet", { type: "button", onclick: () => put(notice) }, "Dismiss")));
  if (!sticky) fading = setTimeout(() => put(notice), 6000);
}
