// Pages describe their content with `h`, and `render` changes only what differs from the document. So focus, selection
// and scroll survive each update. Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";
const propsOf = new WeakMap();

/** Describe an element, as in h("td.number", {title}, "text"). Children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const hasProps = first?.constructor === Object && !("tag" in first);
  const props = hasProps ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", props, children };
}

export function render(parent, children) {
  const wanted = [children].flat(Infinity);
  wanted.forEach((child, index) => {
    let node = parent.childNodes[index];
    if (node?.nodeName.toLowerCase() !== (child?.tag ?? "#text")) {
      const fresh = create(parent, child);
      if (node) node.replaceWith(fresh);
      else parent.append(fresh);
      node = fresh;
    }
    if (child?.tag) update(node, child);
    else setText(node, child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function create(parent, child) {
  if (!child?.tag) return document.createTextNode("");
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

// A child that is left out keeps its place as an empty text, so that its siblings keep their elements.
function setText(node, child) {
  const text = child == null || child === false ? "" : printable(String(child));
  if (node.data !== text) node.data = text;
}

/** Spell out control characters, and those that would reorder the text around them. */
export function printable(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (char) => {
    const code = char.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

function update(element, { props, children }) {
  const before = propsOf.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) setProp(element, name, props[name]);
  }
  propsOf.set(element, props);
  render(element, children);
  props.rendered?.(element);
}

function setProp(element, name, value) {
  if (name === "rendered") return;
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "value" && element.localName === "input") element.value = value ?? "";
  else if (name === "style") element.style.cssText = value ?? ""; // the page's policy forbids the attribute
  else if (value == null) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

/** Ask for the page to be described and rendered again, after a change to something that it depends on. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
