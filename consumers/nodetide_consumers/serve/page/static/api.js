// Asks the HTTP API.

import { searchText } from "./address.js";

const TIMEOUT_MS = 60_000;

const headers = new Headers();

/** Let the server answer at once from sums that are up to a minute old, or stop that. */
export function takeOlderAnswers(allowed) {
  if (allowed) headers.set("Cache-Control", "max-stale=60");
  else headers.delete("Cache-Control");
}

/** The server answered, and said no. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function get(path, query = {}) {
  const route = [path].flat().map(encodeURIComponent).join("/");
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`api/v1/${route}?${searchText(query)}`, { headers, signal });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  // Without the API's own words, it was a proxy that answered.
  throw error ? new Refusal(response.status, error) : new Error(`the answer was ${response.status}`);
}

/** Return a list's rows with only some fields, which is far smaller than the whole records. */
export async function getRows(path, fields, query = {}) {
  const { total, columns } = await get(path, { ...query, columns: fields.join(",") });
  const items = columns[fields[0]].map((_, index) => {
    const item = {};
    for (const field of fields) item[field] = columns[field][index];
    return item;
  });
  return { total, items };
}

/** Return a history, or `{problem}`: the rest of a page is still worth showing without its plots. */
export async function getHistory(cluster, kind, name, seconds = null) {
  if (!cluster.has_history) return { problem: "This server keeps no history. Start it with --store to see plots." };
  try {
    return await get([kind, name, "history"], { since: seconds && cluster.now - seconds * 1000 });
  } catch (error) {
    return { problem: `History cannot be read: ${error.message}.` };
  }
}
