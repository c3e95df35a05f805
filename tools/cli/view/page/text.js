// Numbers as text, and text into the page. Nothing here or elsewhere parses text as HTML.

const whole = new Intl.NumberFormat("en");
const PREFIXES = ["", "k", "M", "G", "T"];

export const byId = (id) => document.getElementById(id);
export const count = (value) => whole.format(value);
export const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);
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

const offered = new Map();

// `options` is a list of [value, label, group]; the group may be left out. The first is selected
// unless `chosen` is on offer. A list that has not changed is left alone, since it may be open.
export function setOptions(id, options, chosen = byId(id).value) {
  const select = byId(id);
  const key = JSON.stringify([options, chosen]);
  if (offered.get(id) === key) {
    return;
  }
  offered.set(id, key);
  select.replaceChildren();
  for (const [value, label, group] of options) {
    if (group && select.lastChild?.label !== group) {
      select.append(Object.assign(element("optgroup"), { label: group }));
    }
    (group ? select.lastChild : select).append(new Option(label, value));
  }
  select.selectedIndex = Math.max(0, options.findIndex(([value]) => String(value) === chosen));
}

// Choices are kept in the address's fragment, so that a reload or a bookmark has them too.
const fragment = () => new URLSearchParams(location.hash.slice(1));
export const remembered = (name) => fragment().get(name);

export function remember(choices) {
  const all = Object.entries({ ...Object.fromEntries(fragment()), ...choices });
  history.replaceState(null, "", `#${new URLSearchParams(all.filter(([, value]) => value))}`);
}
