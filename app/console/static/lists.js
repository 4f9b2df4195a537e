// The views over every run: the run list and the inbox.

import { get } from "./api.js";
import { showCases } from "./case.js";
import { draw, h } from "./dom.js";
import { badge, clock, count, empty, pager, span, table } from "./parts.js";
import { amend, toRun } from "./place.js";

const row = (run) => [
  h("a.id", { href: toRun(run.id) }, run.id),
  badge(run.status),
  [h("span.prose", null, run.goal), run.escalations && h("a.asks", { href: toRun(run.id), tabindex: -1 }, `${count(run.escalations, "escalation")} to answer`)],
  clock(run.created),
  h("span.figure", null, span(run.seconds)),
];

export function runsView() {
  const oninput = () => amend({ search: search.value, page: null });
  const [search, list] = [h("input", { type: "search", placeholder: "Find by id or goal", "aria-label": "Find a run", oninput }), h(".runs")];
  return {
    element: h(".page", null, h(".tools", null, h("h1", null, "Runs"), search), list),
    async update({ values }) {
      if (document.activeElement !== search) search.value = values.search ?? "";
      const page = await get("/api/runs", { page: values.page, search: values.search });
      draw(list, [page, values], () =>
        page.total
          ? [table(["Run", "Status", "Goal", "Started", "Time"], page.items.map(row)), pager(page, "runs")]
          : values.search ? empty("No run matches.") : empty("There are no runs yet.", ["Start one with ", h("code", null, "replan run plan.yaml"), ", and it appears here."]));
    },
  };
}

export function inboxView() {
  const [cases, foot] = [h(".cases.wide"), h("")];
  return {
    element: h(".page", null, h("h1", null, "Inbox"), cases, foot),
    async update({ values }) {
      const { items, ...page } = await get("/api/inbox", { page: values.page });
      showCases(cases, items, true);
      draw(foot, page, () => (page.total ? pager(page, "escalations") : empty("Nothing waits for a person.")));
    },
  };
}
