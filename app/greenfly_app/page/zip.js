/** Packs a folder as the ZIP that the server takes. Browsers have no call for that. The files stay on the disk. */
import { refusal } from "./form.js";

const [MOST_BYTES, UTF8_NAMES] = [2 ** 32, 0x800];
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => Array(8).fill().reduce((crc) => (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0), byte));

async function crc32(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  let crc = -1;
  for (let place = 0; place < bytes.length; place++) crc = (crc >>> 8) ^ CRC_TABLE[(crc ^ bytes[place]) & 255];
  return ~crc;
}

const shorts = (...values) => Uint16Array.from(values);
const longs = (...values) => Uint32Array.from(values);

/** `files` maps paths to files. Nothing is compressed, as images are already. */
export async function zipped(name, files) {
  const [entries, directory] = [[], []];
  let offset = 0;
  for (const [path, file] of files) {
    const encoded = new TextEncoder().encode(path);
    if (offset + file.size + 2 * 76 * files.size > MOST_BYTES) throw refusal("dataset", "A folder may hold up to 4 GB. Make a ZIP of this one, and choose that.");
    const header = [shorts(20, UTF8_NAMES, 0, 0, 33), longs(await crc32(file), file.size, file.size), shorts(encoded.length, 0)];
    entries.push(longs(0x04034b50), ...header, encoded, file);
    directory.push(longs(0x02014b50), shorts(20), ...header, shorts(0, 0, 0), longs(0, offset), encoded);
    offset += 30 + encoded.length + file.size;
  }
  const [listing, count] = [new Blob(directory), Math.min(files.size, 0xffff)];
  return new File([...entries, listing, longs(0x06054b50), shorts(0, 0, count, count), longs(listing.size, offset), shorts(0)], name);
}
