// One run: its heading, its tabs, and the panel of the chosen node.

import { askToCancel, resume } from "./answers.js";
import { get, ofRun } from "./api.js";
import { showCases } from "./case.js";
import { draw, h, put } from "./dom.js";
import { graphTab } from "./graph.js";
import { nodePanel } from "./node.js";
import { badge, clock, count, inOrder, mark, nodeLink, number, progress, span } from "./parts.js";
import { amend, toRun } from "./place.js";
import { budgetsTab, nodesTab, revisionsTab, timelineTab } from "./tabs.js";

const TABS = new Map([
  ["graph", ["Graph", graphTab]],
  ["nodes", ["Nodes", nodesTab]],
  ["timeline", ["Timeline", timelineTab]],
  ["revisions", ["Revisions", revisionsTab]],
  ["budgets", ["Budgets", budgetsTab]],
]);

function heading(run, elapsed) {
  const ended = ["verified", "aborted"].includes(run.status);
  return [
    h(".title", null,
      h("h1.clip", { title: run.goal }, run.goal || run.id), badge(run.status),
      h(".buttons", null,
        run.temporal_url && h("a.button", { href: run.temporal_url, target: "_blank", rel: "noreferrer" }, "Open in Temporal"),
        run.status === "interrupted" && h("button.primary", { type: "button", onclick: (event) => resume(run, event.target) }, "Resume"),
        !ended && h("button", { type: "button", onclick: () => askToCancel(run) }, "Cancel…"))),
    h(".about", null,
      h("span.id", { title: run.workspace }, run.id), h("span", null, "started ", clock(run.created)), elapsed, progress(run.tally),
      inOrder(run.tally).map(([label, n]) => h("a.tally", { href: toRun(run.id, "nodes", { label }) }, mark(label), `${number(n)} ${label}`)),
      run.done_when === "accepted" && badge("accepted", "done_when accepted by a person")),
  ];
}

function alerts(run, node) {
  const others = run.waiting.filter((id) => id !== node);
  return [
    run.status === "interrupted" && h("p.alert", { "data-state": "interrupted" }, mark("interrupted"), "No process drives this run. Nothing is lost: resume it."),
    others.length && h("p.alert", { "data-state": "waiting" }, mark("waiting"), `${count(run.escalations, "escalation")} to answer:`,
      run.waiting.map((id) => nodeLink(id)), run.escalations > run.waiting.length && h("a", { href: "#/inbox" }, "all, in the inbox")),
  ];
}

export function runView({ run: id }) {
  const [head, elapsed, notes, cases, links] = [h("header.heading"), h("span"), h(""), h(".cases.wide"), h("nav.tabs", { "aria-label": "Views of the run" })];
  const [content, side] = [h(".content"), h(".side")];
  let [tab, panel, seen, arrived] = [{}, null, null, false];

  return {
    element: h(".run", null, head, notes, cases, h(".split", null, h(".main", null, links, content), side)),
    async update({ tab: name, values }) {
      const run = await get(ofRun(id));
      // Whoever arrives at a run that needs them is shown the trouble first.
      if (!arrived && (arrived = true) && !values.node && run.waiting.length) return amend({ node: run.waiting[0] });
      draw(head, { ...run, seconds: null, budgets: null, cost: null, seq: null }, () => heading(run, elapsed));
      put(elapsed, span(run.seconds));
      draw(notes, [run.status, run.waiting, run.escalations, name, values], () => alerts(run, values.node));
      showCases(cases, run.cases);
      const counts = { revisions: run.revisions, budgets: run.quarantined && `${number(run.quarantined)} quarantined` };
      draw(links, [name, values.node, counts], () => [...TABS].map(([key, [text]]) =>
        h("a", { href: toRun(id, key, { node: values.node }), "data-key": key, "aria-current": key === name && "page" }, text, counts[key] && h("span.count", null, String(counts[key])))));

      if (tab.name !== name) {
        tab = { name, ...(TABS.get(name) ?? TABS.get("graph"))[1](id) };
        put(content, tab.element);
      }
      if (panel?.id !== values.node) {
        const opener = panel?.element.contains(document.activeElement) && content.querySelector(".frame, a");
        panel = values.node ? nodePanel(id, values.node) : null;
        put(side, panel?.element);
        (panel?.element ?? (opener || null))?.focus({ preventScroll: true });
      }
      const now = JSON.stringify([run.seq, name, values]);
      await Promise.all([(seen !== now || tab.ticks) && tab.update(values, run), panel?.update()]);
      seen = now;
    },
  };
}
