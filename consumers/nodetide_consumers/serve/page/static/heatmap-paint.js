// Lays out and paints the heat map's cells. A canvas keeps 10,000 of them quick.

const LARGEST_CELL = 44;
const SMALLEST_CELL = 5;
const NUMBERED_FROM = 24;
const SOFT_GAPS_BELOW = 10;
const LABEL_HEIGHT = 24;
const TALLEST = 620;

export const SHADES = 10;
export const shadeOf = (value) => Math.max(0, Math.min(SHADES - 1, Math.floor(value * SHADES)));

/** Place groups of {label, cells}, with the largest cells that fit. Each cell gets its x and y. */
export function layOut(groups, width) {
  const count = groups.reduce((sum, group) => sum + group.cells.length, 0);
  const room = Math.min(TALLEST, 300 + count / 8) + groups.length * LABEL_HEIGHT;
  const heightAt = (pitch) =>
    groups.reduce((sum, group) => sum + LABEL_HEIGHT + Math.ceil(group.cells.length / Math.floor(width / pitch)) * pitch, 0);
  let pitch = LARGEST_CELL;
  while (pitch > SMALLEST_CELL && heightAt(pitch) > room) pitch--;
  const perRow = Math.max(1, Math.floor(width / pitch));
  const [cells, labels] = [[], []];
  let top = 0;
  for (const group of groups) {
    labels.push({ text: group.label, y: top + LABEL_HEIGHT - 8 });
    top += LABEL_HEIGHT;
    group.cells.forEach((cell, index) => {
      cells.push({ ...cell, x: (index % perRow) * pitch, y: top + Math.floor(index / perRow) * pitch });
    });
    top += Math.ceil(group.cells.length / perRow) * pitch;
  }
  return { cells, labels, pitch, side: pitch - (pitch >= 16 ? 2 : 1), width, height: top };
}

export function paint(canvas, { cells, labels, side, width, height }) {
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const shades = Array.from({ length: SHADES }, (_, shade) => colour(`heat${shade}`));
  const inks = { low: colour("heat-ink-low"), high: colour("heat-ink-high"), bad: colour("bad"), off: colour("muted") };
  const [blank, surface, flag, alarm] = ["sunken", "surface", "flag", "alarm"].map(colour);
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${style.fontFamily}`;
  pen.fillStyle = inks.off;
  for (const { text, y } of labels) pen.fillText(text, 0, y);
  pen.font = `${side >= 30 ? 12 : 10}px ${style.fontFamily}`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.lineWidth = side >= 14 ? 1.5 : 1;
  for (const { x, y, value, silence, flagged } of cells) {
    pen.fillStyle = value == null ? (silence === "bad" ? alarm : blank) : shades[shadeOf(value)];
    pen.fillRect(x, y, side, side);
    if (side < SOFT_GAPS_BELOW) softenGap(pen, x, y, side);
    if (inks[silence] && value == null) strike(pen, x, y, side, inks[silence], silence === "bad");
    if (value != null && side >= NUMBERED_FROM) {
      pen.fillStyle = shadeOf(value) < SHADES / 2 ? inks.low : inks.high;
      pen.fillText(Math.round(value * 100), x + side / 2, y + side / 2 + 1);
    }
    if (flagged) {
      const length = Math.max(Math.min(side, 5), side * 0.36);
      corner(pen, x + side, y, Math.min(side, length + 2), surface); // a gap, so that it shows on a like shade
      corner(pen, x + side, y, length, flag);
    }
  }
}

/** Between thousands of small cells, full-strength gaps would shimmer. */
function softenGap(pen, x, y, side) {
  pen.globalAlpha = 0.7;
  pen.fillRect(x, y, side + 1, side + 1);
  pen.globalAlpha = 1;
}

function strike(pen, x, y, side, colour, crossed) {
  const inset = side >= 14 ? side * 0.3 : 0.5;
  const [near, far] = [inset, side - inset];
  pen.strokeStyle = colour;
  pen.beginPath();
  pen.moveTo(x + near, y + far);
  pen.lineTo(x + far, y + near);
  if (crossed) {
    pen.moveTo(x + near, y + near);
    pen.lineTo(x + far, y + far);
  }
  pen.stroke();
}

function corner(pen, right, top, length, colour) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.moveTo(right - length, top);
  pen.lineTo(right, top);
  pen.lineTo(right, top + length);
  pen.fill();
}
