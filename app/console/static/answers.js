// The buttons and fields that answer an escalation or cancel a run.

import { ofRun, post } from "./api.js";
import { h, put } from "./dom.js";
import { capital, tell } from "./parts.js";
import { refresh } from "./place.js";

const BRIDGE = "# A new id adds a node. A known id changes only the keys given.\nnodes:\n  prepare: {run: ./prepare.sh}\n  failed_node: {needs: [prepare]}\ndrop: []";
const field = (label, control) => h("label.field", null, h("span", null, label), control);
const undoField = (can) => can && h("label.check", null, h("input", { type: "checkbox", name: "undo" }), "Also run the undo actions of verified nodes");
const noteField = () => h("input.note", { name: "note", placeholder: "Note for the history (optional)", "aria-label": "Note", autocomplete: "off" });

/** A choice with `confirm` opens its fields first. Any other is sent at the first press. */
function choices(subject) {
  const mayRepeat = ["in_doubt", "irreversible"].includes(subject.reason);
  const wouldDiscard = subject.reason === "review" && subject.search?.winner != null;
  return {
    retry: { text: "Retry", confirm: mayRepeat ? "Run it again" : wouldDiscard && "Search again" },
    approve: { text: "Approve" },
    reject: { text: "Reject", confirm: subject.asked?.final && "Reject for good", danger: subject.asked?.final },
    run: {
      text: "Run", confirm: "Run this command",
      fields: () => field("Command", h("textarea", { name: "run", rows: 2, required: true, spellcheck: "false" })),
    },
    bridge: {
      text: "Bridge", confirm: "Apply this bridge",
      fields: () => field("Bridge, in YAML", h("textarea", { name: "bridge", rows: 6, required: true, spellcheck: "false", placeholder: BRIDGE })),
    },
    budget: {
      text: "Budget", confirm: "Set the budget",
      fields: () => h(".ceilings", null, Object.entries(subject.budget).map(([name, now]) =>
        field(name, h("input", { name: `budget.${name}`, placeholder: now ?? "none", autocomplete: "off" })))),
    },
    accept: { text: "Accept", confirm: "Accept as an override" },
    abort: { text: "Abort", confirm: "Abort the run", danger: true, fields: () => undoField(subject.can_undo) },
  };
}

function bodyOf(form) {
  const body = {};
  for (const [name, value] of new FormData(form)) {
    if (!value) continue;
    if (name.startsWith("budget.")) (body.budget ??= {})[name.slice(7)] = value;
    else body[name] = name === "undo" || value;
  }
  return body;
}

/** A form goes when someone else has answered first, and its refusal must not go with it. */
export function rescueRefusal(gone) {
  const text = gone.querySelector(".problem").textContent;
  if (text) tell(text, { sticky: true });
}

/** Post a form whose controls are in a fieldset, and show a refusal in it. True if it went through. */
async function send(form, path, extra) {
  const [controls, problem] = [form.querySelector("fieldset"), form.querySelector(".problem")];
  const [body, focused] = [{ ...bodyOf(form), ...extra }, document.activeElement];
  controls.disabled = true;
  put(problem);
  const result = await post(path, body).catch((error) => void put(problem, error.message));
  controls.disabled = false;
  if (result) {
    tell(result.message, { sticky: result.needs_resume });
  } else if (form.isConnected) {
    focused.focus();
    problem.scrollIntoView({ block: "nearest" });
  } else {
    rescueRefusal(form);
  }
  refresh();
  return Boolean(result);
}

const problem = () => h("pre.problem", { role: "alert" });
const working = () => h("p.working", null, "Sending…");

export function answerForm(subject) {
  const known = choices(subject);
  const more = h(".more");
  let open = null;
  const answer = (choice) => send(form, `${ofRun(subject.run)}/escalations/${encodeURIComponent(subject.id)}/answer`, { choice });

  function press(name, choice) {
    open = choice.confirm && open !== name ? name : null;
    for (const button of form.querySelectorAll("[aria-expanded]")) button.ariaExpanded = String(button.value === open);
    put(more, open && [h("p", null, choice.help), choice.fields?.(), h(`button.${choice.danger ? "danger" : "primary"}`, null, choice.confirm)]);
    put(form.querySelector(".problem"));
    more.querySelector("textarea, input")?.focus();
    more.scrollIntoView({ block: "nearest" });
    if (!choice.confirm) answer(name);
  }

  const buttons = Object.entries(subject.answers).map(([name, effect], index) => {
    const choice = { text: capital(name), help: `${capital(effect.replace(" in FILE", " that you paste").replaceAll("`", ""))}.`, ...known[name] };
    const options = { type: "button", value: name, title: choice.help, "aria-expanded": choice.confirm && "false", onclick: () => press(name, choice) };
    return [h(index || choice.confirm ? "button" : "button.primary", options, choice.text, choice.confirm && "…"), h("span.effect", null, choice.help)];
  });
  const onsubmit = (event) => {
    event.preventDefault();
    if (open) answer(open);
  };
  const form = h("form.answer", { onsubmit }, h("fieldset", null, noteField(), h(".buttons.choices", null, buttons), more, working()), problem());
  return form;
}

export function askToCancel(run) {
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await send(event.target, `${ofRun(run.id)}/cancel`)) dialog.close();
  };
  const dialog = h("dialog", { "aria-label": "Cancel the run", onclose: () => dialog.remove() },
    h("form.answer", { onsubmit }, h("fieldset", null,
      h("h2", null, `Cancel ${run.id}?`),
      h("p", null, "Every command that it has running is ended. It cannot be resumed."),
      noteField(), undoField(run.can_undo),
      h(".buttons", null, h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Keep it"), h("button.danger", null, "Cancel the run")),
      working()), problem()));
  document.body.appendChild(dialog).showModal();
}

export async function resume(run, button) {
  button.disabled = true;
  await post(`${ofRun(run.id)}/resume`).then((result) => tell(result.message), (error) => tell(error.message, { sticky: true }));
  button.disabled = false;
  refresh();
}
