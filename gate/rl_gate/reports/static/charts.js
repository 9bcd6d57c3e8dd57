// Puts a chart that can be read and zoomed in the place of each image. One that cannot be drawn keeps its image.
(() => {
  "use strict";
  const plots = JSON.parse(document.getElementById("plots").textContent);
  const DASHES = { solid: [], dashed: [6, 3], dotted: [2, 3] };
  const FONT = "12px system-ui, sans-serif";
  const FEWEST_STEPS = 2, MOST_DOTS = 40;

  const number = (value) =>
    value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e9)
      ? Number(value.toPrecision(6)).toExponential()
      : value.toLocaleString("en-US", { maximumSignificantDigits: 6 });
  const whole = (value) => value.toLocaleString("en-US");
  const percent = (value) => `${Number((100 * value).toFixed(1))}%`;

  function element(tag, className, text = "") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  // Charts on the same axis zoom together.
  function axisOf({ unit, x, firsts = x, extent = [x[0] - 0.5, x.at(-1) + 0.5] }) {
    const margin = (extent[1] - extent[0]) / 100, all = [extent[0] - margin, extent[1] + margin];
    const narrowest = Math.min(FEWEST_STEPS * Math.max((x.at(-1) - x[0]) / x.length, 1), all[1] - all[0]);
    const axis = { unit, x, firsts, all, shown: all, charts: [], focus: x.at(-1), isZoomed: false };
    axis.show = (middle, width) => {
      const half = Math.min(Math.max(width, narrowest), all[1] - all[0]) / 2;
      middle = Math.min(Math.max(middle, all[0] + half), all[1] - half);
      axis.isZoomed = width < (all[1] - all[0]) * 0.999;
      axis.shown = [middle - half, middle + half];
      for (const chart of axis.charts) chart.setScale("x", { min: axis.shown[0], max: axis.shown[1] });
      tell();
    };
    return axis;
  }

  function rangeOf(plot, axis, low, high) {
    if (plot.isShare && !axis.isZoomed) return [-0.04, 1.04];
    const values = [low, high, ...plot.limits, plot.fromZero ? 0 : null].filter((each) => each != null);
    [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
    const size = Math.max(Math.abs(low), Math.abs(high));
    const margin = Math.max(low === high ? size / 20 || 0.5 : (high - low) / 20, size * 1e-5, 1e-11);
    return [low - margin, high + margin];
  }

  function drawBehind(chart, plot) {
    const { ctx, bbox } = chart, scale = devicePixelRatio, at = (x) => chart.valToPos(x, "x", true);
    const bar = ([first, last], top, height) =>
      ctx.fillRect(at(first), top, Math.max(at(last) - at(first), 2 * scale), height);
    const rule = (colour, style, ...ends) => {
      Object.assign(ctx, { strokeStyle: colour, lineWidth: scale });
      ctx.setLineDash(DASHES[style].map((each) => each * scale));
      ctx.stroke(new Path2D(`M${ends.join(" ")}`));
    };
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
    ctx.clip();
    if (!plot.versions) {
      plots.marks.forEach((mark, lane) => {
        ctx.fillStyle = `${mark.colour}30`;
        for (const span of mark.shaded) bar(span, bbox.top, bbox.height);
        ctx.fillStyle = mark.colour;
        for (const span of mark.spans) bar(span, bbox.top - 4 * (lane + 1) * scale, 3 * scale);
      });
      for (const x of plots.restarts) rule(plots.ink, "dashed", at(x), bbox.top, at(x), bbox.top + bbox.height);
    }
    for (const y of plot.limits.map((limit) => chart.valToPos(limit, "y", true))) {
      rule(plots.limitColour, "dotted", bbox.left, y, bbox.left + bbox.width, y);
    }
    ctx.restore();
  }

  function readOut(chart, plot, axis, names, box) {
    const { idx, left } = chart.cursor;
    box.hidden = idx == null;
    if (box.hidden) return;
    const first = axis.firsts[idx], last = (axis.focus = axis.x[idx]), format = plot.isShare ? percent : number;
    const where = first < last ? `${axis.unit}s ${whole(first)} to ${whole(last)}` : `${axis.unit} ${whole(last)}`;
    box.replaceChildren(element("div", "quiet", where));
    plot.lines.forEach(({ values, colour }, line) => {
      const row = box.appendChild(element("div", "row")), band = plot.band?.map((edge) => edge[idx]);
      row.appendChild(element("i", "")).style.background = colour;
      if (names[line]) row.append(element("bdi", "", names[line]));
      row.append(element("b", "", values[idx] == null ? "none" : format(values[idx])));
      if (band?.every((edge) => edge != null)) {
        box.append(element("div", "quiet", band.map((edge) => format(Number(edge.toPrecision(3)))).join(" to ")));
      }
    });
    const room = chart.over.clientWidth, width = box.offsetWidth;
    const beside = left < room / 2 ? left + 12 : left - 12 - width;
    box.style.left = `${Math.max(Math.min(beside, room - width), 0)}px`;
  }

  // A line cannot show a value between two gaps.
  const alone = (values) => [...values.keys()].filter((n) => values[n] != null && (values[n - 1] ?? values[n + 1]) == null);

  function draw(figure, plot, axis) {
    const picture = figure.querySelector("picture"), place = element("div", "plot"), box = element("div", "readout");
    const names = [...figure.querySelectorAll(".legend li")].map((item) => item.textContent);
    const lanes = plot.versions ? 0 : plots.marks.length, count = plot.lines.length;
    const size = () => ({ width: figure.clientWidth - 20, height: 220 });
    const look = { stroke: plots.ink, font: FONT, ticks: { show: false }, gap: 4 };
    const steps = [...Array(14).keys()].flatMap((power) => [1, 2, 5].map((each) => each * 10 ** power));
    const lines = plot.lines.map(({ values, colour, style }) => ({
      stroke: colour,
      width: 1.6,
      dash: DASHES[style].map((each) => each * devicePixelRatio),
      points: { show: Boolean(plot.versions) && values.length <= MOST_DOTS, filter: (_, __, all) => (all ? null : alone(values)), size: 5, fill: colour },
    }));
    const edges = (plot.band ?? []).map(() => ({ stroke: "transparent", width: 0, points: { show: false } }));
    const options = {
      ...size(),
      padding: [8 + 4 * lanes, 6 + 3.5 * whole(axis.x.at(-1)).length, 0, 0],
      legend: { show: false },
      cursor: {
        y: false,
        drag: { setScale: false, dist: 4 },
        bind: { dblclick: () => () => axis.show(0, Infinity) },
      },
      scales: { x: { time: false, range: () => axis.shown }, y: { range: (_, low, high) => rangeOf(plot, axis, low, high) } },
      series: [{}, ...lines, ...edges],
      bands: plot.band ? [{ series: [count + 2, count + 1], fill: `${plot.lines[0].colour}2e` }] : [],
      axes: [
        { ...look, grid: { show: false }, border: { show: true, stroke: plots.ink, width: 1 }, size: 22, space: 80,
          label: axis.unit, labelFont: FONT, labelSize: 16, incrs: steps, values: (_, ticks) => ticks.map(whole) },
        { ...look, grid: { stroke: `${plots.ink}33`, width: 1 }, space: 28,
          size: (_, labels) => 12 + 7 * Math.max(4, ...(labels ?? []).map((label) => label.length)),
          values: (_, ticks) => ticks.map(plot.isShare ? percent : number) },
      ],
      hooks: {
        drawAxes: [(chart) => drawBehind(chart, plot)],
        setCursor: [(chart) => readOut(chart, plot, axis, names, box)],
        setSelect: [(chart) => {
          const { left, width } = chart.select, [from, to] = [left, left + width].map((x) => chart.posToVal(x, "x"));
          chart.setSelect({ width: 0, height: 0 }, false);
          if (width > 0) axis.show((from + to) / 2, to - from);
        }],
      },
    };
    const chart = new uPlot(options, [axis.x, ...plot.lines.map((line) => line.values), ...(plot.band ?? [])], place);
    box.hidden = true;
    chart.over.append(box);
    place.setAttribute("role", "img");
    place.setAttribute("aria-label", picture.querySelector("img").alt);
    picture.after(place);
    figure.classList.add("live");
    new ResizeObserver(() => chart.setSize(size())).observe(figure);
    axis.charts.push(chart);
  }

  const controls = document.getElementById("zoom"), run = axisOf(plots.axis), axes = [run];

  function tell() {
    const [first, last] = [Math.ceil(run.shown[0]), Math.floor(run.shown[1])].map(whole);
    controls.querySelector("output").textContent = run.isZoomed ? `${run.unit}s ${first} to ${last}` : "";
    for (const button of controls.querySelectorAll("[data-zoom=out], [data-zoom=all]")) {
      button.disabled = !axes.some((axis) => axis.isZoomed);
    }
  }

  document.querySelectorAll(".charts figure").forEach((figure, n) => {
    const plot = plots.charts[n];
    if (plot?.versions) axes.push(axisOf({ unit: "version", x: plot.versions }));
    if (plot) draw(figure, plot, plot.versions ? axes.at(-1) : run);
  });

  // For a finger or a keyboard, which cannot drag. They close in on the point that was last read.
  controls.addEventListener("click", ({ target }) => {
    const factor = { in: 0.5, out: 2, all: Infinity }[target.dataset.zoom];
    for (const axis of factor ? axes : []) axis.show(axis.focus, factor * (axis.shown[1] - axis.shown[0]));
  });
  controls.hidden = !axes.some((axis) => axis.charts.length);
  tell();
})();
