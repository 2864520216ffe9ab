// The numbers behind a finding or a diagnosis.

import { amount, asTitle, duration, percent, rate, size, watts } from "./format.js";
import { facts } from "./widgets.js";

// Evidence is named as the messages' fields are, so a name tells its unit. The first match wins.
const UNITS = [
  [/share|efficiency|util|pressure|busy|iowait|cpu_system/, percent],
  [/_s$|seconds/, (seconds) => (seconds < 0 ? "-" : "") + duration(Math.abs(seconds))],
  [/_rate$/, rate],
  [/_w$/, watts],
  [/_c$/, (degrees) => `${amount(degrees)} °C`],
  [/^(gpu_)?mem|^swap|bytes/, size],
  [/./, amount],
];

const figure = ([name, value]) => [asTitle(name.replace(/_[swc]$/, "")), UNITS.find(([pattern]) => pattern.test(name))[1](value)];

export const evidenceFacts = (evidence) => facts(Object.entries(evidence).map(figure));
