// Decides which topics the page needs, and hands their messages to the figures and the plots.
import { Figures } from "./figures.js";
import {
  describeRegion, hasPixels, isSameFrame, shapeOf, wholeDetector,
} from "./frame.js";
import { Histograms } from "./histogram.js";
import { DetectorImage } from "./image.js";
import { Link } from "./link.js";
import { PhasorPlot } from "./phasor.js";
import { leastCounts, QuantityChoice } from "./quantities.js";
import { Store } from "./store.js";
import { byId, remember, remembered, setText } from "./text.js";
import { WindowEditor } from "./windows.js";

const SILENCE_MS = 3000; // The daemon sends its status each second.
const IDLE_MS = 1500;

const link = new Link(update);
const store = new Store(link, render);
const figures = new Figures();
const choice = new QuantityChoice(render);
const editor = new WindowEditor(store, (name) => {
  choice.showWindow(name);
  render();
});
export const histograms = new Histograms((ends) => editor.set(ends));
export const phasors = new PhasorPlot();
export const image = new DetectorImage(select);

let detector = null; // Its shape, from the status or from a frame.
let region = null; // Null for the whole detector.
let frozen = null; // During a pause, the messages as they were.
let newest = null; // A message of the newest frame that was published.
let heardAt = performance.now();
let frameAt = -Infinity;

function select(chosen) {
  region = chosen;
  render();
}

const panel = () => document.querySelector("#panels :checked").value;

function describeSelection() {
  const selection = describeRegion(detector, region);
  const topic = panel() === "phasor" ? "map/phasor" : selection[panel()];
  const isOurs = !region || hasPixels(detector, region);
  return { title: selection.title, topic: isOurs ? topic : null };
}

function whyNot(topic) {
  if (!topic) {
    return "These pixels belong to another daemon";
  }
  if (frozen) {
    return "Resume to see this";
  }
  if (!store.status?.counters.frames_published) {
    return "Waiting for the first frame";
  }
  return store.canFetch ? store.faults.get(topic) ?? "Asking the daemon"
    : "Waiting for the next frame. With --control, the viewer could show this now.";
}

// Calls show() only if any of `inputs` has changed since the last call for that plot.
const drawn = new Map();
function whenChanged(plot, inputs, show) {
  if (inputs.some((input, i) => input !== drawn.get(plot)?.[i])) {
    drawn.set(plot, inputs);
    show();
  }
}

function showImage(frame, counted, area) {
  const quantity = choice.offer(frame, store.calibration);
  const lacksCounts = frame && quantity.least &&
    !(counted && JSON.stringify(counted.names) === JSON.stringify(frame.names));
  image.waiting = whyNot(lacksCounts ? choice.countsTopic : choice.topic);
  image.region = area;
  whenChanged(image, [frame, counted, JSON.stringify(quantity), image.waiting],
    () => image.show(lacksCounts ? undefined : frame, quantity, counted));
  whenChanged("selection", [region], () => image.draw());
}

function showPanel(topic, message, frame, area) {
  const waiting = whyNot(topic);
  const isPhasor = panel() === "phasor";
  byId("phasor-panel").hidden = !isPhasor;
  byId("histogram-panel").hidden = byId("save").hidden = isPhasor;
  byId("least-counts").parentElement.hidden = !isPhasor && !choice.hasThreshold;
  byId("window-editor").hidden = !store.canFetch;
  byId("peaks").hidden = choice.topic !== "peaks";
  if (isPhasor) {
    phasors.waiting = waiting;
    whenChanged(phasors, [message, region, leastCounts(), waiting],
      () => phasors.show(message, area, leastCounts()));
    return;
  }
  const { calibration, canFetch } = store;
  const maps = canFetch || choice.window !== null ? store.status?.config.maps : null;
  const peaks = choice.topic === "peaks" && isSameFrame(frame, message) ? frame : null;
  Object.assign(histograms, { waiting, calibration, canFetch, maps, window: choice.window });
  const inputs = [calibration, canFetch, JSON.stringify(maps), choice.window];
  whenChanged(histograms, [topic, message, peaks, waiting, ...inputs],
    () => histograms.show({ topic, region: area }, message, peaks));
}

function render() {
  const { title, topic } = describeSelection();
  const topics = [choice.topic, choice.countsTopic, topic];
  store.want([...new Set(topics.filter(Boolean))]);
  const [frame, counted, message] = topics
    .map((name) => (frozen ?? store.messages).get(name))
    .map((held) => (held && shapeOf(held) === shapeOf(detector) ? held : undefined));
  const area = region ?? (detector && wholeDetector(detector));
  setText("selection", title);
  setText("control-fault", store.faults.get("status") ?? "");
  showImage(frame, counted, area);
  showPanel(topic, message, frame, area);
  const described = frame ?? message;
  whenChanged(figures, [described], () => described && figures.showFrame(described));
}

function state(now) {
  if (!link.connected) {
    return ["pixhist view is gone; retrying", "bad"];
  }
  if (now - heardAt > SILENCE_MS) {
    return ["No word from the daemon; retrying", "bad"];
  }
  if (!detector) {
    return ["Connecting", "warning"];
  }
  if (frozen) {
    return ["Paused", "warning"];
  }
  return now - frameAt < IDLE_MS ? ["Live", "good"] : ["Idle", "warning"];
}

function showState(now) {
  const [text, level] = state(now);
  const { status } = store;
  setText("state", text, level);
  document.body.classList.toggle("stale", level === "bad");
  setText("source", [
    link.endpoints.from,
    detector && `${detector.rows} × ${detector.columns} pixels, ${detector.bins} bins`,
    status && `${status.backend}: ${status.device}`,
  ].filter(Boolean).join(" · "));
}

function noteShape(shape) {
  if (shapeOf(shape) !== shapeOf(detector)) {
    detector = shape;
    region = null;
    [image, histograms, phasors].forEach((plot) => plot.zoomOut());
  }
}

function update(results) {
  const now = performance.now();
  const isFirst = !detector; // Its frame may be an old one.
  for (const [topic, message] of results) {
    heardAt = now;
    if (topic === "status") {
      figures.showStatus(message, now);
      noteShape(message.config.detector);
    } else if (topic !== "calibration") {
      frameAt = isFirst || isSameFrame(message, newest) ? frameAt : now;
      newest = message;
      noteShape(message);
    }
  }
  store.receive(results);
  render();
  showState(now);
}

byId("pause").onclick = ({ target }) => {
  frozen = frozen ? null : new Map(store.messages);
  target.textContent = frozen ? "Resume" : "Pause";
  target.setAttribute("aria-pressed", Boolean(frozen));
  render();
};

byId("select-all").onclick = () => {
  image.zoomOut();
  select(null);
  image.draw();
};

byId("zoom-out").onclick = () => {
  const plot = panel() === "phasor" ? phasors : histograms;
  plot.zoomOut();
  plot.draw();
};

byId("colours").addEventListener("change", () => phasors.draw());

for (const input of byId("panels").querySelectorAll("input")) {
  input.checked ||= input.value === remembered("panel");
  input.onchange = () => {
    remember({ panel: panel() });
    histograms.zoomOut();
    render();
  };
}
render();
