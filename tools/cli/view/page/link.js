// The connection to `pixhist view`. The page asks once for each picture that it can draw, and gets
// only the newest message of each topic, so no backlog can build up. See view.c.
import { decodeMap, decodeResult } from "./cbor.js";

const RETRY_MS = 500;

async function post(path, value) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(value) });
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return response.arrayBuffer();
}

export class Link {
  topics = []; // To ask for.
  endpoints = {}; // The daemon's: `from`, and `control` if the viewer was given one.
  #socket = null;
  #results = new Map();

  // Calls onResults with a Map from topic to message after each answer, and after a disconnection.
  constructor(onResults) {
    this.onResults = onResults;
    document.addEventListener("visibilitychange", () => this.#leaveIfHidden());
    this.#connect();
  }

  get connected() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  // These two need `control`. They throw an Error with the cause.
  async get(topic) {
    return decodeMap(await post("get", topic));
  }

  async setWindows(texts) {
    await post("windows", texts);
  }

  #connect() {
    const socket = new WebSocket(`ws://${location.host}/live`);
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#ask(socket);
    socket.onmessage = ({ data }) => this.#receive(socket, data);
    socket.onclose = () => {
      // Animation frames wait while the page is hidden.
      setTimeout(() => requestAnimationFrame(() => this.#connect()), RETRY_MS);
      this.#deliver();
    };
    this.#socket = socket;
  }

  // A hidden page asks for nothing. It keeps its topics only if it could not fetch them later.
  #leaveIfHidden() {
    if (document.hidden && this.endpoints.control) {
      this.#socket.close();
    }
  }

  #ask(socket) {
    if (socket.readyState === WebSocket.OPEN) {
      socket.send(JSON.stringify(this.topics));
    }
  }

  #receive(socket, data) {
    if (typeof data !== "string") {
      this.#results.set(...decodeResult(data));
      return;
    }
    this.endpoints = JSON.parse(data);
    this.#leaveIfHidden();
    requestAnimationFrame(() => {
      this.#ask(socket);
      this.#deliver();
    });
  }

  #deliver() {
    const results = this.#results;
    this.#results = new Map();
    this.onResults(results);
  }
}
