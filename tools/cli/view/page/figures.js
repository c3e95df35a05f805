// The row of figures at the top: frame, rate, latency, input and losses.
import { byId, count, plural, prefixed, real, setText } from "./text.js";

// The counters of data that nobody asked to have left out.
const LOSSES = [
  "frames_incomplete", "frames_skipped", "frames_dropped", "messages_malformed", "events_late",
  "events_dropped", "events_duplicate", "events_foreign", "events_out_of_range",
];

export class Figures {
  #before = null; // The previous status, when it came, and the frames drawn since.

  showFrame(frame) {
    const notes = [`run ${frame.run}`];
    if (frame.frames > 1) {
      notes.unshift(`sum of ${count(frame.frames)}`);
    }
    if (!frame.complete) {
      notes.unshift("incomplete");
    }
    setText("frame", count(frame.frame), frame.complete ? "" : "bad");
    setText("frame-note", notes.join(", "));
    if (this.#before) {
      this.#before.drawn++;
    }
  }

  showStatus(status, now) {
    const before = this.#before?.status.instance === status.instance ? this.#before : null;
    const growth = (name) => Number(status.counters[name]) - Number(before.status.counters[name]);
    const milliseconds = (ns) => `${real(ns / 1e6, 3)} ms`;
    const { p50, p99 } = status.latency_ns;
    setText("rate", `${real(status.frames_per_second, 3)} frames/s`);
    setText("latency", p50 ? milliseconds(p50) : "–");
    setText("latency-note", p50 ? `median; p99 ${milliseconds(p99)}` : "");
    if (before) {
      // The daemon sends a status each second, which is a steadier clock than their arrival.
      const seconds = Math.max(1, status.sequence - before.status.sequence);
      setText("rate-note", `${Math.round((before.drawn * 1000) / (now - before.time))} drawn here`);
      setText("input", `${prefixed(growth("events_received") / seconds, "")} events/s`);
      setText("input-note", `${prefixed(growth("bytes_received") / seconds, "B/s")}, ` +
        `ring ${status.ring.used} of ${status.ring.size}`);
    }
    showLosses(status.counters, before && LOSSES.some((name) => growth(name) > 0));
    this.#before = { status, time: now, drawn: 0 };
  }
}

// `growing` is null until there are two statuses to compare.
function showLosses(counters, growing) {
  const causes = LOSSES.filter((name) => counters[name] > 0);
  const lines = causes.map((name) => `${count(counters[name])} ${name}`);
  if (causes.length === 0) {
    setText("losses", "None", "good");
    setText("losses-note", `in ${plural(counters.frames_published, "frame")}`);
  } else {
    const past = growing === null ? "Some so far" : "Earlier, none now";
    setText("losses", ...(growing ? ["Losing data now", "bad"] : [past, "warning"]));
    setText("losses-note", lines.join(", "));
  }
  byId("losses-note").title = lines.join("\n");
}
