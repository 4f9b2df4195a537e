// An escalation as a card: what happened, what was tried, what waits, and what to do.

import { answerForm, rescueRefusal } from "./answers.js";
import { h, keep } from "./dom.js";
import { badge, capital, clock, count, facts, lines, nodeLink, number } from "./parts.js";
import { toRun } from "./place.js";
import { funnel } from "./search.js";

const part = (title, ...content) => h("section", null, h("h3", null, title), content);

function card(subject, withRun) {
  const link = (id) => nodeLink(id, toRun(subject.run, "graph", { node: id }));
  const unnamed = subject.blocked_total - subject.blocked.length;
  return h(subject.search ? "article.case.explained" : "article.case", { "aria-label": `Escalation ${subject.id} of ${subject.run}` },
    h("header", null,
      h(".about", null, badge("waiting", subject.reason), h("span.id", null, subject.id),
        withRun && [h("a.id", { href: toRun(subject.run) }, subject.run), h("span.clip", null, subject.run_goal)],
        h("span.since", null, "since ", clock(subject.at))),
      h("h2", null, withRun && subject.node ? [link(subject.node), ": ", subject.meaning] : capital(subject.meaning)),
      withRun && subject.goal && h("p", null, subject.goal)),
    h(".story", null,
      subject.asked && [
        part("What was asked", h("pre.action", null, subject.asked.prompt),
          facts(Object.entries(subject.asked.fields).map(([where, actual]) => ({ where, actual })))),
        part("The answer", subject.asked.answer ? h("pre.action", null, subject.asked.answer) : h("p.faint", null, "There is none."))],
      part(subject.reason === "approval" ? "What you are asked to approve" : "What happened",
        subject.action && h("pre.action", null, subject.action),
        subject.replacement && [h("p.faint", null, "and in its place"), h("pre.action", null, subject.replacement)],
        facts(subject.facts)),
      withRun && subject.search?.tiers.length && part(`The search, by ${subject.search.strategy}`, funnel(subject.search)),
      subject.tried.length && part("What was tried",
        subject.tried_earlier && h("p.faint", null, `${count(subject.tried_earlier, "earlier step")}, then:`),
        lines(subject.tried, { withDetails: false })),
      subject.blocked_total && h("p.blocked", null, h("span.faint", null, "Blocks"), subject.blocked.map(link), unnamed && `and ${number(unnamed)} more`)),
    h("footer", null, h("h3", null, "What to do"), answerForm(subject)));
}

export const showCases = (element, cases, withRun) =>
  keep(element, cases, (each) => `${each.run} ${each.id}`, (each) => card(each, withRun), rescueRefusal);
