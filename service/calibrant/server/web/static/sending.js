"use strict";

// The chosen file, and its way to the service.
const XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const HEAD_BYTES = 4 << 20;
const TRIES = 4;

// A copy in memory, so that the pickers and the result are of the same bytes.
async function readFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const type = /\.(xls[xmb]?|ods)$/i.test(file.name) ? XLSX : "text/csv";
  let end = bytes.length;
  if (type !== XLSX && end > HEAD_BYTES) {
    end = bytes.lastIndexOf(10, HEAD_BYTES) + 1 || HEAD_BYTES;
    if (bytes[0] === 0xff) end += end % 2; // in UTF-16, a line ends with two bytes
  }
  return { name: file.name, whole: new Blob([bytes], { type }), head: new Blob([bytes.subarray(0, end)], { type }) };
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
