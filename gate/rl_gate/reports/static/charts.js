// Puts a chart that can be read and zoomed in the place of each image. One that cannot be drawn keeps its image.
(() => {
  "use strict";
  const plots = JSON.parse(document.getElementById("plots").textContent);
  const DASHES = { solid: [], dashed: [6, 3], dotted: [2, 3] };
  const FONT = "12px system-ui, sans-serif";
  const FEWEST_STEPS = 2, MOST_DOTS = 40;
  // A pointer that stays this many milliseconds points at something. One on its way to a button does not.
  const REST = 200;
  const controls = document.getElementById("zoom"), opens = document.getElementById("opens"), links = controls.dataset;
  // A report file holds its finer points. A server sends those of each stretch.
  const detail = JSON.parse(document.getElementById("detail")?.textContent ?? "null");
  const charts = [];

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
  function axisOf(unit, extent, steps) {
    const margin = (extent[1] - extent[0]) / 100, all = [extent[0] - margin, extent[1] + margin];
    const step = detail || links.detail ? 1 : Math.max((extent[1] - extent[0]) / steps, 1);
    const axis = { unit, extent, shown: all, focus: null, isZoomed: false };
    axis.show = (middle, width) => {
      const half = Math.min(Math.max(width, FEWEST_STEPS * step), all[1] - all[0]) / 2;
      middle = Math.min(Math.max(middle, all[0] + half), all[1] - half);
      axis.isZoomed = 2 * half < (all[1] - all[0]) * 0.999;
      axis.shown = [middle - half, middle + half];
    };
    return axis;
  }

  // A chart's points, from the numbers of the whole run or of a stretch. A stretch may lack a line.
  function pointsOf(plot, numbers) {
    const own = numbers.charts[plot.key];
    const [firsts, lasts] = plot.ofEvals ? Array(2).fill(own?.versions ?? []) : [numbers.firsts, numbers.lasts];
    const x = lasts.map((last, n) => (firsts[n] + last) / 2), none = x.map(() => null);
    const lines = plot.lines.map(({ key }) => own?.lines[key] ?? [none]);
    const band = plot.hasBand ? (own?.band ?? [none, none]) : [];
    // The extremes are series too, so that the scale has room for them.
    const data = [x, ...lines.map(([values]) => values), ...band, ...lines.flatMap(([, low, high]) => [low ?? none, high ?? none])];
    return { x, firsts, lasts, rounds: numbers.rounds ?? [firsts, lasts], lines, band, data };
  }

  function redraw(finer) {
    for (const view of charts) {
      const lacksIt = finer && finer.lasts.length && !finer.charts[view.plot.key];
      const numbers = !view.axis.isZoomed || lacksIt ? plots.whole : finer;
      if (numbers) view.chart.setData((view.points = pointsOf(view.plot, numbers)).data, false);
      view.chart.setScale("x", { min: view.axis.shown[0], max: view.axis.shown[1] });
    }
  }

  let request = null;
  async function update() {
    request?.abort();
    redraw(detail ?? (links.detail ? null : plots.whole));
    tell();
    history.replaceState({ zoom: axes.map((axis) => axis.shown) }, "");
    controls.ariaBusy = Boolean(links.detail) && axes.some((axis) => axis.isZoomed);
    if (controls.ariaBusy !== "true") return;
    const { signal } = (request = new AbortController());
    // A little beyond the edges, so that lines reach them.
    const [first, last] = [Math.floor(Math.max(run.shown[0] - 1, run.extent[0])), Math.floor(Math.min(run.shown[1] + 2, run.extent[1]))];
    try {
      const answer = await fetch(address(links.detail, { first, last }), { signal });
      if (!answer.ok) throw new Error(`the server answered ${answer.status}`);
      redraw(await answer.json());
    } catch (error) {
      if (signal.aborted) return;
      redraw(plots.whole);
      controls.querySelector("output").append(` (no finer points: ${error.message})`);
    }
    controls.ariaBusy = false;
  }

  function address(link, parameters) {
    const url = new URL(link, location.href);
    url.username = url.password = "";
    for (const [name, value] of Object.entries(parameters)) if (value != null) url.searchParams.set(name, value);
    return url;
  }

  const stretch = (unit, first, last) => (first < last ? `${unit}s ${whole(first)} to ${whole(last)}` : `${unit} ${whole(last)}`);

  function samplesAt({ plot, points, domain }, n) {
    const [first, last] = plot.ofEvals ? [points.x[n], points.x[n]] : points.rounds.map((each) => each[n]);
    const which = plot.ofEvals ? { version: last } : { round: first, last_round: first < last ? last : null };
    const words = plot.ofEvals ? `the eval of version ${whole(last)}` : stretch("round", first, last);
    return { href: address(links.samples, { ...which, domain }), textContent: `Samples of ${words}` };
  }

  // What "Zoom in" closes on. For a finger or a keyboard, there is also a link to its samples.
  function focusOn(view, x, n) {
    view.axis.focus = x;
    if (links.samples && n in view.points.x) Object.assign(opens, samplesAt(view, n), { hidden: false });
  }

  let pointed = null, longest = 0;
  function moveTo(next) {
    const now = performance.now(), stay = now - pointed?.since;
    if (stay >= Math.min(REST, longest)) focusOn(...pointed.at);
    longest = Math.max(longest, stay || 0);
    pointed = next && { at: next, since: now };
  }

  function listen(view) {
    const { chart, axis } = view, { over } = chart;
    const under = (event) => {
      const left = event.clientX - over.getBoundingClientRect().left;
      return [view, chart.posToVal(left, "x"), chart.posToIdx(left)];
    };
    let pressed = null;
    over.addEventListener("pointermove", (event) => moveTo(under(event)));
    over.addEventListener("pointerleave", () => moveTo(null));
    over.addEventListener("pointerdown", (event) => (pressed = event));
    over.addEventListener("pointerup", (event) => {
      if (!pressed || event.button || Math.abs(event.clientX - pressed.clientX) >= 4) return;
      focusOn(...under(event));
      pointed = pressed = null;
      // A finger has no other way to read a value, so a tap opens nothing.
      if (opens.hidden || event.pointerType !== "mouse") return;
      if (event.ctrlKey || event.metaKey) open(opens.href);
      else location.assign(opens.href);
    });
    // A pinch on a trackpad comes as a wheel with Ctrl.
    over.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      const [, x] = under(event), factor = 2 ** Math.max(Math.min(event.deltaY / 100, 1), -1), [from, to] = axis.shown;
      axis.show(x + factor * ((from + to) / 2 - x), factor * (to - from));
      update();
    }, { passive: false });
  }

  function rangeOf(plot, axis, low, high) {
    if (plot.isShare && !axis.isZoomed) return [-0.04, 1.04];
    const values = [low, high, ...plot.limits, plot.fromZero ? 0 : null].filter((each) => each != null);
    [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
    const size = Math.max(Math.abs(low), Math.abs(high));
    const margin = Math.max(low === high ? size / 20 || 0.5 : (high - low) / 20, size * 1e-5, 1e-11);
    return [low - margin, high + margin];
  }

  function drawBehind({ chart, plot, points }) {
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
    plot.marks.forEach((mark, lane) => {
      ctx.fillStyle = `${mark.colour}30`;
      for (const span of mark.shaded) bar(span, bbox.top, bbox.height);
      ctx.fillStyle = mark.colour;
      for (const span of mark.spans) bar(span, bbox.top - 4 * (lane + 1) * scale, 3 * scale);
    });
    for (const x of plot.ofEvals ? [] : plots.restarts) rule(plots.ink, "dashed", at(x), bbox.top, at(x), bbox.top + bbox.height);
    points.lines.forEach(([, low = [], high], line) => {
      const y = (value) => chart.valToPos(value, "y", true);
      const strokes = points.x.flatMap((x, n) => (low[n] == null ? [] : `${at(x)} ${y(low[n])}V${y(high[n])}`));
      if (strokes.length) rule(`${plot.lines[line].colour}80`, "solid", strokes.join("M"));
    });
    for (const y of plot.limits.map((limit) => chart.valToPos(limit, "y", true))) {
      rule(plots.limitColour, "dotted", bbox.left, y, bbox.left + bbox.width, y);
    }
    ctx.restore();
  }

  function readOut({ chart, plot, axis, points }, names, box) {
    const { idx, left } = chart.cursor;
    box.hidden = !(idx in points.x);
    if (box.hidden) return;
    const format = plot.isShare ? percent : number;
    box.replaceChildren(element("div", "quiet", stretch(axis.unit, points.firsts[idx], points.lasts[idx])));
    plot.lines.forEach(({ colour }, line) => {
      const row = box.appendChild(element("div", "row")), band = points.band.map((edge) => edge[idx]);
      const [value, low, high] = points.lines[line].map((each) => each[idx]);
      row.appendChild(element("i", "")).style.background = colour;
      if (names[line]) row.append(element("bdi", "", names[line]));
      row.append(element("b", "", value == null ? "none" : format(value)));
      if (band.length && band.every((edge) => edge != null)) {
        box.append(element("div", "quiet", band.map((edge) => format(Number(edge.toPrecision(3)))).join(" to ")));
      }
      if (low < high) box.append(element("div", "quiet", `lowest round ${format(low)}, highest ${format(high)}`));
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
    const view = { plot, axis, domain: figure.dataset.domain, points: pointsOf(plot, plots.whole) }, count = plot.lines.length;
    const isSparse = () => view.points.x.filter((x) => x >= axis.shown[0] && x <= axis.shown[1]).length <= MOST_DOTS;
    const size = () => ({ width: figure.clientWidth - 20, height: 220 });
    const look = { stroke: plots.ink, font: FONT, ticks: { show: false }, gap: 4 };
    const steps = [...Array(14).keys()].flatMap((power) => [1, 2, 5].map((each) => each * 10 ** power));
    const lines = plot.lines.map(({ colour, style }, line) => ({
      stroke: colour,
      width: 1.6,
      dash: DASHES[style].map((each) => each * devicePixelRatio),
      points: { show: () => (plot.ofEvals || axis.isZoomed) && isSparse(), filter: (_, __, all) => (all ? null : alone(view.points.lines[line][0])), size: 5, fill: colour },
    }));
    const edges = view.points.data.slice(1 + count).map(() => ({ stroke: "transparent", width: 0, points: { show: false } }));
    const options = {
      ...size(),
      padding: [8 + 4 * plot.marks.length, 6 + 3.5 * whole(Math.floor(axis.extent[1])).length, 0, 0],
      legend: { show: false },
      cursor: {
        y: false,
        drag: { setScale: false, dist: 4 },
        bind: { dblclick: () => () => (axis.show(0, Infinity), update()) },
      },
      scales: { x: { time: false, range: () => axis.shown }, y: { range: (_, low, high) => rangeOf(plot, axis, low, high) } },
      series: [{}, ...lines, ...edges],
      bands: plot.hasBand ? [{ series: [count + 2, count + 1], fill: `${plot.lines[0].colour}1c` }] : [],
      axes: [
        { ...look, grid: { show: false }, border: { show: true, stroke: plots.ink, width: 1 }, size: 22, space: 80,
          label: axis.unit, labelFont: FONT, labelSize: 16, incrs: steps, values: (_, ticks) => ticks.map(whole) },
        { ...look, grid: { stroke: `${plots.ink}33`, width: 1 }, space: 28,
          size: (_, labels) => 12 + 7 * Math.max(4, ...(labels ?? []).map((label) => label.length)),
          values: (_, ticks) => ticks.map(plot.isShare ? percent : number) },
      ],
      hooks: {
        drawAxes: [(chart) => drawBehind({ ...view, chart })],
        setCursor: [(chart) => readOut({ ...view, chart }, names, box)],
        setSelect: [(chart) => {
          const { left, width } = chart.select, [from, to] = [left, left + width].map((x) => chart.posToVal(x, "x"));
          chart.setSelect({ width: 0, height: 0 }, false);
          if (width <= 0) return;
          axis.show((from + to) / 2, to - from);
          axis.focus = pointed = null;
          opens.hidden = true;
          update();
        }],
      },
    };
    const chart = (view.chart = new uPlot(options, view.points.data, place));
    box.hidden = true;
    chart.over.append(box);
    place.setAttribute("role", "img");
    place.setAttribute("aria-label", picture.querySelector("img").alt);
    picture.after(place);
    figure.classList.add("live");
    new ResizeObserver(() => chart.setSize(size())).observe(figure);
    charts.push(view);
    listen(view);
  }

  function tell() {
    const [first, last] = [Math.ceil(Math.max(run.shown[0], run.extent[0])), Math.floor(Math.min(run.shown[1], run.extent[1]))];
    controls.querySelector("output").textContent = run.isZoomed ? stretch(run.unit, first, last) : "";
    for (const button of controls.querySelectorAll("button:not([data-zoom=in])")) {
      button.disabled = !axes.some((axis) => axis.isZoomed);
    }
  }

  const run = axisOf(plots.unit, plots.extent, plots.whole.lasts.length), axes = [run];
  const versions = Object.values(plots.whole.charts).flatMap((each) => each.versions ?? []);
  if (versions.length) axes.push(axisOf("version", [Math.min(...versions) - 0.5, Math.max(...versions) + 0.5], versions.length));

  document.querySelectorAll(".charts figure").forEach((figure, n) => {
    const plot = plots.charts[n];
    if (plot) draw(figure, plot, plot.ofEvals ? axes[1] : run);
  });

  controls.addEventListener("click", ({ target }) => {
    const [factor, shift] = { in: [0.5], out: [2], all: [Infinity], earlier: [1, -0.5], later: [1, 0.5] }[target.dataset.zoom] ?? [];
    if (!factor) return;
    for (const axis of axes) {
      const [from, to] = axis.shown;
      if (shift) axis.focus = null;
      axis.show(axis.focus ?? (from + to) / 2 + (shift ?? 0) * (to - from), factor * (to - from));
    }
    update();
  });
  controls.hidden = !charts.length;
  // Coming back from the samples, the charts are as they were left.
  history.state?.zoom?.forEach(([from, to], n) => axes[n]?.show((from + to) / 2, to - from));
  update();
})();
