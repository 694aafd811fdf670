"use strict";

function drawCharts(root) {
  for (const element of root.querySelectorAll("[data-figure]")) {
    const { data, layout } = JSON.parse(element.dataset.figure);
    Plotly.newPlot(element, data, layout, { responsive: true, displayModeBar: false });
  }
}

drawCharts(document);
