// The valid and invalid histograms of the selected pixel or region, or its calibrated spectrum,
// with its peaks and the maps' windows. A spectrum's steps take the place of the bins.
import {
  calibrationKnots, interpolate, isPixel, isSameFrame, meanCurve, pixelIndex, regionPeaks,
  valueTitle,
} from "./frame.js";
import { clamp, placedTicks, Plot, roundStep, Scale, zoomed } from "./plot.js";
import { byId, count, element, plural, real, setText, withUnit } from "./text.js";
import { readWindow } from "./windows.js";

const MARGIN = { left: 66, right: 24, top: 10, bottom: 42 };
const SERIES = ["invalid", "valid"]; // In the order of painting.
const PEAK_ROOM_PX = 26; // Above the highest bin, for the peaks' marks.
const STEP_PX = 1.5;
const LEAST_BINS = 8;
const PEAK_VIEW_SIGMAS = 24;
const FAR = 1e30; // Stands for a window's open end.
const LOG_FLOOR = 0.5; // One count stands clear of the axis.
const HINTS = {
  zoom: "Drag or scroll to zoom. Double-click to see all.",
  window: "Drag a window to see its map. Scroll or Shift-drag to zoom. Double-click to see all.",
};

const total = (counts) => Math.round(counts.reduce((sum, n) => sum + n, 0));

export class Histograms extends Plot {
  calibration = null;
  maps = null; // The daemon's settings of that name, if its windows are to be shown.
  window = null; // The name of the one that the image shows.
  canFetch = false; // If so, a drag makes a window.
  waiting = ""; // Shown until there is data.
  #data = null; // valid, invalid, frames, their message, and any `peaks` message of its frame.
  #curve = null; // Made when it is first needed.
  #view = null; // The bins in sight, when zoomed in.
  #top = 0;

  // Calls onWindow with the ends of a dragged window, in bins and as values: { bin, value }.
  constructor(onWindow) {
    super(byId("histogram"));
    this.onWindow = onWindow;
    for (const id of [...SERIES, "histogram-log"]) {
      byId(id).onchange = () => this.draw();
    }
    byId("save").onclick = () => this.#save();
    // Not a click: the rows are replaced with each frame, perhaps before the button comes up.
    byId("peaks").querySelector("tbody").onpointerdown = ({ target }) =>
      this.#zoomToPeak(this.#data.peaks[target.closest("tr").sectionRowIndex]);
  }

  // `message` is undefined while there is none, and `frame` is null without its frame's peaks.
  show({ topic, region }, message, frame) {
    const before = topic === this.topic ? this.#data : null;
    Object.assign(this, { region, topic });
    this.#top = before ? this.#top : 0;
    this.#curve = null;
    this.#data = message && {
      ...this.#counts(message, before),
      message,
      frame,
      peaks: frame ? regionPeaks(frame, region) : [],
    };
    byId("histogram-readout").dataset.hint = this.canFetch ? HINTS.window : HINTS.zoom;
    this.#describe();
    this.draw();
  }

  // Sums of several frames overlap, so adding them would count events twice.
  #counts(message, before) {
    byId("add-up").disabled = message.frames > 1;
    const adding = byId("add-up").checked && message.frames === 1 && before &&
      ["frames", "run", "instance", "start", "step"]
        .every((key) => before.message[key] === message[key]) &&
      before.valid.length === message.valid.length;
    if (adding && isSameFrame(before.message, message)) {
      return before;
    }
    const [invalid, valid] = SERIES.map((key) => (adding
      ? before[key].map((n, bin) => n + message[key][bin]) : new Float64Array(message[key])));
    return { valid, invalid, frames: message.frames + (adding ? before.frames : 0) };
  }

  get #isSpectrum() {
    return this.#data.message.step !== undefined;
  }

  // The [places, values] that turn the plot's own axis into values, if any do so exactly.
  get #knots() {
    const { region } = this;
    const { message } = this.#data;
    if (this.#isSpectrum) {
      return [[-0.5, 0.5], [message.start, message.start + message.step]];
    }
    const index = isPixel(region) ? pixelIndex(message, region.top, region.left) : -1;
    return calibrationKnots(this.calibration, index);
  }

  get #unit() {
    return this.#isSpectrum ? this.#data.message.unit : this.calibration.unit;
  }

  // For each choice of maps.unit, the functions [from a place on the plot's own axis, and back].
  get #conversions() {
    this.#curve ??= meanCurve(this.calibration, this.#data.message, this.region);
    const same = (x) => x;
    const { toValue, toBin } = this.calibration ? this.#curve : { toValue: same, toBin: same };
    if (!this.#isSpectrum) {
      return { bin: [same, same], value: [toValue, toBin] };
    }
    const [places, values] = this.#knots;
    const valueAt = (place) => interpolate(places, values, place);
    const placeOf = (value) => interpolate(values, places, value);
    return {
      bin: [(place) => toBin(valueAt(place)), (bin) => placeOf(toValue(bin))],
      value: [valueAt, placeOf],
    };
  }

  // Where a peak lies on the plot's own axis.
  #place(at) {
    const { position, value = position } = this.#data.frame;
    return this.#isSpectrum ? this.#conversions.value[1](value[at]) : position[at];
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
    byId("peaks").querySelector("p").textContent = data?.frame && !listed.length ? note : "";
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
    box.top = knots && !this.#isSpectrum ? MARGIN.bottom : MARGIN.top;
    box.bottom = this.height - MARGIN.bottom;
    this.box = box;
    this.x = new Scale(this.#view ?? this.#limits, [box.left, box.right], { whole: true });
    const series = SERIES.filter((key) => byId(key).checked)
      .map((key) => [key, this.#steps(this.#data[key])]);
    this.y = this.#countScale(series);
    this.#paintAxes(knots);
    this.clipped(() => {
      this.#paintWindows();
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
    const isSpectrum = this.#isSpectrum;
    const step = isSpectrum && `${real(this.#data.message.step, 3)} ${this.#unit}`;
    this.verticalAxis(counts, box.left, -1, `Counts per ${step || "bin"}`, 56);
    if (!isSpectrum) {
      this.horizontalAxis(placedTicks(x, 60), box.bottom, 1, "Bin");
    }
    if (knots) {
      const [bins, values] = knots;
      const ends = [x.low, x.high].map((bin) => interpolate(bins, values, bin));
      const ticks = new Scale(ends, [x.from, x.to]).ticks(60)
        .map((value) => [value, x.at(interpolate(values, bins, value))]);
      const [y, side] = isSpectrum ? [box.bottom, 1] : [box.top, -1];
      this.horizontalAxis(ticks, y, side, withUnit("Value", this.#unit));
    }
  }

  // Names take turns in three lines, so that those of close windows can be read.
  #paintWindows() {
    const { context, box, x, maps } = this;
    const windows = (maps?.windows ?? []).map(readWindow)
      .filter(({ low, high }) => Number.isFinite(low) || Number.isFinite(high));
    windows.forEach(({ name, low, high }, i) => {
      const edges = maps.unit === "bin" ? [Math.ceil(low) - 0.5, Math.floor(high) + 0.5] : [low, high];
      const [left, right] = edges
        .map((edge) => x.at(this.#conversions[maps.unit][1](clamp(edge, -FAR, FAR))))
        .map((px) => clamp(px, box.left, box.right)).sort((a, b) => a - b);
      if (left < right) {
        const colour = name === this.window ? "window" : "quiet";
        Object.assign(context, { fillStyle: this.colour(colour), globalAlpha: 0.18 });
        context.fillRect(left, box.top, Math.max(right - left, 1), box.bottom - box.top);
        context.globalAlpha = 1;
        const half = context.measureText(name).width / 2 + 2;
        const middle = clamp((left + right) / 2, box.left + half, box.right - half);
        this.label(name, middle, box.top + 8 + 14 * (i % 3), { colour });
      }
    });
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
    const places = this.#data.peaks.map((at) => this.x.at(this.#place(at)));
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
    const value = knots && `${real(interpolate(...knots, bin), 6)} ${this.#unit}`.trim();
    const place = this.#isSpectrum ? value : `Bin ${bin}${value ? ` (${value})` : ""}`;
    setText("histogram-readout",
      `${place}: ${count(valid[bin])} valid, ${count(invalid[bin])} invalid`);
  }

  #save() {
    const { valid, invalid, message } = this.#data;
    const knots = this.#knots;
    const columns = Object.entries({
      bin: !this.#isSpectrum && ((bin) => bin),
      value: knots && ((bin) => interpolate(...knots, bin)),
      valid: (bin) => valid[bin],
      invalid: (bin) => invalid[bin],
    }).filter(([, cell]) => cell);
    const lines = Array.from(valid, (_, bin) => columns.map(([, cell]) => cell(bin)).join());
    const text = [columns.map(([title]) => title).join(), ...lines, ""].join("\n");
    const link = element("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = `${this.topic.replace(/[/,]/g, "_")}_frame_${message.frame}.csv`;
    link.click();
    URL.revokeObjectURL(link.href);
  }

  #zoomToPeak(at) {
    const { position, width } = this.#data.frame;
    const half = (PEAK_VIEW_SIGMAS * Math.max(width[at], 1)) / 2;
    this.#zoomTo([position[at] - half, position[at] + half].map(this.#conversions.bin[1]));
    this.draw();
  }

  #zoomTo(ends) {
    const [low, high] = [Math.min(...ends), Math.max(...ends, ends[0] + 1)];
    this.#view = zoomed([low, high], (low + high) / 2, 1, this.#limits, LEAST_BINS);
  }

  dragged(from, to, { shiftKey }) {
    if (from === to) {
      return;
    }
    const ends = [from, to].map(({ x }) => this.x.valueAt(clamp(x, this.x.from, this.x.to)));
    if (this.canFetch && !shiftKey) {
      const { bin, value } = this.#conversions;
      this.onWindow({ bin: ends.map(bin[0]), value: ends.map(value[0]) });
    } else {
      this.#zoomTo(ends);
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
