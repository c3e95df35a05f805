// Colour maps, the marks for pixels without an ordinary value, and the automatic colour range.
import { roundStep } from "./plot.js";

export const LEVELS = 256;
const SAMPLES = 2048;
const OUTLIERS = 0.01; // The share of pixels that may lie past each end of the range.

// Evenly spaced stops of matplotlib's viridis and inferno (CC0) and of Google's Turbo.
const STOPS = {
  Viridis: "440154 482475 414487 355f8d 2a788e 21918c 22a884 44bf70 7ad151 bddf26 fde725",
  Inferno: "160b39 420a68 6a176e 932667 bc3754 dd513a f37819 fca50a f6d746 fcffa4",
  Turbo: "30123b 4559cb 3e9bfe 19d5cd 46f884 a4fc3c e1dd37 fea431 f05b12 c32503 7a0403",
  Grey: "202020 ffffff",
};

const channels = (hex) => [0, 2, 4].map((at) => parseInt(hex.slice(at, at + 2), 16));

// One word of an ImageData.
const packed = (rgb) => new Uint32Array(Uint8ClampedArray.of(...rgb, 255).buffer)[0];

function interpolate(text) {
  const stops = text.split(" ").map(channels);
  return Uint32Array.from({ length: LEVELS }, (_, level) => {
    const place = (level / (LEVELS - 1)) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    const share = place - below;
    return packed(stops[below].map((low, i) => low + share * (stops[below + 1][i] - low)));
  });
}

export const COLOUR_MAPS = Object.fromEntries(
  Object.entries(STOPS).map(([name, stops]) => [name, interpolate(stops)]),
);

const mark = (label, hex, flag = 0) =>
  ({ label, flag, css: `#${hex}`, word: packed(channels(hex)) });

// A pixel takes the first mark whose flag it has.
export const FLAG_MARKS = [
  mark("masked", "8d939c", 2),
  mark("missing data", "ff2d55", 1),
  mark("saturated", "ff9ff3", 4),
  mark("no chunk", "c9a27c", 8),
];
export const [MASKED] = FLAG_MARKS;
export const NO_VALUE = mark("no value", "000000");
export const FOREIGN = mark("not this daemon's", "d5d9df");

function bulk(values, log) {
  const usable = [];
  for (const value of values) {
    if (value > (log ? 0 : -Infinity)) {
      usable.push(value);
    }
  }
  // An odd stride does not fall into step with the columns of the usual detectors.
  const stride = Math.ceil(usable.length / SAMPLES) | 1;
  const sample = new Float64Array(usable.filter((_, i) => i % stride === 0)).sort();
  const skipped = Math.floor(sample.length * OUTLIERS);
  const [low, high] = [sample[skipped], sample.at(-1 - skipped)];
  return low < high ? [low, high] : [sample[0], sample.at(-1)];
}

function rounded([low, high], log) {
  if (log) {
    return [1 / roundStep(1 / low), roundStep(high > low ? high : 2 * high)];
  }
  const step = roundStep((high - low || Math.abs(high) || 20) / 20);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ends = [first, last > first ? last : first + 1];
  return ends.map((steps) => Number((steps * step).toPrecision(12)));
}

// A round range that holds the bulk of the values. It keeps to `previous` while that fits well,
// so that noise does not make the colours flicker.
export function automaticRange(values, log, previous) {
  const [low, high] = bulk(values, log);
  if (low === undefined) {
    return previous;
  }
  const fresh = rounded([low, high], log);
  if (!previous) {
    return fresh;
  }
  const width = ([from, to]) => (log ? Math.log(to / from) : to - from);
  const joined = [Math.min(previous[0], fresh[0]), Math.max(previous[1], fresh[1])];
  return width(fresh) > 0.6 * width(joined) ? joined : fresh;
}
