// The valid and invalid histograms of the selected pixel or region, with its peaks.
import {
  calibrationKnots, interpolate, isPixel, pixelIndex, regionPeaks, valueTitle,
} from "./frame.js";
import { clamp, placedTicks, Plot, roundStep, Scale, zoomed } from "./plot.js";
import { byId, count, element, plural, real, setText } from "./text.js";

const MARGIN = { left: 66, right: 18, top: 10, bottom: 42 };
const SERIES = ["invalid", "valid"]; // In the order of painting.
const PEAK_ROOM_PX = 26; // Above the highest bin, for the peaks' marks.
const STEP_PX = 1.5;
const LEAST_BINS = 8;
const PEAK_VIEW_SIGMAS = 24;
const LOG_FLOOR = 0.5; // One count stands clear of the axis.

const total = (counts) => counts.reduce((sum, n) => sum + n, 0);

export class Histograms extends Plot {
  calibration = null;
  waiting = "Waiting for the first frame"; // Shown until there is data.
  #data = null; // valid, invalid, frames, and the `peaks` message that goes with them.
  #view = null; // The bins in sight, when zoomed in.
  #top = 0;

  constructor() {
    super(byId("histogram"));
    for (const id of [...SERIES, "histogram-log"]) {
      byId(id).onchange = () => this.draw();
    }
    byId("zoom-out").onclick = () => {
      this.zoomOut();
      this.draw();
    };
    byId("save").onclick = () => this.#save();
    // Not a click: the rows are replaced with each frame, perhaps before the button comes up.
    byId("peaks").querySelector("tbody").onpointerdown = ({ target }) =>
      this.#zoomToPeak(this.#data.peaks[target.closest("tr").sectionRowIndex]);
  }

  select(region, topic) {
    Object.assign(this, { region, topic });
    this.#data = null;
    this.#top = 0;
    this.#describe();
    this.draw();
  }

  show(message, frame) {
    // Sums of several frames overlap, so adding them would count events twice.
    byId("add-up").disabled = message.frames > 1;
    const before = this.#data;
    const adding = byId("add-up").checked && message.frames === 1 && before?.single &&
      before.frame.run === message.run && before.frame.instance === message.instance;
    const data = { frame, frames: message.frames, single: message.frames === 1 };
    data.peaks = regionPeaks(frame, this.region);
    for (const key of SERIES) {
      data[key] = adding ? before[key].map((n, bin) => n + message[key][bin])
        : new Float64Array(message[key]);
    }
    data.frames += adding ? before.frames : 0;
    this.#data = data;
    this.#describe();
    this.draw();
  }

  // The selected pixel's place in the frame, or -1 for a region.
  get #index() {
    const { region } = this;
    return isPixel(region) ? pixelIndex(this.#data.frame, region.top, region.left) : -1;
  }

  get #knots() {
    return calibrationKnots(this.calibration, this.#index);
  }

  get #limits() {
    return [-0.5, this.#data.valid.length - 0.5];
  }

  #describe() {
    const data = this.#data;
    const peaks = data?.peaks ?? [];
    const listed = data && isPixel(this.region) ? peaks : [];
    byId("save").disabled = !data;
    setText("totals", !data ? "" : `${count(total(data.valid))} valid, ` +
      `${count(total(data.invalid))} invalid in ${plural(data.frames, "frame")}`);
    this.#tabulate(listed);
    const note = peaks.length ? `Ticks along the top mark the ${plural(peaks.length, "peak")}.`
      : "No peaks.";
    byId("peaks").querySelector("p").textContent = data && !listed.length ? note : "";
  }

  #tabulate(peaks) {
    const frame = this.#data?.frame;
    const columns = !peaks.length ? [] : [
      ["Peak", (_, k) => String(k + 1)],
      ...(frame.value ? [[valueTitle(frame.unit), (at) => real(frame.value[at], 6)]] : []),
      ["Bin", (at) => frame.position[at].toFixed(2)],
      ["Net counts", (at) => real(frame.counts[at], 3)],
      ["σ (bins)", (at) => real(frame.width[at], 3)],
      ["Background", (at) => real(frame.background[at], 2)],
      ["Significance", (at) => `${real(frame.significance[at], 3)} σ`],
    ];
    const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
    const [head, body] = byId("peaks").querySelectorAll("thead, tbody");
    head.replaceChildren(row("th", columns.map(([title]) => title)));
    const cells = (at, k) => columns.map(([, cell]) => cell(at, k));
    body.replaceChildren(...peaks.map((at, k) => row("td", cells(at, k))));
  }

  // Steps of [first bin, bins, highest count]. A step is at least STEP_PX wide and shows
  // its highest bin, so that no narrow peak drops out of sight.
  #steps(counts) {
    const size = Math.ceil(STEP_PX / this.x.slope);
    const end = Math.min(Math.round(this.x.high) + 1, counts.length);
    const steps = [];
    for (let bin = Math.max(Math.round(this.x.low), 0); bin < end; bin += size) {
      let highest = 0;
      for (let i = Math.min(bin + size, end) - 1; i >= bin; i--) {
        highest = Math.max(highest, counts[i]);
      }
      steps.push([bin, size, highest]);
    }
    return steps;
  }

  #countScale(series) {
    const highest = Math.max(1, ...series.flatMap(([, steps]) => steps.map((step) => step[2])));
    if (highest > this.#top || highest < this.#top / 2) {
      const step = roundStep(highest / 10);
      this.#top = Math.ceil((1.1 * highest) / step) * step; // Headroom keeps the axis still.
    }
    const log = byId("histogram-log").checked;
    const positions = [this.box.bottom, this.box.top + PEAK_ROOM_PX];
    return new Scale([log ? LOG_FLOOR : 0, this.#top], positions, { log, whole: true });
  }

  paint() {
    setText("histogram-readout", "");
    if (!this.#data) {
      this.notice(this.waiting);
      return;
    }
    const knots = this.#knots;
    const box = { left: MARGIN.left, right: this.width - MARGIN.right };
    box.top = knots ? MARGIN.bottom : MARGIN.top;
    box.bottom = this.height - MARGIN.bottom;
    this.box = box;
    this.x = new Scale(this.#view ?? this.#limits, [box.left, box.right], { whole: true });
    const series = SERIES.filter((key) => byId(key).checked)
      .map((key) => [key, this.#steps(this.#data[key])]);
    this.y = this.#countScale(series);
    this.#paintAxes(knots);
    this.clipped(() => {
      this.#paintPeaks();
      this.#paintSeries(series);
      this.#paintPointer(knots);
    });
  }

  #paintAxes(knots) {
    const { context, box, x } = this;
    const counts = placedTicks(this.y, 35);
    context.fillStyle = this.colour("line");
    counts.forEach(([, y]) => context.fillRect(box.left, Math.round(y), box.right - box.left, 1));
    this.verticalAxis(counts, box.left, -1, "Counts per bin", 56);
    this.horizontalAxis(placedTicks(x, 60), box.bottom, 1, "Bin");
    if (knots) {
      const [bins, values] = knots;
      const ends = [x.low, x.high].map((bin) => interpolate(bins, values, bin));
      const ticks = new Scale(ends, [x.from, x.to]).ticks(60)
        .map((value) => [value, x.at(interpolate(values, bins, value))]);
      this.horizontalAxis(ticks, box.top, -1, valueTitle(this.calibration.unit));
    }
  }

  // Bars, since a long jagged line costs far more to draw. The shorter of two stands in front.
  #paintSeries(series) {
    const { context, box, x, y } = this;
    const ratio = devicePixelRatio;
    const snap = (position) => Math.round(position * ratio) / ratio;
    const paint = ([key, steps], isWanted) => {
      context.fillStyle = this.colour(key);
      for (const [bin, size, highest] of steps.filter(isWanted).filter((step) => step[2] > 0)) {
        const [left, top] = [snap(x.at(bin - 0.5)), snap(y.at(highest))];
        context.fillRect(left, top, snap(x.at(bin + size - 0.5)) - left, box.bottom - top);
      }
    };
    series.forEach((one) => paint(one, () => true));
    if (series.length === 2) {
      paint(series[0], (step, i) => step[2] < series[1][1][i][2]);
    }
  }

  #paintPeaks() {
    const { context, box } = this;
    const places = this.#data.peaks.map((at) => this.x.at(this.#data.frame.position[at]));
    context.fillStyle = this.colour("peak");
    if (!isPixel(this.region)) {
      this.#paintPeakDensity(places);
      return;
    }
    places.forEach((x, k) => {
      context.fill(new Path2D(`M${x} ${box.top + PEAK_ROOM_PX - 2}l-4 -8h8z`));
      this.label(String(k + 1), x, box.top + 9, { colour: "peak" });
      context.globalAlpha = 0.25;
      context.fillRect(x - 0.5, box.top + PEAK_ROOM_PX, 1, box.bottom);
      context.globalAlpha = 1;
    });
  }

  #paintPeakDensity(places) {
    const density = new Uint32Array(Math.ceil(this.width));
    places.forEach((x) => density[Math.floor(x)]++);
    const most = Math.max(...density);
    density.forEach((n, x) => {
      if (n > 0) {
        this.context.globalAlpha = 0.25 + (0.75 * n) / most;
        this.context.fillRect(x, this.box.top + 5, 1, 10);
      }
    });
    this.context.globalAlpha = 1;
  }

  #paintPointer(knots) {
    const { context, box, pointer } = this;
    if (!pointer || !(this.dragStart || this.holds(pointer))) {
      return;
    }
    const from = this.dragStart?.x ?? pointer.x;
    Object.assign(context, { fillStyle: this.colour("quiet"), globalAlpha: 0.3 });
    context.fillRect(from, box.top, pointer.x - from || 1, box.bottom - box.top);
    const { valid, invalid } = this.#data;
    const bin = clamp(Math.round(this.x.valueAt(pointer.x)), 0, valid.length - 1);
    const value = knots ? ` (${real(interpolate(...knots, bin), 6)} ${this.calibration.unit})` : "";
    setText("histogram-readout",
      `Bin ${bin}${value}: ${count(valid[bin])} valid, ${count(invalid[bin])} invalid`);
  }

  #save() {
    const { valid, invalid, frame } = this.#data;
    const knots = this.#knots;
    const lines = Array.from(valid, (n, bin) =>
      [bin, ...(knots ? [interpolate(...knots, bin)] : []), n, invalid[bin]].join());
    const text = [knots ? "bin,value,valid,invalid" : "bin,valid,invalid", ...lines, ""].join("\n");
    const link = element("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = `${this.topic.replace(/[/,]/g, "_")}_frame_${frame.frame}.csv`;
    link.click();
    URL.revokeObjectURL(link.href);
  }

  #zoomToPeak(at) {
    const { position, width } = this.#data.frame;
    const half = (PEAK_VIEW_SIGMAS * Math.max(width[at], 1)) / 2;
    const range = [position[at] - half, position[at] + half];
    this.#view = zoomed(range, position[at], 1, this.#limits, LEAST_BINS);
    this.draw();
  }

  dragged(from, to) {
    if (from !== to) {
      const ends = [from, to].map(({ x }) => this.x.valueAt(clamp(x, this.x.from, this.x.to)));
      const [low, high] = [Math.min(...ends), Math.max(...ends, ends[0] + 1)];
      this.#view = zoomed([low, high], (low + high) / 2, 1, this.#limits, LEAST_BINS);
    }
  }

  zoom(point, factor) {
    const range = this.#view ?? this.#limits;
    this.#view = zoomed(range, this.x.valueAt(point.x), factor, this.#limits, LEAST_BINS);
  }

  zoomOut() {
    this.#view = null;
  }
}
