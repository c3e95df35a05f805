// Joins the link to the figures, the image and the histograms.
import { Figures } from "./figures.js";
import { describeRegion, regionIndices, wholeDetector } from "./frame.js";
import { Histograms } from "./histogram.js";
import { DetectorImage } from "./image.js";
import { Link } from "./link.js";
import { byId, setText } from "./text.js";

const SILENCE_MS = 3000; // The daemon sends its status each second.
const IDLE_MS = 1500;

const figures = new Figures();
export const histograms = new Histograms();
export const image = new DetectorImage((region) => select(image.frame, region));
const link = new Link(update);

let paused = false;
let unshown = null; // The newest results with a frame; they wait here during a pause.
let status = null;
let heardAt = performance.now();
let frameAt = -Infinity;

function select(frame, region) {
  const { topic, title } = describeRegion(frame, region);
  const isOurs = regionIndices(frame, region).length > 0;
  link.topic = isOurs ? topic : "";
  image.region = region;
  setText("selection", title);
  histograms.waiting = !isOurs ? "These pixels belong to another daemon"
    : paused ? "Resume to see these histograms" : "Waiting for the next frame";
  histograms.select(region, topic);
}

const shape = (frame) =>
  frame && [frame.rows, frame.columns, frame.bins, frame.first_pixel, frame.pixel_count].join();

function showFrame(frame) {
  if (shape(frame) !== shape(image.frame)) {
    image.zoomOut();
    histograms.zoomOut();
    select(frame, wholeDetector(frame));
  }
  image.show(frame);
  figures.showFrame(frame);
}

function state(now) {
  if (!link.connected) {
    return ["pixhist view is gone; retrying", "bad"];
  }
  if (now - heardAt > SILENCE_MS) {
    return ["No word from the daemon; retrying", "bad"];
  }
  if (!status && !image.frame) {
    return ["Connecting", "warning"];
  }
  if (paused) {
    return ["Paused", "warning"];
  }
  return now - frameAt < IDLE_MS ? ["Live", "good"] : ["Idle", "warning"];
}

function showState(now) {
  const [text, level] = state(now);
  const { frame } = image;
  setText("state", text, level);
  document.body.classList.toggle("stale", level === "bad");
  setText("source", [
    link.source,
    frame && `${frame.rows} × ${frame.columns} pixels, ${frame.bins} bins`,
    status && `${status.backend}: ${status.device}`,
  ].filter(Boolean).join(" · "));
}

function update(results) {
  const now = performance.now();
  if (results.has("calibration")) {
    histograms.calibration = results.get("calibration").calibration;
  }
  if (results.has("status")) {
    status = results.get("status");
    heardAt = now;
    figures.showStatus(status, now);
  }
  if (results.has("peaks")) {
    heardAt = now;
    frameAt = image.frame ? now : frameAt; // The page's first frame may be an old one.
    unshown = results;
  }
  if (unshown && !paused) {
    showFrame(unshown.get("peaks"));
    if (unshown.has(link.topic)) {
      histograms.show(unshown.get(link.topic), image.frame);
    }
    unshown = null;
  }
  showState(now);
}

byId("pause").onclick = ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  target.setAttribute("aria-pressed", paused);
};

byId("select-all").onclick = () => {
  if (image.frame) {
    select(image.frame, wholeDetector(image.frame));
    image.zoomOut();
    image.draw();
  }
};
