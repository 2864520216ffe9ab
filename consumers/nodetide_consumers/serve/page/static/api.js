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

export const urlOf = (path, query) => `api/v1/${[path].flat().map(encodeURIComponent).join("/")}?${searchText(query)}`;

export async function get(path, query = {}) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(urlOf(path, query), { headers, signal });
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

/** Return one page of a list. An offset past its end, as in an old link, gives its last page. */
export async function getPage(path, query, offset, limit) {
  const page = await get(path, { ...query, offset, limit });
  if (page.items.length > 0 || !page.total) return { ...page, offset: page.total ? offset : 0 };
  const last = Math.floor((page.total - 1) / limit) * limit;
  return { ...(await get(path, { ...query, offset: last, limit })), offset: last };
}

/** Return what the store has, or `{problem}`: the rest of a page is still worth showing without it. */
export async function getStored(cluster, path, query) {
  if (!cluster.has_history) return { problem: "This server keeps no history. Start it with --store to see the past." };
  try {
    return await get(path, query);
  } catch (error) {
    return { problem: `${error.status === 400 ? "That cannot be shown" : "History cannot be read"}: ${error.message}.` };
  }
}
