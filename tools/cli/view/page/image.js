// The detector image, its colour bar, and the choice of a pixel or region on it.
import { automaticRange, COLOUR_MAPS, FLAG_MARKS, FOREIGN, LEVELS, NO_VALUE } from "./colours.js";
import { describeRegion, isWhole, pixelIndex } from "./frame.js";
import { bitmap, clamp, placedTicks, Plot, Scale, zoomed } from "./plot.js";
import { imageValues } from "./quantities.js";
import { byId, count, element, real, setOptions, setText } from "./text.js";

const MARGIN = { left: 48, right: 92, top: 8, bottom: 42 };
const MOST_ASPECT = 4; // A longer detector is stretched across, so that its pixels can be hit.
const CROSS_PX = 5; // A flagged pixel of this size keeps its colour under a cross.
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const flagMark = (flags) => (flags ? FLAG_MARKS.find((mark) => flags & mark.flag) : undefined);

export class DetectorImage extends Plot {
  frame = null;
  region = null;
  waiting = ""; // Shown while there is no frame.
  #view = null; // The columns and rows in sight, when zoomed in.
  #range = null;
  #pixels = new OffscreenCanvas(1, 1);
  #coloured = null; // What #pixels was made for, and the crosses that go over it.

  constructor(onSelect) {
    super(byId("image"));
    this.onSelect = onSelect;
    setOptions("colours", Object.keys(COLOUR_MAPS).map((name) => [name, name]));
    for (const id of ["image-log", "auto"]) {
      byId(id).onchange = () => {
        this.#range = byId("auto").checked ? null : this.#range;
        this.#refresh();
      };
    }
    byId("colours").onchange = () => this.draw();
    byId("low").oninput = byId("high").oninput = () => {
      byId("auto").checked = false;
      this.#refresh();
    };
    this.on("keydown", (_, event) => this.#moveSelection(event));
  }

  // `frame` is the message of the quantity's topic, or undefined while there is none.
  show(frame, quantity, counted) {
    if (JSON.stringify(quantity) !== JSON.stringify(this.quantity)) {
      byId("auto").checked ||= quantity.key !== this.quantity?.key;
      this.#range = byId("auto").checked ? null : this.#range;
    }
    // A message that was asked for has new settings behind it, and so needs a range of its own.
    if (frame?.sequence === undefined && byId("auto").checked) {
      this.#range = null;
    }
    const values = frame ? imageValues(frame, quantity, counted) : [];
    Object.assign(this, { frame, quantity, values });
    this.#refresh();
  }

  #refresh() {
    this.#coloured = null;
    this.#chooseRange(byId("image-log").checked);
    this.draw();
  }

  #chooseRange(log) {
    const typed = [byId("low").valueAsNumber, byId("high").valueAsNumber];
    if (!byId("auto").checked) {
      this.#range = typed[0] < typed[1] ? typed : this.#range;
      return;
    }
    const before = String(this.#range);
    this.#range = automaticRange(this.values, log, this.#range);
    if (this.#range && String(this.#range) !== before) {
      [byId("low").value, byId("high").value] = this.#range;
    }
  }

  #colourScale(positions) {
    const [low, high] = this.#range ?? [0, 1];
    const log = byId("image-log").checked && high > 0;
    const range = [log && low <= 0 ? high / 1000 : low, high];
    return new Scale(range, positions, { log, whole: this.quantity.whole });
  }

  get #limits() {
    return [this.frame.columns, this.frame.rows].map((n) => [-0.5, n - 0.5]);
  }

  #layOut() {
    const { rows, columns } = this.frame;
    const room = [
      this.width - MARGIN.left - MARGIN.right,
      this.height - MARGIN.top - MARGIN.bottom,
    ];
    const aspect = clamp(columns / rows, 1 / MOST_ASPECT, MOST_ASPECT);
    const width = Math.floor(Math.min(room[0], room[1] * aspect));
    const height = Math.floor(width / aspect);
    const left = MARGIN.left + Math.floor((room[0] - width) / 2);
    const top = MARGIN.top + Math.floor((room[1] - height) / 2);
    const [across, down] = this.#view ?? this.#limits;
    this.box = { left, top, right: left + width, bottom: top + height };
    this.x = new Scale(across, [left, left + width], { whole: true });
    this.y = new Scale(down, [top, top + height], { whole: true });
  }

  paint() {
    if (!this.frame) {
      this.notice(this.waiting);
      this.#listMarks([]);
      return;
    }
    this.#layOut();
    this.clipped(() => {
      this.#paintPixels();
      this.#paintSelection();
    });
    this.horizontalAxis(placedTicks(this.x, 45), this.box.bottom, 1, "Column");
    this.verticalAxis(placedTicks(this.y, 45), this.box.left, -1, "Row", 42);
    const scale = this.#colourScale([this.box.bottom, this.box.top]);
    this.colourBar(COLOUR_MAPS[byId("colours").value], scale, this.quantity.title, 60);
    setText("image-readout", this.holds(this.pointer) ? this.#readout() : "");
  }

  #paintPixels() {
    const { frame, context, x, y } = this;
    const canCross = Math.min(x.slope, y.slope) >= CROSS_PX;
    const key = [canCross, byId("colours").value].join();
    if (this.#coloured?.key !== key) {
      this.#coloured = { key, crosses: this.#colourPixels(canCross) };
    }
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#pixels, x.at(-0.5), y.at(-0.5), frame.columns * x.slope,
      frame.rows * y.slope);
    this.#coloured.crosses.forEach((pixels, mark) => this.#paintCrosses(pixels, mark));
  }

  #colourPixels(canCross) {
    const { frame, values } = this;
    const colours = COLOUR_MAPS[byId("colours").value];
    const levels = this.#colourScale([0, LEVELS]);
    const words = new Uint32Array(frame.rows * frame.columns).fill(FOREIGN.word);
    const tally = new Map([...FLAG_MARKS, NO_VALUE].map((mark) => [mark, 0]));
    const crosses = new Map(FLAG_MARKS.map((mark) => [mark, []]));
    values.forEach((value, index) => {
      const pixel = frame.first_pixel + index;
      const mark = flagMark(frame.flags[index]) ?? (Number.isNaN(value) ? NO_VALUE : undefined);
      const crossed = mark && canCross && !Number.isNaN(value);
      const level = clamp(Math.floor(levels.at(value)) || 0, 0, LEVELS - 1);
      words[pixel] = mark && !crossed ? mark.word : colours[level];
      if (mark) {
        tally.set(mark, tally.get(mark) + 1);
      }
      if (crossed) {
        crosses.get(mark).push(pixel);
      }
    });
    bitmap(this.#pixels, words, frame.columns);
    this.#listMarks(tally.set(FOREIGN, words.length - values.length));
    return crosses;
  }

  #paintCrosses(pixels, mark) {
    const { context, x, y } = this;
    context.beginPath();
    for (const pixel of pixels) {
      const [row, column] = [Math.floor(pixel / this.frame.columns), pixel % this.frame.columns];
      for (const slant of [-0.4, 0.4]) {
        context.moveTo(x.at(column - 0.4), y.at(row - slant));
        context.lineTo(x.at(column + 0.4), y.at(row + slant));
      }
    }
    Object.assign(context, { strokeStyle: mark.css, lineWidth: 1.5 });
    context.stroke();
  }

  #listMarks(tally) {
    const items = [...tally].filter(([, n]) => n > 0).map(([mark, n]) => {
      const swatch = element("i");
      swatch.style.background = mark.css;
      return element("li", swatch, `${mark.label}: ${count(n)}`);
    });
    byId("marks").replaceChildren(...items);
  }

  #paintSelection() {
    const { context, x, y } = this;
    const dragging = this.dragStart && this.pointer;
    if (!dragging && isWhole(this.frame, this.region)) {
      return;
    }
    const region = dragging ? this.#regionBetween(this.dragStart, this.pointer) : this.region;
    const [left, top] = [x.at(region.left - 0.5) - 1, y.at(region.top - 0.5) - 1];
    const [right, bottom] = [x.at(region.right + 0.5) + 1, y.at(region.bottom + 0.5) + 1];
    for (const [strokeStyle, lineWidth] of [["#000", 4], ["#fff", 2]]) {
      Object.assign(context, { strokeStyle, lineWidth });
      context.strokeRect(left, top, right - left, bottom - top);
    }
  }

  #readout() {
    const region = this.#regionBetween(this.pointer, this.pointer);
    const index = pixelIndex(this.frame, region.top, region.left);
    const value = this.values[index];
    const mark = index < 0 ? FOREIGN : flagMark(this.frame.flags[index]);
    const number = this.quantity.whole && Number.isFinite(value) ? count(value) : real(value, 6);
    return `${describeRegion(this.frame, region).title}: ${number}${mark ? `, ${mark.label}` : ""}`;
  }

  #regionBetween(from, to) {
    const span = (scale, ends, n) => ends
      .map((end) => clamp(Math.round(scale.valueAt(clamp(end, scale.from, scale.to))), 0, n - 1))
      .sort((a, b) => a - b);
    const [top, bottom] = span(this.y, [from.y, to.y], this.frame.rows);
    const [left, right] = span(this.x, [from.x, to.x], this.frame.columns);
    return { top, bottom, left, right };
  }

  #moveSelection(event) {
    if (!(event.key in ARROWS) || !this.frame) {
      return;
    }
    event.preventDefault();
    const { top, bottom, left, right } = this.region;
    const down = clamp(ARROWS[event.key][0], -top, this.frame.rows - 1 - bottom);
    const across = clamp(ARROWS[event.key][1], -left, this.frame.columns - 1 - right);
    const rows = { top: top + down, bottom: bottom + down };
    this.onSelect({ ...rows, left: left + across, right: right + across });
  }

  dragged(from, to) {
    this.onSelect(this.#regionBetween(from, to));
  }

  zoom(point, factor) {
    const centre = [this.x.valueAt(point.x), this.y.valueAt(point.y)];
    const limits = this.#limits;
    this.#view = (this.#view ?? limits)
      .map((range, i) => zoomed(range, centre[i], factor, limits[i], 4));
  }

  zoomOut() {
    this.#view = null;
  }
}
