// The panel for one node: its escalations, its searches, its six-tuple, its logs and its history.

import { get, ofRun } from "./api.js";
import { showCases } from "./case.js";
import { draw, h, put } from "./dom.js";
import { badge, count, facts, inOrder, lines, nodeLink, number, tell, VERDICTS } from "./parts.js";
import { here, refresh, toRun } from "./place.js";
import { searchPanel } from "./search.js";

const faint = (...text) => h("p.faint", null, text);
const code = (text, otherwise) => (text ? h("pre.code", null, text) : faint(otherwise));
const size = (bytes) => (bytes < 2048 ? count(bytes, "byte") : bytes < 2 ** 21 ? `${Math.round(bytes / 1024)} KB` : `${number(Math.round(bytes / 2 ** 20))} MB`);

function evidence(run, node) {
  const { override, evidence: kept } = node;
  const output = h("");
  const fetchOutput = () => get(`${ofRun(run)}/output`, { node: node.id }).then(
    ({ text, cut, bytes }) => put(output, faint(cut ? `output, the start of ${size(bytes)}` : "output"), code(text)),
    (error) => tell(error.message, { sticky: true }));
  put(output, kept?.large_output ? h("button", { type: "button", onclick: fetchOutput }, "Show the output") : kept?.output && [faint("output"), code(kept.output)]);
  return [
    override && h("p.override", { "data-state": "accepted" }, h("strong", null, `Accepted by ${override.who}.`), " This is an override: no check passed it.", override.note && h("q", null, override.note)),
    kept
      ? [
        faint(`from attempt ${kept.attempt}`, !kept.checks.length && ", with no checks"),
        kept.checks.map((each) => h("p.verdict", null, badge(VERDICTS[each.verdict], each.verdict), h("code", null, `${each.stage} ${each.check}`))),
        Object.entries(kept.digests).map(([path, digest]) => h("pre.details", null, `${path}\nsha256 ${digest}`)),
        kept.notes.map((note) => h("pre.details", null, note)),
        output,
      ]
      : !override && faint("None yet."),
  ];
}

function sixTuple(run, node) {
  const item = (term, ...content) => [h("dt", null, term), h("dd", null, content)];
  const toItems = (label) => toRun(run, "nodes", { search: `${node.id}[`, label, node: node.id });
  const unnamed = node.needs_total - node.needs.length;
  return [
    h("dl.tuple", null,
      item("Goal", node.goal ? h("p.prose", null, node.goal) : faint("None given.")),
      item("Pre", code(node.pre, "No checks."), node.needs.length && h("p.blocked", null, h("span.faint", null, "Needs"), node.needs.map((id) => nodeLink(id)), unnamed && `and ${number(unnamed)} more`)),
      item("Action", code(node.action, "None: only its checks run."), node.repairs.length && [faint("in its place"), code(node.repairs.join("\n"))], node.settings && [faint("other keys"), code(node.settings)]),
      item("Post", code(node.post, "No checks.")),
      item("Evidence", evidence(run, node)),
      item("State",
        h("p", null, badge(node.label), ` ${count(node.attempts, "attempt")}`, node.origin !== "author" && `, with a ${node.origin}'s action`),
        node.items && h("p.blocked", null, h("span.faint", null, "Items"), inOrder(node.items).map(([label, n]) => h("a", { href: toItems(label) }, `${number(n)} ${label}`))),
        !node.cases.length && facts(node.facts))),
  ];
}

export function nodePanel(run, id) {
  const [state, cases, tuple, logs, history] = [h("span"), h(".cases"), h(""), h("section.logs"), h("section")];
  const close = h("a.button.quiet", { "aria-label": "Close the node" }, "Close");
  const search = searchPanel(run, id);
  let attempt = null;

  function drawLogs(found) {
    const choose = (number) => () => {
      attempt = number === found.attempts.at(-1) ? null : number;
      refresh();
    };
    // A log follows its end, unless the reader has scrolled away from it.
    const kept = [...logs.querySelectorAll("pre")].map((pre) => (pre.scrollHeight - pre.scrollTop - pre.clientHeight > 8 ? pre.scrollTop : null));
    draw(logs, found, () => [
      h(".tools", null, h("h3", null, "Logs"), h(".toggles", null, found.attempts.map((number) =>
        h("button.toggle", { type: "button", "aria-current": number === found.attempt && "true", onclick: choose(number) }, `attempt ${number}`)))),
      found.logs.length
        ? found.logs.map((log) => [faint(`${log.source} ${log.stream}, ${log.cut ? "the end of " : ""}${size(log.bytes)}`), h("pre.code", null, log.text)])
        : faint("It has printed nothing."),
    ]);
    logs.querySelectorAll("pre").forEach((pre, index) => (pre.scrollTop = kept[index] ?? pre.scrollHeight));
  }

  return {
    id,
    element: h("aside.panel", { "aria-label": `Node ${id}`, tabindex: -1 }, h("header", null, h("h2.id", null, id), state, close), cases, search.element, tuple, logs, history),
    async update() {
      close.href = here({ node: null });
      const [node, found] = await Promise.all([get(`${ofRun(run)}/node`, { node: id }), get(`${ofRun(run)}/logs`, { node: id, attempt })]).catch((error) => {
        if (error.status !== 404) throw error;
        draw(tuple, error.message, () => faint("The plan has no such node now."));
        for (const part of [state, logs, history]) draw(part, null, () => null);
        return [];
      });
      showCases(cases, node?.cases ?? []);
      if (!node) return;
      draw(state, node.label, badge);
      draw(tuple, [node, here()], () => sixTuple(run, node));
      drawLogs(found);
      draw(history, node.history, () => node.history.length && [
        h("h3", null, "Attempts and history"),
        node.history_earlier && faint(`${number(node.history_earlier)} earlier entries, then:`),
        lines(node.history),
      ]);
      await search.update();
    },
  };
}
