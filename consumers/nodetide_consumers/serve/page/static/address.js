// A view's whole state is in the URL's fragment, as in #/jobs?sort=-cpus_used. So any view can be linked to, and the
// page need not know under which path a proxy serves it.

export function current() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...name] = path.split("/");
  return { section, name: decode(name.join("/")), query: Object.fromEntries(new URLSearchParams(search.join("?"))) };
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
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")).toString();
}

/** Change the view's options, with no new entry in the browser's history. */
export function setQuery(changes) {
  const { section, name, query } = current();
  location.replace(href(section, name, { ...query, ...changes }));
}
