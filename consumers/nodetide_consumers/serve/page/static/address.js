// A view's whole state is in the URL's fragment, as in #/jobs?sort=-cpus_used. So any view can be linked to, and the
// page need not know under which path a proxy serves it.

const SINGLE = new Set(["search", "sort", "offset"]);

export function current() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...name] = path.split("/");
  return { section, name: decode(name.join("/")), query: queryOf(new URLSearchParams(search.join("?"))) };
}

/** A filter may be repeated, and then has a list of values. */
function queryOf(parameters) {
  const value = (name, all = parameters.getAll(name)) => (all.length > 1 && !SINGLE.has(name) ? all : all.at(-1));
  return Object.fromEntries([...parameters.keys()].map((name) => [name, value(name)]));
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

export function href(section, name = "", query = {}) {
  const search = searchText(query);
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${search && `?${search}`}`;
}

export function searchText(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
}

/** Change the view's options, with no new entry in the browser's history. */
export function setQuery(changes) {
  const { section, name, query } = current();
  location.replace(href(section, name, { ...query, ...changes }));
}
