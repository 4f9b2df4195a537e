// A search as a funnel of candidates by level, and one candidate in full.

import { get, ofRun } from "./api.js";
import { draw, h } from "./dom.js";
import { badge, capital, clock, count, diff, facts, mark, number, pager, VERDICTS } from "./parts.js";
import { amend, here, place } from "./place.js";

const TONES = { ...VERDICTS, pending: "executing", duplicate: "skipped", unchecked: "pending", passed: "verified", failed: "failed", checking: "executing", judging: "executing" };
const OUTCOMES = { running: "executing", paused: "waiting", chosen: "ready", failed: "failed", abandoned: "pending" };
const faint = (...text) => h("p.faint", null, text);

export const costs = (cost) => h("dl.costs", null, Object.entries(cost).map(([name, text]) => [h("dt", null, name), h("dd", null, text)]));

export const funnel = ({ tiers }) =>
  h("ol.funnel", null, tiers.map(({ level, entered, verdicts, sentence }) =>
    h("li", null,
      h("span.level", null, level),
      h(".bar", { "aria-hidden": "true", style: { width: `${(100 * entered) / tiers[0].entered}%` } },
        Object.entries(verdicts).map(([verdict, n]) => h("span", { "data-state": TONES[verdict], style: { flexGrow: n } }, number(n)))),
      h("span.flow", null, `${number(entered)} in, ${number(verdicts.pass ?? 0)} passed`, sentence && h("span.faint", null, `, ${sentence}`)))));

function overview(page, chosen) {
  const [search] = page.items;
  const chip = ({ index, fate, sentence }) =>
    h("button.chip", { type: "button", "data-state": TONES[fate], "data-key": `candidate ${index}`, title: sentence, "aria-label": `Candidate ${index} ${sentence}`,
      "aria-current": index === chosen && "true", onclick: () => amend({ try: page.page, candidate: String(index) }) },
    mark(TONES[fate]), String(index), index === search.winner && " winner");
  return [
    h(".tools", null, h("h3", null, search.kind === "generate" ? `Search by ${search.strategy}` : `Search for a ${search.kind}`), h("span.faint", null, clock(search.at))),
    h("p", null, badge(search.held == null ? OUTCOMES[search.outcome] : search.held ? "verified" : "failed", search.outcome), ` ${capital(search.sentence)}.`),
    funnel(search),
    costs(search.cost),
    h(".buttons", null, search.candidates.map(chip)),
  ];
}

function inFull(candidate) {
  const { index, parents, settings, score, rating, marks } = candidate;
  const parent = (each) => [" ", h("button.link", { type: "button", onclick: () => amend({ candidate: String(each) }) }, `candidate ${each}`)];
  const judge = ({ name, answers, flaw }) =>
    h(".fact", null, h(".where", null, name), flaw && faint(flaw),
      Object.entries(answers).map(([question, yes]) => h("p.verdict", null, badge(yes ? "ready" : "waiting", yes ? "yes" : "no"), question)));
  const files = Object.entries(candidate.files).map(([name, text]) => [faint(name), h("pre.code", null, text)]);
  return h("article.candidate", { "aria-label": `Candidate ${index}` },
    h("p", null, h("strong", null, `Candidate ${index}`), ` ${candidate.sentence}`),
    faint(parents.length ? [`Round ${candidate.round}, builds on`, parents.map(parent)] : "Drawn afresh", candidate.tokens && `; ${count(candidate.tokens, "token")}`),
    h("pre.details", null, [candidate.proposer, ...Object.entries(settings).map(([key, value]) => `${key} ${value}`)].filter(Boolean).join(" · ")),
    facts(candidate.facts),
    candidate.checks.map((each) => [h("p.verdict", null, badge(VERDICTS[each.verdict], each.verdict), h("code", null, `${each.stage} ${each.check}`)), facts(each.facts)]),
    candidate.notes.map((note) => h("pre.details", null, note)),
    score != null && h("p", null, `Score ${number(score)}`),
    candidate.judges.length && [
      h("p", null, `Judges' marks ${marks.map((each) => (each == null ? "none" : number(each))).join(", ")}`, rating != null && `; rating ${number(rating)}`),
      candidate.judges.map(judge),
    ],
    candidate.changes ? [h(".fact", null, h(".where", null, "its difference"), diff(candidate.changes)), h("details", null, h("summary", null, "Whole files"), files)] : files,
    candidate.reply && h("pre.code", null, candidate.reply));
}

export function searchPanel(run, node) {
  const [top, detail, pages] = [h(".search"), h(""), h("")];
  const element = h("section", { hidden: true }, top, detail, pages);
  return {
    element,
    async update() {
      const { values } = place();
      const page = await get(`${ofRun(run)}/searches`, { node, page: values.try });
      const [search] = page.items;
      element.hidden = !search;
      if (!search) return;
      const row = search.candidates.find((each) => each.index === Number(values.candidate ?? search.winner ?? NaN));
      draw(top, [page, row?.index], () => overview(page, row?.index));
      draw(pages, [page.page, page.pages, here()], () => pager(page, "searches", "try"));
      const found = row && (await get(`${ofRun(run)}/candidate`, { node, search: page.page, index: String(row.index) }));
      draw(detail, found ?? null, () => found && inFull(found));
    },
  };
}
