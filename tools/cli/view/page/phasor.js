// The phasor plot: how many of the selected pixels lie at each (g, s).
import { COLOUR_MAPS, LEVELS } from "./colours.js";
import { regionIndices } from "./frame.js";
import { bitmap, clamp, placedTicks, Plot, Scale, zoomed } from "./plot.js";
import { byId, count, plural, setText } from "./text.js";

const MARGIN = { left: 56, right: 76, top: 10, bottom: 42 };
const SEMICIRCLE = [[-0.05, 1.05], [-0.05, 0.7]]; // The ranges of g and s.
const ALL = [[-1.1, 1.1], [-1.1, 1.1]];
const OUTSIDE = 0.05; // With a greater share of the counts off the first view, it shows all.
const CELL_PX = 4;
const LEAST_SPAN = 0.01;

const describe = (g, s) => `g ${g.toFixed(3)}, s ${s.toFixed(3)}, ` +
  `phase ${Math.atan2(s, g).toFixed(3)} rad, modulation ${Math.hypot(g, s).toFixed(3)}`;

const isWithin = ([across, up], g, s) =>
  g >= across[0] && g <= across[1] && s >= up[0] && s <= up[1];

export class PhasorPlot extends Plot {
  waiting = "";
  centre = null; // The [g, s] of the plotted pixels' counts together.
  #data = null;
  #view = null; // The ranges in sight, when zoomed.
  #density = null; // Kept while only the pointer moves.
  #cells = new OffscreenCanvas(1, 1);

  constructor() {
    super(byId("phasor"));
  }

  // `message` is undefined while there is none. Pixels with fewer than `least` counts are left out.
  show(message, region, least) {
    this.#density = this.#data = this.centre = null;
    if (message) {
      const { g, s, counts } = message;
      const indices = regionIndices(message, region).filter((i) => counts[i] >= least);
      const sum = (term) => indices.reduce((total, i) => total + counts[i] * term(i), 0);
      const total = sum(() => 1);
      const outside = sum((i) => !isWithin(SEMICIRCLE, g[i], s[i]));
      this.centre = total ? [sum((i) => g[i]) / total, sum((i) => s[i]) / total] : null;
      this.#data = { g, s, indices, total, home: outside > OUTSIDE * total ? ALL : SEMICIRCLE };
    }
    const data = this.#data;
    setText("phasor-totals", !data ? "" : `${plural(data.indices.length, "pixel")}, ` +
      `${count(data.total)} counts${this.centre ? `, at ${describe(...this.centre)}` : ""}`);
    this.draw();
  }

  // Both axes have the same scale, so that the circle is round.
  #layOut() {
    const box = { left: MARGIN.left, top: MARGIN.top };
    Object.assign(box, { right: this.width - MARGIN.right, bottom: this.height - MARGIN.bottom });
    const sizes = [box.right - box.left, box.bottom - box.top];
    const ranges = this.#view ?? this.#data.home;
    const perPx = Math.max(...ranges.map(([low, high], i) => (high - low) / sizes[i]));
    const [across, up] = ranges.map(([low, high], i) =>
      [-1, 1].map((side) => (low + high + side * perPx * sizes[i]) / 2));
    this.box = box;
    this.x = new Scale(across, [box.left, box.right]);
    this.y = new Scale(up, [box.bottom, box.top]);
  }

  paint() {
    setText("phasor-readout", "");
    if (!this.#data) {
      this.notice(this.waiting);
      return;
    }
    this.#layOut();
    const { box, x, y } = this;
    const colours = byId("colours").value;
    const key = [x.low, x.high, y.low, y.high, this.width, colours].join();
    if (this.#density?.key !== key) {
      this.#density = { key, ...this.#countPixels(COLOUR_MAPS[colours]) };
    }
    this.clipped(() => {
      const { picture } = this.#density;
      this.context.imageSmoothingEnabled = false;
      this.context.drawImage(picture, box.left, box.top, picture.width * CELL_PX,
        picture.height * CELL_PX);
      this.#paintGuides();
      this.#paintPointer();
    });
    this.horizontalAxis(placedTicks(x, 55), box.bottom, 1, "g");
    this.verticalAxis(placedTicks(y, 55), box.left, -1, "s", 46);
    const scale = new Scale([1, this.#density.most], [box.bottom, box.top], { log: true, whole: true });
    this.colourBar(COLOUR_MAPS[colours], scale, "Pixels", 42);
  }

  #countPixels(colours) {
    const { box, x, y } = this;
    const { g, s, indices } = this.#data;
    const [columns, rows] = [box.right - box.left, box.bottom - box.top]
      .map((px) => Math.ceil(px / CELL_PX));
    const cells = new Uint32Array(columns * rows);
    let most = 2;
    for (const i of indices) {
      const column = Math.floor((x.at(g[i]) - box.left) / CELL_PX);
      const row = Math.floor((y.at(s[i]) - box.top) / CELL_PX);
      if (column >= 0 && column < columns && row >= 0 && row < rows) {
        most = Math.max(most, ++cells[row * columns + column]);
      }
    }
    const levels = new Scale([1, most], [0, LEVELS - 1], { log: true });
    const words = cells.map((n) => n && colours[Math.round(levels.at(n))]);
    return { most, picture: bitmap(this.#cells, words, columns) };
  }

  // The semicircle is where single exponential decays lie.
  #paintGuides() {
    const { context, x, y } = this;
    const stroke = (colour, lineWidth, path) => {
      Object.assign(context, { strokeStyle: this.colour(colour), lineWidth });
      context.stroke(new Path2D(path));
    };
    const [left, right, base, radius] = [x.at(0), x.at(1), y.at(0), x.slope / 2];
    stroke("quiet", 1, `M${left} ${base}A${radius} ${radius} 0 0 1 ${right} ${base}z`);
    if (this.centre) {
      const cross = `M${x.at(this.centre[0]) - 7} ${y.at(this.centre[1])}h14m-7 -7v14`;
      stroke("panel", 4, cross);
      stroke("peak", 2, cross);
    }
  }

  #paintPointer() {
    const { context, pointer, dragStart } = this;
    if (dragStart && pointer) {
      Object.assign(context, { fillStyle: this.colour("quiet"), globalAlpha: 0.3 });
      context.fillRect(dragStart.x, dragStart.y, pointer.x - dragStart.x, pointer.y - dragStart.y);
    }
    if (this.holds(pointer)) {
      setText("phasor-readout", describe(this.x.valueAt(pointer.x), this.y.valueAt(pointer.y)));
    }
  }

  dragged(from, to) {
    if (from !== to) {
      this.#view = ["x", "y"].map((axis) => {
        const ends = [from, to].map((point) => this[axis].valueAt(point[axis]));
        return [Math.min(...ends), Math.max(...ends, Math.min(...ends) + LEAST_SPAN)];
      });
    }
  }

  // maps.modulation may stretch the phasors past the unit circle.
  zoom(point, factor) {
    const limits = [-4, 4];
    this.#view = ["x", "y"].map((axis) => {
      const scale = this[axis];
      const centre = clamp(scale.valueAt(point[axis]), ...limits);
      return zoomed([scale.low, scale.high], centre, factor, limits, LEAST_SPAN);
    });
  }

  zoomOut() {
    this.#view = null;
  }
}
