// The newest message of each topic that the page shows. Messages come by subscription. With
// --control, `get` fills in what no frame has brought: after a run, or after a change of settings.
import { isSameFrame } from "./frame.js";

export class Store {
  messages = new Map();
  status = null;
  calibration = null;
  faults = new Map(); // For each topic whose last `get` failed, the cause.
  #asked = new Set(); // Topics that a `get` would tell nothing new about.
  #settledAt = null; // The frames published when the daemon was last seen idle.
  #instance = null; // Of the daemon that publishes. After a restart, the calibration has it first.
  #busy = false;

  constructor(link, onFetched) {
    Object.assign(this, { link, onFetched });
  }

  get canFetch() {
    return Boolean(this.link.endpoints.control);
  }

  want(topics) {
    this.link.topics = topics;
    this.#asked = new Set([...this.#asked].filter((topic) => this.#wanted.includes(topic)));
    this.#fetchNext();
  }

  // Takes an answer of the link's.
  receive(results) {
    for (const [topic, message] of results) {
      if (topic === "calibration") {
        // It comes on connecting, and whenever a live setting has changed.
        this.calibration = message.calibration;
        this.#instance = message.instance;
        this.#asked.clear();
      } else if (topic === "status") {
        this.#instance = message.instance;
        this.#noteStatus(message);
      } else if (!isSameFrame(message, this.messages.get(topic))) {
        this.#keep(topic, message);
      }
    }
    this.#fetchNext();
  }

  // `change` makes a list of windows from the `maps` settings as they are now.
  async changeWindows(change) {
    await this.link.setWindows(change((await this.#get("status")).config.maps));
    this.#asked.clear();
    this.#fetchNext();
  }

  get #wanted() {
    return ["status", ...this.link.topics];
  }

  #noteStatus(status) {
    if (status.instance !== this.status?.instance) {
      this.#asked.clear();
    } else if (status.uptime_s < this.status.uptime_s) {
      return;
    }
    this.status = status;
    // The subscription may have missed a run's end: it began too late, or its queue was full.
    if (status.state === "idle" && status.counters.frames_published !== this.#settledAt) {
      this.#settledAt = status.counters.frames_published;
      this.link.topics.forEach((topic) => this.#asked.delete(topic));
    }
  }

  // Without `get`, what was shown earlier is worth keeping while it is of the newest frame.
  #keep(topic, message) {
    this.messages.set(topic, message);
    this.faults.delete(topic);
    for (const [other, held] of this.messages) {
      if (!this.link.topics.includes(other) && (this.canFetch || !isSameFrame(held, message))) {
        this.messages.delete(other);
      }
    }
  }

  #keepFetched(topic, message) {
    const held = this.messages.get(topic);
    if (held?.instance === message.instance && held.received_ns > message.received_ns) {
      return;
    }
    this.#keep(topic, message);
    // Nothing is published about a reset: it shows as fewer frames in the same sum.
    for (const [other, { received_ns, frames }] of this.messages) {
      if (received_ns === message.received_ns && frames > message.frames) {
        this.#asked.delete(other);
      }
    }
  }

  async #get(topic) {
    const message = await this.link.get(topic);
    if (message.instance !== this.#instance) {
      throw new Error("--control and --from do not lead to the same daemon");
    }
    return message;
  }

  // One at a time, so that a selection that moves quickly piles up no work in the daemon.
  async #fetchNext() {
    const topic = this.#wanted.find((name) => !this.#asked.has(name));
    if (!topic || this.#busy || !this.canFetch || !this.link.connected || !this.status) {
      return;
    }
    this.#asked.add(topic);
    if (topic !== "status" && !this.status.counters.frames_published) {
      this.#fetchNext();
      return;
    }
    this.#busy = true;
    try {
      const message = await this.#get(topic);
      this.faults.delete(topic);
      if (topic === "status") {
        this.#noteStatus(message);
      } else {
        this.#keepFetched(topic, message);
      }
    } catch (error) {
      this.faults.set(topic, error.message);
    }
    this.#busy = false;
    this.#fetchNext();
    this.onFetched();
  }
}
