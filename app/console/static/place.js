// Where the reader is. All of it is in the address, so that Back, reload and bookmarks work.

import { query } from "./api.js";

export function place() {
  const [path, search] = location.hash.slice(2).split("?");
  const [view, run, tab] = path.split("/").map(decodeURIComponent);
  return { view: view || "runs", run, tab: tab || "graph", values: Object.fromEntries(new URLSearchParams(search)) };
}

export const toRun = (run, tab = "graph", values = {}) => `#/run/${encodeURIComponent(run)}/${tab}${query(values)}`;

/** This address, with some values changed. */
export function here(changes = {}) {
  const { values } = place();
  const ofOtherNode = "node" in changes && changes.node !== values.node && { try: null, candidate: null };
  return (location.hash.split("?")[0] || "#/") + query({ ...values, ...ofOtherNode, ...changes });
}

/** Ask for the page to be brought up to date now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Change some values without adding a step to the browser's history. */
export function amend(changes) {
  history.replaceState(null, "", here(changes));
  refresh();
}
