// Numbers as text, and text into the page. Nothing here or elsewhere parses text as HTML.

const whole = new Intl.NumberFormat("en");
const PREFIXES = ["", "k", "M", "G", "T"];

export const byId = (id) => document.getElementById(id);
export const count = (value) => whole.format(value);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// At least `digits` significant digits, and the whole integer part.
export function real(value, digits = 4) {
  if (!Number.isFinite(value)) {
    return "–";
  }
  const magnitude = value === 0 ? 0 : Math.floor(Math.log10(Math.abs(value)));
  if (magnitude < -4 || magnitude > 8) {
    return value.toExponential(digits - 1);
  }
  return value.toFixed(Math.max(0, digits - 1 - magnitude));
}

export function prefixed(value, unit) {
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), PREFIXES.length - 1);
  return `${real(value / 1000 ** power, 3)} ${PREFIXES[power]}${unit}`;
}

export function setText(id, text, className) {
  const node = byId(id);
  if (node.textContent !== text) {
    node.textContent = text;
  }
  if (className !== undefined) {
    node.className = className;
  }
}

// Strings among the children become text nodes.
export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

// `options` is a list of [value, label]. The choice stays if it is still on offer.
export function setOptions(id, options) {
  const select = byId(id);
  const chosen = select.value;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  select.selectedIndex = Math.max(0, options.findIndex(([value]) => String(value) === chosen));
}
