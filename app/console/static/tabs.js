// A run's tabs besides the graph: nodes, timeline, revisions and budgets.

import { get, ofRun } from "./api.js";
import { draw, h } from "./dom.js";
import { badge, capital, clock, count, empty, inOrder, lines, needsYou, nodeLink, number, pager, span, table, tallyText } from "./parts.js";
import { amend, here } from "./place.js";
import { costs } from "./search.js";

const toggle = (text, on, changes) => h("a.toggle", { href: here(changes), "aria-current": on && "true", "data-key": JSON.stringify(changes) }, text);
const percent = (part) => `${100 * part}%`;

export function nodesTab(run) {
  const oninput = () => amend({ search: search.value, page: null });
  const search = h("input", { type: "search", placeholder: "Find by id or goal", "aria-label": "Find a node", oninput });
  const [filters, list] = [h(".toggles"), h(".nodes")];
  const row = (node) => [
    nodeLink(node.id),
    [badge(node.label), node.waits && needsYou()],
    h("span.figure", null, String(node.attempts)),
    h("span.prose", null, node.problem ?? [node.goal, node.items && ` (${tallyText(node.items)})`]),
  ];
  return {
    element: h(".pane", null, h(".tools", null, search, filters), list),
    async update(values, { tally }) {
      if (document.activeElement !== search) search.value = values.search ?? "";
      const page = await get(`${ofRun(run)}/nodes`, { page: values.page, label: values.label, search: values.search });
      draw(filters, [tally, values], () => [null, ...inOrder(tally).map(([label]) => label)].map((label) =>
        toggle(label ?? "all", label === (values.label ?? null), { label, page: null })));
      draw(list, [page, values], () =>
        page.total ? [table(["Node", "State", "Attempts", "Goal, or why it failed"], page.items.map(row)), pager(page, "nodes")] : empty("No node matches."));
    },
  };
}

const RESULTS = { verified: "verified", executing: "executing", unknown: "waiting", in_doubt: "waiting" };

function chart({ items, now, pauses }) {
  const spans = items.flatMap((track) => track.spans);
  const from = Math.min(...spans.map((each) => each.start));
  const length = Math.max(0.001, ...spans.map((each) => (each.end ?? now) - from));
  const within = pauses.filter(({ at }) => at >= from && at <= from + length);
  const seconds = (each) => Math.max(0, (each.end ?? now) - each.start);
  const bar = (each) => {
    const label = `${each.result}, ${span(seconds(each))}`;
    const style = { left: percent((each.start - from) / length), width: percent(seconds(each) / length) };
    return h("span.span", { "data-state": RESULTS[each.result] ?? "failed", role: "img", title: label, "aria-label": label, style });
  };
  const pause = ({ at }) => h("span.pause", { style: { left: percent((at - from) / length) } });
  return h(".chart", null,
    h("span"), h(".axis", null, [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", null, span(Math.max(0, from + part * length))))), h("span"),
    items.map((track) => [
      h(".clip", null, nodeLink(track.node)),
      h(".track", null, within.map(pause), track.spans.map(bar)),
      h("span.figure", null, span(track.spans.reduce((sum, each) => sum + seconds(each), 0))),
    ]),
    h("p.faint", null, "Each bar is an attempt; a striped one did not pass.",
      within.length && ` Dashed lines stand for ${span(within.reduce((sum, each) => sum + each.seconds, 0))} of waiting for a person.`));
}

export function timelineTab(run) {
  const [attempts, history] = [h(""), h("")];
  return {
    element: h(".pane", null, attempts, history),
    ticks: true,
    async update(values) {
      const [tracks, entries] = await Promise.all([
        get(`${ofRun(run)}/timeline`, { page: values.tracks, around: values.node }),
        get(`${ofRun(run)}/history`, { page: values.page, routine: values.routine }),
      ]);
      draw(attempts, [tracks, values], () => tracks.total && [h("h2", null, "Attempts"), chart(tracks), pager(tracks, "nodes", "tracks")]);
      draw(history, [entries, values], () => [
        h(".tools", null, h("h2", null, "History, newest first"), h(".toggles", null,
          toggle("what stands out", !values.routine, { routine: null, page: null }), toggle("everything", values.routine, { routine: 1, page: null }))),
        h(".sheet.padded", null, lines(entries.items, { withNode: true })),
        pager(entries, "entries"),
      ]);
    },
  };
}

function difference({ node, kind, rows }) {
  const cell = (text, other, tag) => (text == null ? h("td.absent") : h("td", null, h(text === other ? "span" : tag, null, text)));
  return node && h("table.diff", null,
    h("caption", null, kind === "dropped" ? h("span.id", null, node) : nodeLink(node), ` ${kind}`),
    h("thead", null, h("tr", null, h("th", { scope: "col" }, "Before"), h("th", { scope: "col" }, "After"))),
    h("tbody", null, rows.map(({ before, after }) => h("tr", null, cell(before, after, "del"), cell(after, before, "ins")))));
}

function revision(changes) {
  const [{ revision, cause, origin }] = changes;
  return h("section.revision", null,
    h("h2", null, `Revision ${revision}`),
    h("p.faint", null, clock(cause.at), ` · by ${origin === "author" ? "the" : "a"} ${origin}`, cause.node && [" · for ", nodeLink(cause.node)]),
    h("p.prose", null, capital(cause.sentence)),
    changes.map(difference));
}

export function revisionsTab(run) {
  const element = h(".pane");
  return {
    element,
    async update(values) {
      const page = await get(`${ofRun(run)}/revisions`, { page: values.page });
      const numbers = [...new Set(page.items.map((change) => change.revision))];
      draw(element, [page, values], () =>
        page.total
          ? [numbers.map((n) => revision(page.items.filter((change) => change.revision === n))), pager(page, "changes")]
          : empty("The plan is as it was written.", "Each bridge appears here as a before-and-after difference."));
    },
  };
}

function allowance({ name, spent, ceiling, per }) {
  const amount = name === "deadline" ? span : name === "usd" ? (value) => `$${number(value)}` : number;
  const bounded = ceiling != null && !per;
  const used = bounded && (ceiling ? Math.min(1, spent / ceiling) : 1);
  return h(".allowance", null,
    h("h3", null, name),
    h("p", null, h("strong", null, amount(spent)), bounded && ` of ${amount(ceiling)}`),
    bounded && h(".progress", { "aria-hidden": "true" }, h("span", { "data-state": used === 1 ? "failed" : "ready", style: { width: percent(used) } })),
    h("p.faint", null, ceiling == null ? "no ceiling" : per ? `at most ${amount(ceiling)} for each ${per}` : used === 1 && "used up"));
}

export function budgetsTab(run) {
  const [spent, parts, quarantine] = [h(".allowances"), h(".sheet.padded"), h("")];
  return {
    element: h(".pane", null, h("h2", null, "Spent"), spent, parts, h("h2", null, "Quarantine"), quarantine),
    ticks: true,
    async update(values, { budgets, cost }) {
      const page = await get(`${ofRun(run)}/quarantine`, { page: values.page });
      draw(spent, budgets, () => budgets.map(allowance));
      draw(parts, cost, costs);
      draw(quarantine, [page, values], () =>
        page.total
          ? [
            h("p.faint", null, `${count(page.total, "action")} failed. A proposer may not offer ${page.total > 1 ? "them" : "it"} again.`),
            table(["Node", "Action", "Signature"], page.items.map((each) => [nodeLink(each.node), h("pre", null, each.action), h("span.id.faint", null, each.signature)])),
            pager(page, "actions"),
          ]
          : empty("No action has failed."));
    },
  };
}
