// What the plots share: scales, ticks, axes, and a canvas that takes gestures.

const FONT = "12px system-ui, sans-serif";
const TICK_PX = 4;
const BAR = { gap: 12, width: 14 };
const CLICK_PX = 4; // A shorter drag is a click.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The smallest of 1, 2, 5, 10, 20 ... that is not below `least`.
export function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
}

// Maps values between `low` and `high` to canvas positions between `from` and `to`.
export class Scale {
  constructor([low, high], [from, to], { log = false, whole = false } = {}) {
    Object.assign(this, { low, high, from, to, log, whole });
    this.origin = log ? Math.log(low) : low;
    this.slope = (to - from) / ((log ? Math.log(high) : high) - this.origin);
  }

  at(value) {
    return this.from + ((this.log ? Math.log(value) : value) - this.origin) * this.slope;
  }

  // Of a linear scale.
  valueAt(position) {
    return this.low + (position - this.from) / this.slope;
  }

  // Round values that lie about `spacing` canvas pixels apart, or more.
  ticks(spacing) {
    const most = Math.max(2, Math.abs(this.to - this.from) / spacing);
    const [low, high] = [Math.min(this.low, this.high), Math.max(this.low, this.high)];
    if (this.log && high / low > 8) {
      const powers = multiples(Math.log10(low) - 1, Math.log10(high), 1);
      const factors = powers.length * 2 <= most ? [1, 2, 5] : [1];
      return powers
        .flatMap((power) => factors.map((factor) => factor * 10 ** power))
        .filter((value) => value >= low && value <= high && (value >= 1 || !this.whole));
    }
    return multiples(low, high, Math.max(roundStep((high - low) / most), this.whole ? 1 : 0));
  }
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: clamp(length || 0, 0, 100) }, (_, i) => (first + i) * step);
}

function tickLabel(value) {
  const tidy = Number(value.toPrecision(10));
  const extreme = Math.abs(tidy) >= 1e6 || (tidy !== 0 && Math.abs(tidy) < 1e-3);
  return extreme ? tidy.toExponential().replace("+", "") : String(tidy);
}

// Scales `range` about `centre`, and keeps it within `limits` and at least `least` wide.
export function zoomed([low, high], centre, factor, limits, least) {
  const width = Math.min(Math.max((high - low) * factor, least), limits[1] - limits[0]);
  const start = centre - ((centre - low) / (high - low)) * width;
  const kept = clamp(start, limits[0], limits[1] - width);
  return [kept, kept + width];
}

// Fills `canvas`, which is kept from frame to frame, and returns it.
export function bitmap(canvas, words, width) {
  const picture = new ImageData(new Uint8ClampedArray(words.buffer), width);
  if (canvas.width !== width || canvas.height !== picture.height) {
    Object.assign(canvas, { width, height: picture.height });
  }
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

// A subclass has paint(), and the gestures dragged(from, to, event), zoom(point, factor) and
// zoomOut().
export class Plot {
  #colours = {};
  #bar = new OffscreenCanvas(1, 1);
  width = 0;
  height = 0;
  pointer = null; // Where the pointer is, while it is over the canvas.
  dragStart = null;
  box = null; // The area within the axes, once something is painted.

  constructor(canvas) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    new ResizeObserver(() => this.#measure()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#measure());
    this.on("pointerdown", (point, event) => {
      if (event.button === 0 && this.holds(point)) {
        canvas.setPointerCapture(event.pointerId);
        this.dragStart = point;
      }
    });
    this.on("pointermove", (point) => (this.pointer = point));
    this.on("pointerleave", () => (this.pointer = this.dragStart = null));
    this.on("pointerup", (point, event) => this.#release(point, event));
    this.on("dblclick", () => this.zoomOut());
    this.on("wheel", (point, event) => {
      if (this.holds(point)) {
        event.preventDefault();
        this.zoom(point, Math.exp(clamp(event.deltaY, -200, 200) / 400));
      }
    });
  }

  on(type, handle) {
    const listener = (event) => {
      handle({ x: event.offsetX, y: event.offsetY }, event);
      this.draw();
    };
    this.canvas.addEventListener(type, listener, { passive: false });
  }

  #release(point, event) {
    const start = this.dragStart;
    this.dragStart = null;
    if (start && this.box) {
      const isClick = Math.hypot(point.x - start.x, point.y - start.y) < CLICK_PX;
      this.dragged(start, isClick ? start : point, event);
    }
  }

  holds(point) {
    const box = this.box;
    return Boolean(point && box) && point.x >= box.left && point.x <= box.right &&
      point.y >= box.top && point.y <= box.bottom;
  }

  // Asking for sizes or styles while drawing would make the browser lay the page out each time.
  #measure() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.#colours = {};
    this.draw();
  }

  colour(name) {
    return (this.#colours[name] ??= getComputedStyle(this.canvas).getPropertyValue(`--${name}`));
  }

  draw() {
    const { canvas, context } = this;
    const [width, height] = [this.width, this.height].map((n) => Math.round(n * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
    }
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    context.font = FONT;
    this.box = null;
    if (this.width > 0) {
      this.paint();
    }
  }

  clipped(paint) {
    const { context, box } = this;
    context.save();
    context.beginPath();
    context.rect(box.left, box.top, box.right - box.left, box.bottom - box.top);
    context.clip();
    paint();
    context.restore();
  }

  label(text, x, y, { align = "center", colour = "quiet", upright = true } = {}) {
    const context = this.context;
    context.save();
    Object.assign(context, { fillStyle: this.colour(colour), textAlign: align });
    context.textBaseline = "middle";
    context.translate(x, y);
    context.rotate(upright ? 0 : -Math.PI / 2);
    context.fillText(text, 0, 0);
    context.restore();
  }

  notice(text) {
    this.label(text, this.width / 2, this.height / 2);
  }

  // `ticks` holds [value, position]. `side` is 1 to label below the line at `y`, -1 above it.
  horizontalAxis(ticks, y, side, title) {
    const { context, box } = this;
    context.fillStyle = this.colour("quiet");
    context.fillRect(box.left, y, box.right - box.left, side);
    for (const [value, x] of ticks) {
      context.fillRect(Math.round(x), y, 1, side * TICK_PX);
      this.label(tickLabel(value), x, y + side * 14);
    }
    this.label(title, (box.left + box.right) / 2, y + side * 31, { colour: "text" });
  }

  // `side` is 1 to label right of the line at `x`, -1 left of it; the title is `room` away.
  verticalAxis(ticks, x, side, title, room) {
    const { context, box } = this;
    context.fillStyle = this.colour("quiet");
    context.fillRect(x, box.top, side, box.bottom - box.top);
    for (const [value, y] of ticks) {
      context.fillRect(x, Math.round(y), side * TICK_PX, 1);
      this.label(tickLabel(value), x + side * 7, y, { align: side > 0 ? "left" : "right" });
    }
    const middle = (box.top + box.bottom) / 2;
    this.label(title, x + side * room, middle, { colour: "text", upright: false });
  }

  // Right of the box. `scale` runs from its bottom to its top.
  colourBar(colours, scale, title, room) {
    const { top, bottom, right } = this.box;
    const picture = bitmap(this.#bar, colours.slice().reverse(), 1);
    this.context.drawImage(picture, right + BAR.gap, top, BAR.width, bottom - top);
    this.verticalAxis(placedTicks(scale, 35), right + BAR.gap + BAR.width, 1, title, room);
  }
}

export const placedTicks = (scale, spacing) =>
  scale.ticks(spacing).map((value) => [value, scale.at(value)]);
