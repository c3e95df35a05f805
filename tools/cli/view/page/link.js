// The connection to `pixhist view`. The page asks once for each picture that it can draw, and gets
// only the newest message of each topic, so no backlog can build up. See view.c.
import { decodeResult } from "./cbor.js";

const RETRY_MS = 500;

export class Link {
  topic = ""; // The histogram topic to ask for.
  source = ""; // The daemon's endpoint.
  #socket = null;
  #results = new Map();

  // Calls onResults with a Map from topic to message after each answer, and after a disconnection.
  constructor(onResults) {
    this.onResults = onResults;
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) {
        this.#socket?.close(); // A hidden page should cost the daemon nothing.
      }
    });
    this.#connect();
  }

  get connected() {
    return this.#socket?.readyState === WebSocket.OPEN;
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

  #ask(socket) {
    if (socket.readyState === WebSocket.OPEN) {
      socket.send(this.topic);
    }
  }

  #receive(socket, data) {
    if (typeof data !== "string") {
      this.#results.set(...decodeResult(data));
      return;
    }
    this.source = data;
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
