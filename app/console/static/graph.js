// The live DAG. dagre places it again only when its shape changes; a change of state just redraws the boxes.

import { get, ofRun } from "./api.js";
import { draw, h, put, svg } from "./dom.js";
import { count, mark, needsYou, number, pager, progress, tallyText } from "./parts.js";
import { amend, here } from "./place.js";
import { Graph, layout } from "./vendor/dagre.esm.js";
import { viewport } from "./viewport.js";

const [WIDTH, HEIGHT] = [236, 56];

function placed(boxes, rankdir) {
  const graph = new Graph().setGraph({ rankdir, nodesep: rankdir === "TB" ? 24 : 16, edgesep: 10, ranksep: rankdir === "TB" ? 40 : 64 });
  // By index, since dagre keeps nodes in plain objects, where an id such as "constructor" is not safe.
  const names = new Map(boxes.map((box, index) => [box.id, `n${index}`]));
  for (const box of boxes) graph.setNode(names.get(box.id), { width: WIDTH, height: HEIGHT });
  for (const box of boxes) for (const need of box.needs) graph.setEdge(names.get(need), names.get(box.id), { from: need, to: box.id });
  if (boxes.length) layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  return { width, height, down: rankdir === "TB", spot: (id) => graph.node(names.get(id)), edges: graph.edges().map((edge) => graph.edge(edge)) };
}

/** Top to bottom, unless the graph is broader than it is deep: boxes are wide, so they stack better than they line up. */
function direction(boxes) {
  const [depths, breadths] = [new Map(), []];
  for (const box of boxes) {
    const depth = Math.max(0, ...box.needs.map((need) => depths.get(need) + 1));
    depths.set(box.id, depth);
    breadths[depth] = (breadths[depth] ?? 0) + 1;
  }
  return Math.max(...breadths) > Math.max(4, breadths.length) ? "LR" : "TB";
}

/** From the middle of one box's side to the next's, through dagre's bends. */
function path({ down, spot }, { from, to, points }) {
  const side = ({ x, y }, sign) => (down ? { x, y: y + (sign * HEIGHT) / 2 } : { x: x + (sign * WIDTH) / 2, y });
  // Every other point lies in a row of boxes, where the edge must run straight to stay in its gap.
  const bends = points.slice(1, -1).filter((_, index) => index % 2).flatMap((point) => [side(point, -1), side(point, 1)]);
  const stops = [side(spot(from), 1), ...bends, side(spot(to), -1)];
  return stops.map((b, index) => {
    const a = stops[index - 1];
    if (!a) return `M${b.x} ${b.y}`;
    const [mx, my] = [(a.x + b.x) / 2, (a.y + b.y) / 2];
    return down ? `C${a.x} ${my} ${b.x} ${my} ${b.x} ${b.y}` : `C${mx} ${a.y} ${mx} ${b.y} ${b.x} ${b.y}`;
  }).join("");
}

function drawBox(box, { x, y }, selected) {
  const notes = [box.attempts > 1 && count(box.attempts, "attempt"), box.origin !== "author" && `by a ${box.origin}`].filter(Boolean);
  const items = box.items && Object.values(box.items).reduce((a, b) => a + b, 0);
  const remark = box.items ? `${count(items, "item")}: ${tallyText(box.items)}` : box.goal;
  const style = { left: `${x - WIDTH / 2}px`, top: `${y - HEIGHT / 2}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const title = [box.id, box.goal, box.items && remark, ...notes, box.problem].filter(Boolean).join("\n");
  return h(box.items ? "a.box.group" : "a.box",
    { href: here({ node: box.id }), style, title, draggable: "false", "data-key": box.id, "data-state": box.label, "aria-current": selected && "true" },
    h(".head", null, mark(box.label), h("strong.clip", null, box.id), h("span.word", null, box.label)),
    h(".remark", null, h("span.clip", null, remark), box.attempts > 1 && h("span", null, `×${box.attempts}`)),
    box.items && progress(box.items),
    h(".flags", null, box.elsewhere && h("span.badge", null, `${number(box.elsewhere)} off this page`), box.waits && needsYou()));
}

export function graphTab(run) {
  const [edges, boxes, pages] = [svg("svg", { class: "edges", "aria-hidden": "true" }), h(""), h(".corner")];
  const sheet = h(".canvas", null, edges, boxes);
  const frame = h(".frame", { tabindex: 0, role: "group", "aria-label": "The plan's graph. Arrow keys pan, plus and minus zoom, 0 fits." }, sheet);
  const view = viewport(frame, sheet);
  const control = (text, label, onclick) => h("button", { type: "button", "aria-label": label, title: label, onclick }, text);
  const controls = h(".zoom", null,
    control("+", "Zoom in", () => view.zoom(1.25)), control("−", "Zoom out", () => view.zoom(0.8)), control("Fit", "Fit the graph", () => view.fit()));
  const first = (...selectors) => selectors.map((each) => boxes.querySelector(each)).find(Boolean);
  let [shape, plan, last] = [null, null, {}];

  return {
    element: h(".graph", null, frame, controls, pages),
    async update({ page, node }) {
      // A chosen node stands among its neighbours, unless the reader is turning pages: then a new one brings its page.
      // Otherwise the page stays, and does not chase the run.
      const [near, follows] = [node && !page, node && node !== last.node && !(page && !plan)];
      const wanted = follows || near ? null : page && page !== last.page ? page : last.shown;
      const { items, ...paging } = await get(`${ofRun(run)}/graph`, { page: wanted, around: node, near });
      last = { page, node, shown: paging.page };
      if (page && Number(page) !== paging.page) amend({ page: paging.page });
      const selected = node?.split("[")[0];
      const reshaped = shape !== (shape = JSON.stringify(items.map((box) => [box.id, box.needs])));
      if (reshaped) {
        plan = placed(items, direction(items));
        Object.assign(sheet.style, { width: `${plan.width}px`, height: `${plan.height}px` });
      }
      put(edges,
        svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: plan.down ? 90 : 0 },
          svg("path", { d: "M0 0L8 4L0 8z" })),
        plan.edges.map((edge) =>
          svg("path", { d: path(plan, edge), class: [edge.from, edge.to].includes(selected) ? "edge near" : "edge", "marker-end": "url(#arrow)" })));
      draw(boxes, [items, node, page], () => items.map((box) => drawBox(box, plan.spot(box.id), box.id === selected)));
      const other = (text, page) => h("a.button", { href: here({ page }) }, text);
      draw(pages, [paging, node, near], () => paging.pages > 1 && (near
        ? h("nav.pager", null, h("span", null, `${number(items.length - 1)} nearest of ${number(paging.total)} nodes`), other("All, in pages", paging.page))
        : [node && h("nav.pager", null, other("Nearest nodes", null)), pager(paging, "nodes")]));
      if (reshaped) view.reset(() => first("[aria-current]", "a[data-state=failed]", "a[data-state=executing]", "a"));
      else if (follows && first("[aria-current]")) view.reveal(first("[aria-current]"));
    },
  };
}
