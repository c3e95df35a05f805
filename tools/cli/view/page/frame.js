// Questions about a `peaks` message. A region is { top, bottom, left, right }, inclusive.
import { MASKED } from "./colours.js";

const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);

const peaksPerPixel = (frame) => frame.position.shape[1];
export const valueTitle = (unit) => withUnit("Position", unit);

// What the image can show; `key` names an array of the message.
export function quantities(frame) {
  const calibrated = frame.value ? [{ key: "value", title: valueTitle(frame.unit) }] : [];
  return [
    ...calibrated,
    { key: "position", title: "Position (bins)" },
    { key: "counts", title: "Net counts" },
    { key: "width", title: "Width, σ (bins)" },
    { key: "significance", title: "Significance (σ)" },
    { key: "background", title: "Background per bin" },
    { key: "valid", title: "Valid events", perPixel: true },
    { key: "invalid", title: "Invalid events", perPixel: true },
    { key: "count", title: "Number of returns", perPixel: true },
    { key: "frames_present", title: "Frames present", perPixel: true },
  ];
}

export function returnChoices(frame) {
  const ranks = ["strongest", "2nd strongest", "3rd strongest"];
  const ranked = Array.from({ length: peaksPerPixel(frame) }, (_, k) => [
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

// One value for each of the daemon's pixels, NaN where it has none.
export function imageValues(frame, quantity, choice) {
  const array = frame[quantity.key];
  const values = new Float64Array(frame.pixel_count);
  for (let index = 0; index < values.length; index++) {
    const at = quantity.perPixel ? index : peakIndex(frame, index, choice);
    values[index] = frame.flags[index] & MASKED.flag ? NaN : array[at];
  }
  return values;
}

// The place of a pixel in the message's arrays, or -1 if it is another daemon's.
export function pixelIndex(frame, row, column) {
  const index = row * frame.columns + column - frame.first_pixel;
  return index >= 0 && index < frame.pixel_count ? index : -1;
}

export const isPixel = (region) => region.top === region.bottom && region.left === region.right;

export const isWhole = (frame, { top, bottom, left, right }) =>
  (bottom - top + 1) * (right - left + 1) === frame.rows * frame.columns;

export const wholeDetector = (frame) =>
  ({ top: 0, bottom: frame.rows - 1, left: 0, right: frame.columns - 1 });

export function regionIndices(frame, region) {
  const indices = [];
  for (let row = region.top; row <= region.bottom; row++) {
    for (let column = region.left; column <= region.right; column++) {
      const index = pixelIndex(frame, row, column);
      if (index >= 0) {
        indices.push(index);
      }
    }
  }
  return indices;
}

// The places in the peak arrays of all the region's peaks.
export function regionPeaks(frame, region) {
  const stride = peaksPerPixel(frame);
  const peaks = [];
  for (const index of regionIndices(frame, region)) {
    for (let k = 0; k < frame.count[index]; k++) {
      peaks.push(index * stride + k);
    }
  }
  return peaks;
}

export function describeRegion(frame, region) {
  const { top, bottom, left, right } = region;
  if (isPixel(region)) {
    const pixel = top * frame.columns + left;
    return { topic: `hist/${pixel}`, title: `Pixel ${pixel} (row ${top}, column ${left})` };
  }
  if (isWhole(frame, region)) {
    return { topic: "sum/all", title: "Sum of all pixels" };
  }
  return {
    topic: `sum/${top}-${bottom},${left}-${right}`,
    title: `Rows ${top}–${bottom}, columns ${left}–${right}`,
  };
}

// The [bins, values] that a pixel's calibration joins with lines, or null. A sum over pixels
// (index -1) has them only if all pixels are alike.
export function calibrationKnots(calibration, index) {
  if (calibration?.scale !== undefined) {
    return [[0, 1], [calibration.offset, calibration.offset + calibration.scale]];
  }
  if (!calibration?.knot_count?.[index]) {
    return null;
  }
  const start = calibration.knot_start[index];
  const end = start + calibration.knot_count[index];
  return [calibration.knot_bin.subarray(start, end), calibration.knot_value.subarray(start, end)];
}

// Linear between the knots and on past the ends; `from` rises or falls.
export function interpolate(from, to, x) {
  const sign = Math.sign(from.at(-1) - from[0]);
  let i = 0;
  while (i < from.length - 2 && sign * (x - from[i + 1]) > 0) {
    i++;
  }
  return to[i] + ((x - from[i]) / (from[i + 1] - from[i])) * (to[i + 1] - to[i]);
}
