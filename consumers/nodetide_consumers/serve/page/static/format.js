// Values as people read them. Unknown is a dash, never zero.

export const UNKNOWN = "–";

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const two = (number) => String(number).padStart(2, "0");

export const amount = known((value) => (Math.abs(value) >= 100 ? whole : tenths).format(value));
export const percent = known((share) => `${whole.format(share * 100)}%`);
export const watts = known((value) => scaled(value, 1000, ["W", "kW", "MW"]));
export const size = known((bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]));
export const rate = known((bytes) => `${size(bytes)}/s`);
export const words = known((name) => name.replaceAll("_", " "));

function scaled(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit < units.length - 1; unit++) value /= base;
  return `${amount(value)} ${units[unit]}`;
}

export const duration = known((seconds) => {
  const all = Math.max(0, Math.round(seconds));
  const [days, hours, minutes] = [all / 86400, (all / 3600) % 24, (all / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${two(hours)}h`;
  if (hours) return `${hours}h ${two(minutes)}m`;
  return minutes ? `${minutes}m ${two(all % 60)}s` : `${all}s`;
});

export const since = (time, now) => (time == null ? UNKNOWN : duration((now - time) / 1000));

export function clock(time, withSeconds = false) {
  const date = new Date(time);
  return `${two(date.getHours())}:${two(date.getMinutes())}${withSeconds ? `:${two(date.getSeconds())}` : ""}`;
}

export const day = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });
const year = (time) => (new Date(time).getFullYear() === new Date().getFullYear() ? "" : ` ${new Date(time).getFullYear()}`);
export const moment = known((time) => `${day(time)}${year(time)}, ${clock(time, true)}`);
export const minute = (time) => moment(time).replace(/:\d\d$/, "");
export const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const SPELLED = { cpu: "CPU", cpus: "CPUs", gpu: "GPU", gpus: "GPUs", oom: "OOM", mem: "memory", procs: "processes" };

/** Write a rule's or a field's name for people: `job_gpu_idle` is "Job GPU idle". */
export const asTitle = (name) => capital(name.split("_").map((word) => (Object.hasOwn(SPELLED, word) ? SPELLED[word] : word)).join(" "));
