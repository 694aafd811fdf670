"use strict";

// The chosen file, and its way to the service.
const XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const HEAD_BYTES = 4 << 20;
const EXCERPTS = 64;
const TRIES = 4;

// A copy in memory, so that the pickers and the result are of the same bytes.
async function readFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const type = /\.(xls[xmb]?|ods)$/i.test(file.name) ? XLSX : "text/csv";
  const parts = type === XLSX || bytes.length <= HEAD_BYTES ? [bytes] : excerpts(bytes);
  return { name: file.name, whole: new Blob([bytes], { type }), head: new Blob(parts, { type }) };
}

// Whole lines from the start to the very end, since a file may be sorted by its label.
function excerpts(bytes) {
  const size = HEAD_BYTES / EXCERPTS;
  const nextLine = (from) => {
    const end = bytes.indexOf(10, from) + 1 || bytes.length;
    return bytes[0] === 0xff ? end + (end % 2) : end; // in UTF-16, a line ends with two bytes
  };
  // Where a quoted cell may hold a line break, only the first line is sure to begin a row.
  const isSafe = (start) => bytes.subarray(start, nextLine(start)).filter((byte) => byte === 34).length % 2 === 0;
  const lines = (from, length) => [from && nextLine(from), nextLine(Math.min(from + length, bytes.length - 1))];
  const spans = Array.from({ length: EXCERPTS }, (_, k) => lines(Math.floor((k * (bytes.length - size)) / (EXCERPTS - 1)), size));
  const isPlain = spans.every(([start, end]) => isSafe(start) && isSafe(end));
  return (isPlain ? spans : [lines(0, HEAD_BYTES)]).map((span) => bytes.subarray(...span));
}

function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

// With one key, a fit whose reply was lost is not run again.
async function send(address, body, headers = {}) {
  for (let tries = 1; ; tries++) {
    const response = await fetch(address, { method: "POST", headers, body }).catch(() => null);
    if ((response && response.status < 502) || tries === TRIES) return response;
    await new Promise((resume) => setTimeout(resume, 500 * tries));
  }
}
