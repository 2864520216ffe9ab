// Light or dark: the system's choice, until the user makes one.

import { redraw } from "./dom.js";

const KEY = "nodetide-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
let chosen = withStorage((storage) => storage.getItem(KEY));

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a browser may forbid it
  }
}

export const theme = () => chosen ?? (systemIsDark.matches ? "dark" : "light");
export const otherTheme = () => (theme() === "dark" ? "light" : "dark");

export function switchTheme() {
  chosen = otherTheme();
  withStorage((storage) => storage.setItem(KEY, chosen));
  apply();
}

function apply() {
  document.documentElement.dataset.theme = theme();
  redraw();
}

systemIsDark.addEventListener("change", apply);
apply();
