// The texts of maps.windows, such as "Fe:6.2..6.6", and the controls that change them.
import { byId, setText } from "./text.js";

const DIGITS = 6;

// As the daemon reads it, which has checked the text.
export function readWindow(text) {
  const colon = text.lastIndexOf(":");
  const range = text.slice(colon + 1).trim();
  const dots = range.indexOf("..");
  const [low, high] = [range.slice(0, Math.max(dots, 0)), range.slice(dots + 2)].map(parseFloat);
  return {
    name: colon < 0 ? range : text.slice(0, colon).trim(),
    low: Number.isNaN(low) ? -Infinity : low,
    high: Number.isNaN(high) ? Infinity : high,
  };
}

// Bins are whole, and a window holds at least the one that it was dragged in.
function rangeText(ends, unit) {
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  if (unit !== "bin") {
    return [low, high].map((end) => Number(end.toPrecision(DIGITS))).join("..");
  }
  const middle = Math.round((low + high) / 2);
  return `${Math.min(Math.ceil(low), middle)}..${Math.max(Math.floor(high), middle)}`;
}

export class WindowEditor {
  // Calls onSet with the name of a window that the daemon has taken.
  constructor(store, onSet) {
    Object.assign(this, { store, onSet });
    byId("remove-window").onclick = () => {
      const { name } = this;
      this.#change(({ windows }) => windows.filter((text) => readWindow(text).name !== name));
    };
  }

  get name() {
    return byId("window-name").value.trim() || byId("window-name").placeholder;
  }

  // `ends` has the two ends for each choice of maps.unit. The other windows stay as they are.
  async set(ends) {
    const { name } = this;
    const taken = await this.#change(({ windows, unit }) => {
      if (!ends[unit].every(Number.isFinite)) {
        throw new Error("These pixels have no calibration, and windows are in its unit");
      }
      const at = windows.findIndex((text) => readWindow(text).name === name);
      const texts = [...windows];
      texts[at < 0 ? texts.length : at] = `${name}:${rangeText(ends[unit], unit)}`;
      return texts;
    });
    if (taken) {
      this.onSet(name);
    }
  }

  async #change(change) {
    try {
      await this.store.changeWindows(change);
      setText("window-fault", "");
      return true;
    } catch (error) {
      setText("window-fault", error.message);
      return false;
    }
  }
}
