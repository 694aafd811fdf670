"use strict";

// Reliability diagrams. A bin is [predicted, observed, low, high, rows].
const SIDE_COLORS = { Raw: "#d9730d", Calibrated: "#3b78f0" };
const SMALL = [1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1];
const LOGIT_TICKS = [...SMALL, 0.5, ...SMALL.toReversed().map((p) => 1 - p)];
const LEAST_ROWS = 30;
const LEAST_EVENTS = 5;
const logit = (p) => Math.log(p / (1 - p));
const short = (number) => String(Number(number.toPrecision(number > 0.99 && number < 1 ? 7 : 3)));

function axisOf(text, rest) {
  return { title: { text, standoff: 8 }, zeroline: false, fixedrange: true, automargin: true, ...rest };
}

function layoutOf(rest) {
  const clear = "rgba(0, 0, 0, 0)";
  const legend = { orientation: "h", x: 0, yref: "container", y: 1, yanchor: "top", traceorder: "normal" };
  const font = { family: "system-ui, sans-serif", size: 12 };
  return { margin: { l: 10, r: 10, t: 34, b: 10 }, font, legend, showlegend: true, paper_bgcolor: clear, plot_bgcolor: clear, ...rest };
}

// Whether most rows would huddle in a corner of linear axes.
function isSkewed(view) {
  return Object.values(view.sides).some(({ count, width }) => {
    const bins = count.length ? count : width;
    const total = bins.reduce((sum, bin) => sum + bin[4], 0);
    const atAnEnd = bins.filter(([p]) => p < 0.05 || p > 0.95).reduce((sum, bin) => sum + bin[4], 0);
    return atAnEnd > 0.6 * total;
  });
}

// Whether one bin of equal counts would hold nearly all of the rarer outcome.
function isSeparated(view) {
  const bins = Object.values(view.sides)[0].count;
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const outcomes = [bins.map((bin) => bin[1] * bin[4]), bins.map((bin) => (1 - bin[1]) * bin[4])];
  return outcomes.some((events) => sum(events) >= 100 && Math.max(...events) > 0.95 * sum(events));
}

function scaleOf(bins, axes) {
  const values = bins.flatMap(([predicted, observed]) => [predicted, observed]);
  if (axes === "linear") {
    const top = Math.min(1, 1.1 * Math.max(...values, 1e-6));
    return { place: (p) => p, ends: [0, top], axis: { range: [-0.03 * top, 1.03 * top] } };
  }
  const inside = [...values, ...bins.flatMap((bin) => [bin[1] === 0 && bin[3], bin[1] === 1 && bin[2]])];
  const logits = inside.filter((p) => p > 0 && p < 1).map(logit);
  const [low, high] = [Math.max(Math.min(...logits, 0) - 0.5, -14), Math.min(Math.max(...logits, -9) + 0.5, 14)];
  const ticks = { tickvals: LOGIT_TICKS.map(logit), ticktext: LOGIT_TICKS.map(short) };
  const place = (p) => Math.min(Math.max(logit(p), low), high);
  return { place, ends: [low, high], axis: { range: [low - 0.3, high + 0.3], ...ticks } };
}

function tracesOf(name, bins, placeX, placeY, axes) {
  const isSolid = ([, observed, , , rows]) =>
    rows >= LEAST_ROWS && (axes === "linear" || rows * Math.min(observed, 1 - observed) >= LEAST_EVENTS);
  const color = SIDE_COLORS[name];
  const points = (some) => ({ x: some.map(placeX), y: some.map((bin) => placeY(bin[1])), name, legendgroup: name });
  const reach = (end) => bins.map((bin) => Math.abs(placeY(bin[end]) - placeY(bin[1])));
  return [
    { ...points(bins.filter(isSolid)), mode: "lines", line: { color, width: 2 }, showlegend: false, hoverinfo: "skip" },
    { x: [null], y: [null], name, legendgroup: name, mode: "lines+markers", line: { color } },
    {
      ...points(bins),
      showlegend: false,
      mode: "markers",
      marker: { color, size: 7, symbol: bins.map((bin) => (isSolid(bin) ? "circle" : "circle-open")) },
      error_y: { array: reach(3), arrayminus: reach(2), thickness: 1, width: 0, color },
      text: bins.map(([x, y, , , rows]) => `at ${short(x)}, ${short(y)} came true<br>${rows.toLocaleString("en")} rows`),
      hoverinfo: "text",
    },
  ];
}

function reliabilityFigure(view, binning, axes) {
  if (view.ofRawScores) {
    // Bins of equal counts, side by side, show any spread of scores.
    const bins = view.sides.Raw.count;
    const ticks = { tickvals: [...bins.keys()], ticktext: bins.map(([score]) => short(score)) };
    const layout = { xaxis: axisOf("Score, in bins of equal counts", ticks), yaxis: axisOf("Observed rate", { rangemode: "tozero" }) };
    return { data: tracesOf("Raw", bins, (bin) => bins.indexOf(bin), (p) => p, "linear"), layout: layoutOf(layout) };
  }
  const sides = Object.entries(view.sides).map(([name, side]) => [name, side[binning].length ? side[binning] : side.width]);
  const { place, ends, axis } = scaleOf(sides.flatMap(([, bins]) => bins), axes);
  const line = { color: "#8a94a6", dash: "dot", width: 1.5 };
  const diagonal = { x: ends, y: ends, mode: "lines", line, showlegend: false, hoverinfo: "skip" };
  return {
    data: [diagonal, ...sides.flatMap(([name, bins]) => tracesOf(name, bins, (bin) => place(bin[0]), place, axes))],
    layout: layoutOf({ xaxis: axisOf("Predicted probability", axis), yaxis: axisOf("Observed rate", { ...axis }) }),
  };
}
