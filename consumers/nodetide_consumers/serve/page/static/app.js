// Chooses the page, keeps its data fresh and draws it.
//
// A page is {title(address), load(address, cluster), view(data, address, cluster)}. `cluster` is a promise in `load`.
// One that `isPast` is costly to load and slow to change, so it is loaded less often.

import { current, href } from "./address.js";
import { get, Refusal, takeOlderAnswers } from "./api.js";
import { h, printable, render } from "./dom.js";
import { capital } from "./format.js";
import { frame } from "./frame.js";
import { keepingFocus, noteArrival, restoreScroll } from "./keep-place.js";
import { capacity } from "./page-capacity.js";
import { finding } from "./page-finding.js";
import { job } from "./page-job.js";
import { findings, jobs, nodes, unlisted, users } from "./page-lists.js";
import { moment } from "./page-moment.js";
import { node } from "./page-node.js";
import { overview } from "./page-overview.js";
import { reports } from "./page-reports.js";
import { runs } from "./page-runs.js";
import { suspects } from "./page-suspects.js";
import { user } from "./page-user.js";
import { empty } from "./widgets.js";

const LISTS = new Map(Object.entries({ "": overview, nodes, jobs, users, findings, unlisted, suspects, runs, reports, capacity, moment }));
const DETAILS = new Map(Object.entries({ nodes: node, jobs: job, users: user, findings: finding }));
const REFRESH_MS = 5000;
const FIRST_REFRESH_MS = 500;
const PAST_KEPT_MS = 60_000;

const root = document.getElementById("app");
const shown = { place: null, cluster: null, data: null, refusal: null, lost: null, updated: null, isLate: false };
let loaded = { hash: null, until: 0 };
let [timer, lateTimer] = [null, null];
let lateFrom = Number.POSITIVE_INFINITY;
let latestRequest = 0;

const pageAt = (address) => (address.name ? DETAILS : LISTS).get(address.section);
const placeOf = ({ section, name }) => `${section}/${name}`;

async function refresh() {
  clearTimeout(timer);
  const [request, address, hash, began] = [++latestRequest, current(), location.hash, Date.now()];
  const page = pageAt(address);
  // Summing a large cluster takes a second or two, so the overview first shows the server's last sums.
  const isFirstLook = page === overview && !shown.data && !shown.lost;
  takeOlderAnswers(isFirstLook);
  const asked = get("cluster");
  const isKept = page?.isPast && shown.data && !shown.data.problem && loaded.hash === hash && began < loaded.until;
  // The server has not gone quiet just because a year's report takes it a while.
  if (page?.isPast) asked.then(() => request === latestRequest && expectAnswerWithin(Number.POSITIVE_INFINITY), () => {});
  const [cluster, data] = await Promise.allSettled([asked, isKept ? shown.data : page?.load(address, asked)]);
  if (request !== latestRequest) return;
  const took = Date.now() - began;
  shown.cluster = cluster.value ?? shown.cluster;
  shown.refusal = !cluster.reason && data.reason instanceof Refusal ? data.reason : null;
  shown.lost = cluster.reason ?? (shown.refusal ? null : data.reason);
  if (!shown.lost) Object.assign(shown, { data: data.value, updated: Date.now() });
  if (!shown.lost && !isKept) loaded = { hash, until: Date.now() + Math.max(PAST_KEPT_MS, 50 * took) };
  // A server that is slow to answer is asked less often.
  const pause = page?.isPast ? REFRESH_MS : Math.max(REFRESH_MS, Math.min(30_000, 4 * took));
  timer = setTimeout(refreshIfSeen, isFirstLook ? FIRST_REFRESH_MS : pause);
  expectAnswerWithin(2 * pause + 1000);
  draw();
}

function expectAnswerWithin(ms) {
  clearTimeout(lateTimer);
  lateFrom = Date.now() + ms;
  if (Number.isFinite(ms)) lateTimer = setTimeout(draw, ms + 50);
}

function refreshIfSeen() {
  if (document.hidden) return;
  draw(); // a tab that was hidden is old, and must say so until its answer comes
  refresh();
}

function content(address, page) {
  const back = h("a", { href: href("") }, "Go to the overview");
  if (!page) return empty("There is no such page", back);
  const { refusal } = shown;
  if (refusal) return empty(refusal.status === 404 ? "Not found" : "Not shown", `${capital(refusal.message)}.`, back);
  if (shown.data) return page.view(shown.data, address, shown.cluster);
  return shown.lost ? empty("Nothing to show until the server answers") : h("p.loading", "Loading…");
}

function draw() {
  const address = current();
  // The address changes a moment before `navigate` hears of it, and until then the data is the last page's.
  if (placeOf(address) !== shown.place) return;
  const page = pageAt(address);
  shown.isLate = Date.now() > lateFrom;
  document.title = printable([page?.title(address), shown.cluster?.cluster, "nodetide"].filter(Boolean).join(" · "));
  keepingFocus(() => render(root, frame(shown, address, content(address, page))));
  if (shown.data) restoreScroll();
}

function navigate() {
  const [place, before] = [placeOf(current()), shown.place];
  noteArrival(place !== before);
  if (place !== before) Object.assign(shown, { place, data: null, refusal: null });
  draw();
  if (before && place !== before) {
    root.querySelector("main").focus();
    scrollTo(0, 0);
  }
  refresh();
}

function onKey(event) {
  const search = root.querySelector("main input[type=search]");
  if (event.key === "/" && search && event.target.localName !== "input") {
    event.preventDefault();
    search.focus();
  }
}

addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
addEventListener("redraw", draw);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", refreshIfSeen);
navigate();
