// Questions about a frame's messages. A region is { top, bottom, left, right }, inclusive.
import { withUnit } from "./text.js";

const CURVE_SAMPLES = 256;

export const peaksPerPixel = (frame) => frame.position.shape[1];
export const valueTitle = (unit) => withUnit("Position", unit);

export const isSameFrame = (one, other) => Boolean(one && other) &&
  ["instance", "frame", "received_ns"].every((key) => one[key] === other[key]);

// Of a message, or of the `detector` settings.
export const shapeOf = (frame) =>
  frame && [frame.rows, frame.columns, frame.bins, frame.first_pixel, frame.pixel_count].join();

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

export function hasPixels(frame, { top, bottom, left, right }) {
  const end = frame.first_pixel + frame.pixel_count;
  const row = Math.max(top, Math.ceil((frame.first_pixel - right) / frame.columns));
  return row <= bottom && row * frame.columns + left < end;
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

// A title, and the topics of its histograms and of its spectrum. No region means all pixels.
export function describeRegion(frame, region) {
  if (!region || (isWhole(frame, region) && !isPixel(region))) {
    return { title: "All pixels", histograms: "sum/all", spectrum: "spectrum/all" };
  }
  const { top, bottom, left, right } = region;
  const ranges = `${top}-${bottom},${left}-${right}`;
  const pixel = top * frame.columns + left;
  return {
    title: isPixel(region) ? `Pixel ${pixel} (row ${top}, column ${left})`
      : `Rows ${top}–${bottom}, columns ${left}–${right}`,
    histograms: isPixel(region) ? `hist/${pixel}` : `sum/${ranges}`,
    spectrum: `spectrum/${ranges}`,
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

// Converts between bins and values for a region: by the mean of its pixels' curves, of which a
// sample is taken. Both give NaN without a calibration.
export function meanCurve(calibration, frame, region) {
  const indices = calibration?.knot_count ? regionIndices(frame, region) : [-1];
  const stride = Math.ceil(indices.length / CURVE_SAMPLES) | 1;
  const curves = indices.filter((_, i) => i % stride === 0)
    .map((index) => calibrationKnots(calibration, index)).filter(Boolean);
  const mean = (convert) => curves.reduce((sum, curve) => sum + convert(curve), 0) / curves.length;
  return {
    toValue: (bin) => mean(([bins, values]) => interpolate(bins, values, bin)),
    toBin: (value) => mean(([bins, values]) => interpolate(values, bins, value)),
  };
}
