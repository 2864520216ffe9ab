// Keeps the reader's place: the focus while rows move, and the scroll position on going back.

const scrolls = new Map();
let entry = null;
let toRestore = null;

// The browser would scroll before the page has its data, and so its height.
history.scrollRestoration = "manual";

/** Call it before the new page is drawn. */
export function noteArrival(isAnotherPage) {
  if (entry) scrolls.set(entry, scrollY);
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  toRestore = isAnotherPage ? scrolls.get(entry) : null;
}

export function restoreScroll() {
  if (toRestore) scrollTo(0, toRestore);
  toRestore = null;
}

/** Rendering reuses elements by position, so a link that has the focus may come to lead somewhere else. */
export function keepingFocus(change) {
  const link = document.activeElement?.closest("main a[href]");
  const [target, card] = [link?.getAttribute("href"), link?.closest(".card")];
  change();
  if (!link || (link.isConnected && link.getAttribute("href") === target)) return;
  const moved = [...(card?.querySelectorAll("a[href]") ?? [])].find((each) => each.getAttribute("href") === target);
  (moved ?? document.querySelector("main")).focus({ preventScroll: true });
}
