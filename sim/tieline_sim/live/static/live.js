// Draws grid.json once, and state.json a few times a second. Names reach the page through textContent alone.

const POLL_MS = 250;
const VIEWBOX_SIZE = 1000; // side of the square that contains the drawing
const REGION_COLOURS = [
  "#2563c9", "#0e8a6c", "#8a46c4", "#0b86a8", "#b8438c", "#5a7d1a", "#4a4fa8", "#8a5a2b", "#2f6b70", "#6d3b73", "#556270",
];
const MODE_LABELS = { active: "active", inactive: "standing by", local: "local rule", missing: "no answer", waiting: "waiting" };

const getElement = (id) => document.getElementById(id);
const formatPercent = (loading) => `${Math.floor(100 * loading + 1e-6)} %`; // rounded down: 100 % is always an overload
const formatVoltage = (voltage) => voltage.toFixed(3);
const getLoadingClass = (loading) => (loading >= 1 ? "over" : loading >= 0.9 ? "high" : loading >= 0.7 ? "medium" : "low");
const findMaximum = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const findMinimum = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function appendElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function setRegionColour(element, grid, region) {
  element.style.setProperty("--region", REGION_COLOURS[grid.regions.indexOf(region) % REGION_COLOURS.length]);
  return element;
}

function computePositions(svg, substations) {
  const [xs, ys] = [substations.map((substation) => substation.x), substations.map((substation) => substation.y)];
  const [left, top] = [findMinimum(xs), findMinimum(ys)];
  const [width, height] = [findMaximum(xs) - left, findMaximum(ys) - top];
  const scale = VIEWBOX_SIZE / (Math.max(width, height) || 1);
  svg.setAttribute("viewBox", `-80 -60 ${scale * width + 160} ${scale * height + 100}`);
  return substations.map(({ x, y }) => [scale * (x - left), scale * (y - top)]);
}

// Parallel lines curve to alternate sides.
function buildLinePath([ax, ay], [bx, by], parallelIndex, unit) {
  const curvature = (26 * unit * Math.ceil(parallelIndex / 2) * (-1) ** parallelIndex) / (Math.hypot(bx - ax, by - ay) || 1);
  return `M${ax},${ay} Q${(ax + bx) / 2 - curvature * (by - ay)},${(ay + by) / 2 + curvature * (bx - ax)} ${bx},${by}`;
}

function drawGrid(grid) {
  const svg = getElement("grid");
  const unit = Math.min(1.2, 7 / Math.sqrt(grid.substations.length)); // symbols shrink as the grid grows
  svg.style.setProperty("--unit", unit);
  const positions = computePositions(svg, grid.substations);

  const regionAreas = grid.regions.map((region) => {
    const isInRegion = (substation) => grid.substations[substation].region === region;
    const nodePaths = positions.filter((_, substation) => isInRegion(substation)).map((position) => `M${position}h0`);
    const linePaths = grid.lines.filter(({ ends }) => ends.every(isInRegion)).map(({ ends }) => `M${positions[ends[0]]}L${positions[ends[1]]}`);
    return setRegionColour(appendElement(svg, "path", { d: [...nodePaths, ...linePaths].join("") }), grid, region);
  });

  const parallelCounts = new Map();
  const lines = grid.lines.map(({ ends }) => {
    const group = appendElement(svg, "g");
    const parallelIndex = parallelCounts.get(String(ends)) ?? 0;
    parallelCounts.set(String(ends), parallelIndex + 1);
    const path = appendElement(group, "path", { d: buildLinePath(positions[ends[0]], positions[ends[1]], parallelIndex, unit) });
    const length = path.getTotalLength();
    const inset = Math.min(29 * unit, length / 2);
    const dots = [inset, length - inset].map((distance) => {
      const { x, y } = path.getPointAtLength(distance);
      return appendElement(group, "circle", { cx: x, cy: y, r: 5 * unit, visibility: "hidden" });
    });
    const { x, y } = path.getPointAtLength(length / 2);
    return { group, dots, label: appendElement(group, "text", { x, y }), title: appendElement(group, "title") };
  });

  const substations = grid.substations.map(({ name, region }, index) => {
    const group = setRegionColour(appendElement(svg, "g", { class: "substation", transform: `translate(${positions[index]})` }), grid, region);
    appendElement(group, "rect", { class: "halo", x: -24 * unit, y: -24 * unit, width: 48 * unit, height: 48 * unit });
    appendElement(group, "circle", { class: "ring", r: 19 * unit });
    appendElement(group, "circle", { class: "node", r: 14 * unit });
    appendElement(group, "text", name.length > 3 ? { class: "long", y: 28 * unit } : {}, name);
    const label = appendElement(group, "text", { class: "voltage", y: -24 * unit - 13 });
    return { group, label, title: appendElement(group, "title") };
  });

  const regions = grid.regions.map((region) => {
    const item = setRegionColour(appendElement(getElement("regions"), "li", {}, region), grid, region);
    appendElement(item, "span", {}, MODE_LABELS.waiting);
    return item;
  });
  getElement("case").textContent = grid.case;
  return { regionAreas, lines, substations, regions };
}

function updateGrid(grid, drawing, state) {
  drawing.lines.forEach(({ group, dots, label, title }, line) => {
    const [loading, closed] = [state.loading[line], state.closed[line]];
    group.setAttribute("class", `line ${closed ? getLoadingClass(loading) : "open"}`);
    label.textContent = loading >= (grid.lines.length > 60 ? 0.9 : 0.7) ? formatPercent(loading) : "";
    title.textContent = `line ${grid.lines[line].name}: ${closed ? formatPercent(loading) : "out"}`;
    dots.forEach((dot, end) => dot.setAttribute("visibility", state.line_busbar[line][end] ? "visible" : "hidden"));
  });
  drawing.substations.forEach(({ group, label, title }, index) => {
    const { name, region } = grid.substations[index];
    const [isSplit, isOutOfBand] = [state.split.includes(index), state.out_of_band.includes(index)];
    const voltages = state.voltage[index].slice(0, isSplit ? 2 : 1);
    const voltageText = voltages[0] ? `${voltages.map(formatVoltage).join(" / ")} pu` : "de-energised";
    const bandText = state.voltage_band[index].map(formatVoltage).join(" to ");
    group.classList.toggle("split", isSplit);
    group.classList.toggle("out-of-band", isOutOfBand);
    label.textContent = isOutOfBand ? voltageText : "";
    title.textContent = `substation ${name}, region ${region}: ${voltageText}, band ${bandText}`;
  });
  state.modes.forEach((mode, region) => {
    drawing.regionAreas[region].setAttribute("class", `region-area ${mode}`);
    drawing.regions[region].className = mode;
    drawing.regions[region].lastChild.textContent = MODE_LABELS[mode];
  });
}

function drawChart(grid, { peaks, events }) {
  const svg = getElement("chart");
  svg.replaceChildren();
  if (!peaks.length) return;
  const { width, height } = svg.getBoundingClientRect();
  const loadings = peaks.map(([, loading]) => loading);
  const [low, high] = [Math.min(0.6, Math.floor(5 * findMinimum(loadings)) / 5), Math.max(1.1, findMaximum(loadings) + 0.03)];
  const [first, last] = [peaks[0][0], Math.max(peaks.at(-1)[0], peaks[0][0] + 48)];
  const x = (step) => 44 + ((width - 52) * (step - first)) / (last - first);
  const y = (loading) => 4 + ((height - 24) * (high - loading)) / (high - low);

  const spacing = 0.2 * Math.ceil(high - low);
  for (let level = low; level <= high; level += spacing) {
    appendElement(svg, "path", { class: "level", d: `M44,${y(level)}H${width}` });
    appendElement(svg, "text", { x: 38, y: y(level) + 4, "text-anchor": "end" }, formatPercent(level));
  }
  appendElement(svg, "path", { class: "limit", d: `M44,${y(1)}H${width}` });
  appendElement(svg, "text", { x: 44, y: height - 2 }, first);
  appendElement(svg, "text", { x: width, y: height - 2, "text-anchor": "end" }, last);
  appendElement(svg, "polyline", { points: peaks.map(([step, loading]) => `${x(step)},${y(loading)}`).join(" ") });

  const peakAt = new Map(peaks);
  for (const { kind, step, region } of events) {
    if (kind === "scenario") break; // older events belong to an earlier scenario
    if (kind !== "action" || !peakAt.has(step - 1)) continue;
    setRegionColour(appendElement(svg, "circle", { cx: x(step - 1), cy: y(peakAt.get(step - 1)), r: 4.5 }), grid, region);
  }
}

let renderedEvents = "";
function renderEvents(grid, events) {
  if (renderedEvents === JSON.stringify(events)) return; // so that text stays selected
  renderedEvents = JSON.stringify(events);
  getElement("events").replaceChildren();
  for (const { step, kind, text, region } of events) {
    const item = appendElement(getElement("events"), "li", { class: kind });
    appendElement(item, "span", {}, step);
    appendElement(item, "span", {}, text);
    if (region) setRegionColour(item, grid, region);
  }
}

function showStatus(text, kind = "") {
  Object.assign(getElement("status"), { textContent: text, className: kind });
}

function renderLowestVoltage(grid, state) {
  const voltages = state.voltage.map((busbars) => findMinimum(busbars.filter((voltage) => voltage > 0)));
  const index = voltages.indexOf(findMinimum(voltages));
  const element = getElement("voltage");
  element.textContent = state.blackout ? "–" : `${formatVoltage(voltages[index])} pu at ${grid.substations[index].name}`;
  element.classList.toggle("out-of-band", state.out_of_band.includes(index));
}

function renderState(grid, drawing, state) {
  const texts = { scenario: state.scenario, time: state.time, bundle: state.bundle, step: `${state.step} / ${state.horizon}` };
  texts.peak = state.blackout ? "–" : formatPercent(findMaximum(state.loading));
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
  renderLowestVoltage(grid, state);
  updateGrid(grid, drawing, state);
  drawChart(grid, state);
  renderEvents(grid, state.events);
  showStatus(state.blackout ? "blackout" : "live", state.blackout ? "alarm" : "live");
}

const fetchJson = async (path) => (await fetch(path, { signal: AbortSignal.timeout(5000) })).json();

let grid, drawing;
for (;;) {
  let state;
  try {
    grid ??= await fetchJson("grid.json");
    state = await fetchJson("state.json");
  } catch {
    showStatus("the simulator has stopped, or cannot be reached", "alarm");
  }
  if (grid) drawing ??= drawGrid(grid);
  if (state === null) showStatus("waiting for the agents");
  else if (state && state.fingerprint !== grid.fingerprint) location.reload();
  else if (state) renderState(grid, drawing, state);
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
