"use strict";

const PRINTED_WIDTH = 620;

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addChart(parent, label) {
  return add(parent, "div", { className: "chart", role: "img", ariaLabel: label });
}

function addChoice(parent, words, options) {
  const select = add(add(parent, "label", { textContent: words }), "select");
  select.append(...options.map(([value, text]) => new Option(text, value)));
  return select;
}

function plot(element, figure, width) {
  element.figure = figure;
  const { data, layout } = structuredClone(figure);
  Plotly.newPlot(element, data, { ...layout, width }, { responsive: !width, displayModeBar: false });
}

function drawDiagram(element) {
  const views = JSON.parse(element.dataset.views);
  const controls = add(element, "div", { className: "controls" });
  const view = addChoice(controls, "Showing", views.map(({ title }, index) => [index, title]));
  const binning = addChoice(controls, "Bins", [["count", "equal counts"], ["width", "equal widths"]]);
  const axes = addChoice(controls, "Axes", [["linear", "linear"], ["logit", "logit"]]);
  const caption = add(element, "p", { className: views[1] ? "hint printed" : "hint" });
  const chart = addChart(element, "Reliability diagram");
  view.value = element.dataset.first;
  view.parentElement.hidden = views.length === 1;
  caption.hidden = !views[1] && element.classList.contains("small");
  axes.parentElement.hidden = views[0].ofRawScores;
  binning.parentElement.hidden = views[0].ofRawScores || !Object.values(views[0].sides)[0].count.length;

  function draw(event) {
    const shown = views[view.value];
    if (!event || event.target === view) {
      binning.value = isSeparated(shown) ? "width" : "count";
      axes.value = isSkewed(shown) && !isSeparated(shown) ? "logit" : "linear";
    }
    caption.textContent = shown.title;
    plot(chart, reliabilityFigure(shown, binning.value, axes.value));
  }
  controls.addEventListener("change", draw);
  draw();
}

function drawExplorer(element) {
  const { curve, start } = JSON.parse(element.dataset.cutoffs);
  const label = add(element, "label", { textContent: "Cutoff" });
  const slider = add(label, "input", { type: "range", max: curve.length - 1, value: start });
  const readout = add(element, "output");
  const chart = addChart(element, "Precision and recall against the share of rows flagged");
  const percent = (share) => (share === null ? "undefined" : `${short(100 * share)}%`);

  function draw() {
    const at = curve[slider.value];
    readout.textContent = `${at.words}: ${percent(at.flagged)} flagged, precision ${percent(at.precision)}, recall ${percent(at.recall)}.`;
    const data = [["Precision", "#3b78f0"], ["Recall", "#12a07b"]].map(([name, color]) => ({
      name,
      x: curve.map((point) => point.flagged),
      y: curve.map((point) => point[name.toLowerCase()]),
      mode: "lines+markers",
      marker: { size: 4 },
      line: { color },
    }));
    const mark = { type: "line", x0: at.flagged, x1: at.flagged, yref: "paper", y0: 0, y1: 1, line: { color: "#8a94a6", dash: "dash" } };
    const xaxis = axisOf("Share of rows flagged", { tickformat: ".0%", range: [1.02, -0.02] });
    plot(chart, { data, layout: layoutOf({ xaxis, yaxis: axisOf("", { tickformat: ".0%", range: [0, 1.03] }), shapes: [mark] }) });
  }
  slider.addEventListener("input", draw);
  draw();
}

function drawCharts(root) {
  for (const element of root.querySelectorAll("[data-figure]")) plot(element, JSON.parse(element.dataset.figure));
  root.querySelectorAll("[data-views]").forEach(drawDiagram);
  root.querySelectorAll("[data-cutoffs]").forEach(drawExplorer);
}

// Paper is laid out without a resize event, so a chart would keep the screen's width.
for (const [event, width] of [["beforeprint", PRINTED_WIDTH], ["afterprint", undefined]]) {
  addEventListener(event, () => document.querySelectorAll(".chart").forEach((chart) => plot(chart, chart.figure, width)));
}
drawCharts(document);
