// What the image can show, and the controls that choose it.
import { MASKED } from "./colours.js";
import { peaksPerPixel, valueTitle } from "./frame.js";
import { byId, remember, remembered, setOptions, withUnit } from "./text.js";

const GROUPS = {
  "peaks": "Peaks", "map/counts": "Windows", "map/mean": "Windows", "map/phasor": "Phasor",
};

// `array` names the message's array, unless `of` works the value out. It has an entry for each
// pixel, or for each of its peaks or windows as `per` says. `calibrated` ones need a calibration.
// `countedIn` is the topic whose `counts` say how many events lie behind each entry.
const PEAKS = { topic: "peaks" };
const MEANS = { topic: "map/mean", per: "window", countedIn: "map/counts" };
const PHASORS = { topic: "map/phasor", countedIn: "map/phasor" };
const QUANTITIES = [
  { ...PEAKS, key: "value", per: "peak", calibrated: valueTitle },
  { ...PEAKS, key: "position", per: "peak", title: "Position (bins)" },
  { ...PEAKS, key: "counts", per: "peak", title: "Net counts" },
  { ...PEAKS, key: "width", per: "peak", title: "Width, σ (bins)" },
  { ...PEAKS, key: "significance", per: "peak", title: "Significance (σ)" },
  { ...PEAKS, key: "background", per: "peak", title: "Background per bin" },
  { ...PEAKS, key: "valid", whole: true, title: "Valid events" },
  { ...PEAKS, key: "invalid", whole: true, title: "Invalid events" },
  { ...PEAKS, key: "count", whole: true, title: "Number of returns" },
  { ...PEAKS, key: "frames_present", whole: true, title: "Frames present" },
  { topic: "map/counts", key: "window_counts", array: "counts", per: "window", whole: true,
    title: "Counts" },
  { ...MEANS, key: "mean_value", array: "value", calibrated: (unit) => withUnit("Mean", unit) },
  { ...MEANS, key: "mean", title: "Mean (bins)" },
  { ...MEANS, key: "spread", title: "Spread, σ (bins)" },
  { ...PHASORS, key: "g", title: "Phasor g" },
  { ...PHASORS, key: "s", title: "Phasor s" },
  { ...PHASORS, key: "phase", title: "Phase (rad)", of: ({ g, s }, i) => Math.atan2(s[i], g[i]) },
  { ...PHASORS, key: "modulation", title: "Modulation",
    of: ({ g, s }, i) => Math.sqrt(g[i] ** 2 + s[i] ** 2) },
];

function returnChoices(n) {
  const ranks = ["strongest", "2nd strongest", "3rd strongest"];
  const ranked = Array.from({ length: n }, (_, k) => [
    k,
    `${ranks[k] ?? `${k + 1}th strongest`} return`,
  ]);
  return [...ranked, ["first", "nearest return"], ["last", "farthest return"]];
}

// The place in the peak arrays of one pixel's chosen return.
function peakIndex(frame, index, choice) {
  const start = index * peaksPerPixel(frame);
  if (choice !== "first" && choice !== "last") {
    return start + Number(choice);
  }
  const sign = choice === "first" ? -1 : 1;
  let best = start;
  for (let at = start + 1; at < start + frame.count[index]; at++) {
    best = sign * (frame.position[at] - frame.position[best]) > 0 ? at : best;
  }
  return best;
}

// Means and phasors of fewer counts are left out.
export const leastCounts = () => Math.max(1, byId("least-counts").valueAsNumber || 0);

export class QuantityChoice {
  #key = remembered("show");
  #window = remembered("window"); // Its name. It may be one that no message has brought yet.

  constructor(onChange) {
    byId("quantity").onchange = ({ target }) => {
      this.#choose(target.value, this.#window);
      onChange();
    };
    byId("window").onchange = ({ target }) => {
      this.#choose(this.#key, target.value);
      onChange();
    };
    byId("return").onchange = byId("least-counts").oninput = onChange;
  }

  // The first on offer stands in for a calibrated quantity of the same topic.
  get #chosen() {
    return QUANTITIES.find(({ key }) => key === this.#key) ?? QUANTITIES[0];
  }

  get topic() {
    return this.#chosen.topic;
  }

  get hasThreshold() {
    return Boolean(this.#chosen.countedIn);
  }

  // The topic that the threshold needs, or null. Values without counts are NaN as they come.
  get countsTopic() {
    return this.hasThreshold && leastCounts() > 1 ? this.#chosen.countedIn : null;
  }

  // The name of the window that the image shows, if any.
  get window() {
    return this.#chosen.per === "window" ? byId("window").value : null;
  }

  showWindow(name) {
    this.#choose(this.#chosen.per === "window" ? this.#key : "window_counts", name);
  }

  #choose(key, window) {
    [this.#key, this.#window] = [key, window];
    remember({ show: key, window });
  }

  // Fits the controls to the topic's message, if there is one yet, and returns the quantity.
  offer(message, calibration) {
    const offered = QUANTITIES.flatMap((quantity) => {
      const own = quantity.topic === this.topic && message;
      const source = own ? message.value && message : calibration;
      return !quantity.calibrated ? [quantity]
        : source ? [{ ...quantity, title: quantity.calibrated(source.unit) }] : [];
    });
    const quantity = offered.find(({ key }) => key === this.#key) ??
      offered.find(({ topic }) => topic === this.topic);
    setOptions("quantity", offered.map(({ key, title, topic }) => [key, title, GROUPS[topic]]),
      quantity.key);
    if (message?.names) {
      setOptions("window", message.names.map((name) => [name, name]), this.#window);
    }
    if (message?.position) {
      setOptions("return", returnChoices(peaksPerPixel(message)));
    }
    byId("return").hidden = quantity.per !== "peak" || !message;
    byId("window").parentElement.hidden = quantity.per !== "window" || !message;
    const part = { peak: byId("return").value, window: byId("window").selectedIndex }[quantity.per];
    return { ...quantity, part, least: this.countsTopic ? leastCounts() : 0 };
  }
}

// One value for each of the daemon's pixels, NaN where it has none. `quantity` is from offer(), and
// `counted` is the message of the choice's countsTopic.
export function imageValues(frame, { key, array = key, of, per, part, least }, counted) {
  const source = frame[array];
  const values = new Float64Array(frame.pixel_count);
  for (let index = 0; index < values.length; index++) {
    const at = per === "peak" ? peakIndex(frame, index, part)
      : per === "window" ? index * frame.names.length + part : index;
    const isLeftOut = frame.flags[index] & MASKED.flag || (least && counted.counts[at] < least);
    values[index] = isLeftOut ? NaN : of ? of(frame, at) : source[at];
  }
  return values;
}
