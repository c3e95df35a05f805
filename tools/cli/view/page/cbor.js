// Decodes a result message: the topic, a zero byte, then one CBOR map.
// Arrays become flat typed arrays with a `shape`; 64-bit ones become Float64Array.

const TYPED = {
  64: Uint8Array, 69: Uint16Array, 70: Uint32Array, 85: Float32Array, 86: Float64Array,
};
const UINT64_ARRAY = 71;
const SHAPED = 40;
const INDEFINITE = 31;
const BREAK = 0xff;
const utf8 = new TextDecoder();

// Far quicker than going through BigInt.
function joinHalves(halves) {
  const values = new Float64Array(halves.length / 2);
  for (let i = 0; i < values.length; i++) {
    values[i] = halves[2 * i] + halves[2 * i + 1] * 2 ** 32;
  }
  return values;
}

class Reader {
  constructor(buffer, offset) {
    this.view = new DataView(buffer);
    this.offset = offset;
  }

  // Returns the offset before the step.
  step(bytes) {
    this.offset += bytes;
    return this.offset - bytes;
  }

  // A BigInt where a number would lose digits.
  argument(info) {
    switch (info) {
      case 24: return this.view.getUint8(this.step(1));
      case 25: return this.view.getUint16(this.step(2));
      case 26: return this.view.getUint32(this.step(4));
      case 27: {
        const value = this.view.getBigUint64(this.step(8));
        return value > Number.MAX_SAFE_INTEGER ? value : Number(value);
      }
      case INDEFINITE: return Infinity;
      default: return info;
    }
  }

  // A copy, since typed arrays must be aligned.
  bytes(length) {
    return new Uint8Array(this.view.buffer, this.step(length), length).slice().buffer;
  }

  items(count) {
    const items = [];
    while (items.length < count && this.view.getUint8(this.offset) !== BREAK) {
      items.push(this.item());
    }
    this.step(count === Infinity ? 1 : 0);
    return items;
  }

  map(count) {
    const items = this.items(2 * count);
    const map = {};
    for (let i = 0; i < items.length; i += 2) {
      map[items[i]] = items[i + 1];
    }
    return map;
  }

  tagged(tag) {
    const content = this.item();
    if (tag === SHAPED) {
      return Object.assign(content[1], { shape: content[0] });
    }
    if (tag === UINT64_ARRAY) {
      return joinHalves(new Uint32Array(content));
    }
    return tag in TYPED ? new TYPED[tag](content) : content;
  }

  simple(info) {
    switch (info) {
      case 20: return false;
      case 21: return true;
      case 26: return this.view.getFloat32(this.step(4));
      case 27: return this.view.getFloat64(this.step(8));
      default:
        this.argument(info);
        return null;
    }
  }

  item() {
    const head = this.view.getUint8(this.step(1));
    const info = head & 31;
    switch (head >> 5) {
      case 0: return this.argument(info);
      case 1: return -1 - Number(this.argument(info));
      case 2: return this.bytes(this.argument(info));
      case 3: return utf8.decode(this.bytes(this.argument(info)));
      case 4: return this.items(this.argument(info));
      case 5: return this.map(this.argument(info));
      case 6: return this.tagged(this.argument(info));
      default: return this.simple(info);
    }
  }
}

// The reply to `get` has no topic.
export const decodeMap = (buffer) => new Reader(buffer, 0).item();

export function decodeResult(buffer) {
  const bytes = new Uint8Array(buffer);
  const end = bytes.indexOf(0);
  return [utf8.decode(bytes.subarray(0, end)), new Reader(buffer, end + 1).item()];
}
