// The report's map. Users' text reaches the page only through textContent.
"use strict";

// How a point is drawn. Each level lies over those before it.
const HIDDEN = 0, FADED = 1, PLAIN = 2, STRESSED = 3;
const HOVER_PIXELS = 12, MOST_HITS = 20, MOST_IN_LEGEND = 300;

const byId = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

async function loadData() {
  const text = atob(byId("map-data").textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// A painter takes each point's red, green, blue and level, and draws a view of them.
function webglPainter(canvas, positions) {
  const gl = canvas.getContext("webgl", { antialias: false, preserveDrawingBuffer: true });
  if (!gl) return null;
  const program = gl.createProgram();
  for (const [kind, source] of [
    [gl.VERTEX_SHADER, `attribute vec2 position; attribute vec4 look; varying vec4 colour;
      uniform vec2 centre, scale; uniform float level, size, opacity;
      void main() {
        gl_Position = look.a == level ? vec4((position - centre) * scale, 0, 1) : vec4(2, 2, 0, 1);
        gl_PointSize = size;
        colour = vec4(look.rgb / 255.0, opacity);
      }`],
    [gl.FRAGMENT_SHADER, `precision mediump float; varying vec4 colour;
      void main() {
        gl_FragColor = vec4(colour.rgb, 1) * colour.a * (1.0 - smoothstep(0.4, 0.5, length(gl_PointCoord - 0.5)));
      }`],
  ]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  // The last attribute stays bound, and takes the looks.
  for (const [name, width, type, values] of [["position", 2, gl.FLOAT, positions], ["look", 4, gl.UNSIGNED_BYTE, 0]]) {
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
    gl.enableVertexAttribArray(gl.getAttribLocation(program, name));
    gl.vertexAttribPointer(gl.getAttribLocation(program, name), width, type, false, 0, 0);
  }
  const uniform = (name) => gl.getUniformLocation(program, name);
  return (looks, view, layers) => {
    gl.bufferData(gl.ARRAY_BUFFER, looks, gl.DYNAMIC_DRAW);
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.uniform2f(uniform("centre"), view.x, view.y);
    gl.uniform2f(uniform("scale"), 2 * view.scale / canvas.clientWidth, 2 * view.scale / canvas.clientHeight);
    for (const { level, size, opacity } of layers) {
      gl.uniform1f(uniform("level"), level);
      gl.uniform1f(uniform("size"), size * devicePixelRatio);
      gl.uniform1f(uniform("opacity"), opacity);
      gl.drawArrays(gl.POINTS, 0, positions.length / 2);
    }
  };
}

// For a browser with WebGL turned off, as on many remote desktops.
function plainPainter(canvas, positions) {
  const context = canvas.getContext("2d");
  return (looks, view, layers) => {
    const { width, height } = canvas, image = context.createImageData(width, height), scale = view.scale * devicePixelRatio;
    for (const { level, size, opacity } of layers) {
      const side = Math.max(1, Math.round(0.8 * size * devicePixelRatio));
      for (let at = 0; 4 * at < looks.length; at++) {
        const left = Math.round((positions[2 * at] - view.x) * scale + (width - side) / 2);
        const top = Math.round((view.y - positions[2 * at + 1]) * scale + (height - side) / 2);
        if (looks[4 * at + 3] !== level || left < 0 || top < 0 || left + side > width || top + side > height) continue;
        for (let dot = 0; dot < side * side; dot++) {
          const pixel = 4 * ((top + Math.floor(dot / side)) * width + left + (dot % side));
          for (let part = 0; part < 3; part++) image.data[pixel + part] = looks[4 * at + part];
          image.data[pixel + 3] = 255 * opacity;
        }
      }
    }
    context.putImageData(image, 0, 0);
  };
}

class RowMap {
  constructor(data) {
    this.data = data;
    this.canvas = byId("map");
    // Points are drawn in a scrambled order, so that no class is always on top. `rows` leads back to the data.
    const n = data.x.length, ticket = (row) => Math.imul(row + 1, 0x9e3779b1) >>> 0;
    this.rows = Uint32Array.from(data.x.keys()).sort((a, b) => ticket(a) - ticket(b));
    this.positions = new Float32Array(2 * n);
    this.rows.forEach((row, at) => this.positions.set(this.placeOf(row), 2 * at));
    this.looks = new Uint8Array(4 * n);
    this.paint = webglPainter(this.canvas, this.positions);
    this.canvas.dataset.painter = this.paint ? "webgl" : "plain";
    this.paint ??= plainPainter(this.canvas, this.positions);
    this.hidden = new Set();
    this.hits = null;
    this.reset();
    this.colourBy(0);
  }

  placeOf(row) {
    const { x, y, steps, shape } = this.data;
    return [x[row] / steps, shape * y[row] / steps];
  }

  reset() {
    const { clientWidth, clientHeight } = this.canvas, { shape } = this.data;
    this.wholeScale = 0.94 * Math.min(clientWidth, clientHeight / shape);
    this.view = { x: 0.5, y: shape / 2, scale: this.wholeScale };
    this.describe(null);
    this.draw();
  }

  // The point in the data under a place on the canvas.
  under(left, top) {
    const { x, y, scale } = this.view;
    return [x + (left - this.canvas.clientWidth / 2) / scale, y - (top - this.canvas.clientHeight / 2) / scale];
  }

  zoom(factor, left = this.canvas.clientWidth / 2, top = this.canvas.clientHeight / 2) {
    const [x, y] = this.under(left, top), before = this.view.scale;
    const scale = Math.min(Math.max(before * factor, this.wholeScale / 2), this.wholeScale * 5000);
    this.view = { x: x + (this.view.x - x) * before / scale, y: y + (this.view.y - y) * before / scale, scale };
    this.draw();
  }

  pan(right, down) {
    this.view.x -= right / this.view.scale;
    this.view.y += down / this.view.scale;
    this.draw();
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.canvas.width = this.canvas.clientWidth * devicePixelRatio;
      this.canvas.height = this.canvas.clientHeight * devicePixelRatio;
      const size = Math.min(Math.max(0.6 * this.view.scale / Math.sqrt(this.rows.length), 2), 8);
      const layers = [[FADED, size, 0.12], [PLAIN, size, 0.8], [STRESSED, size + 2.5, 1]];
      const used = layers.filter(([level]) => this.counts[level]);
      this.paint(this.looks, this.view, used.map(([level, size, opacity]) => ({ level, size, opacity })));
      this.canvas.dataset.drawn = this.rows.length - this.counts[HIDDEN];
    });
  }

  colourBy(number) {
    this.colouring = this.data.colourings[number];
    this.hidden.clear();
    this.restyle();
    this.fillLegend();
  }

  colourOfClass(code) {
    const { palette } = this.data;
    return code < 0 ? palette.at(-1) : palette[code % (palette.length - 1)];
  }

  restyle() {
    const { codes, values, low, high } = this.colouring, { ramp, palette, firstNew } = this.data;
    const channels = new Map([...ramp, ...palette].map((hex) => [hex, [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16))]));
    const shade = (value) => ramp[Math.round((ramp.length - 1) * Math.min(Math.max((value - low) / (high - low || 1), 0), 1))];
    this.counts = [0, 0, 0, 0];
    this.rows.forEach((row, at) => {
      const isUnknown = values?.[row] === null;
      let level = isUnknown ? FADED : row >= firstNew ? STRESSED : PLAIN;
      if (this.hits) level = this.hits.has(row) ? STRESSED : FADED;
      if (this.hidden.has(codes?.[row])) level = HIDDEN;
      const hex = codes ? this.colourOfClass(codes[row]) : isUnknown ? palette.at(-1) : shade(values[row]);
      this.looks.set(channels.get(hex), 4 * at);
      this.looks[4 * at + 3] = level;
      this.counts[level]++;
    });
    this.draw();
  }

  fillLegend() {
    const { codes, names, low, high } = this.colouring, legend = byId("legend");
    if (!codes) {
      const bar = element("span", "", "ramp");
      bar.style.background = `linear-gradient(to right, ${this.data.ramp})`;
      return legend.replaceChildren(element("span", +low.toPrecision(3)), bar, element("span", +high.toPrecision(3)));
    }
    const present = [...new Set(codes)].sort((a, b) => (a < 0) - (b < 0) || a - b);
    const buttons = present.slice(0, MOST_IN_LEGEND).map((code) => {
      const button = element("button", names[code] ?? "none"), dot = element("span", "", "dot");
      dot.style.background = this.colourOfClass(code);
      button.prepend(dot);
      button.ariaPressed = "true";
      button.onclick = () => hide(this.hidden.symmetricDifference(new Set([code])));
      button.ondblclick = () => hide(new Set(present.filter((other) => other !== code)));
      return button;
    });
    const hide = (hidden) => {
      this.hidden = hidden;
      buttons.forEach((button, at) => (button.ariaPressed = String(!hidden.has(present[at]))));
      this.restyle();
    };
    const all = element("button", "Show all", "all");
    all.onclick = () => hide(new Set());
    legend.replaceChildren(...buttons, all);
  }

  // A title and a value for everything that is known of a row.
  factsOf(row) {
    const { ids, texts, colourings } = this.data;
    const others = colourings.filter(({ title }) => !texts.some((text) => text.title === title));
    const valued = others.map(({ title, codes, names, values }) => [title, codes ? names[codes[row]] : values[row]]);
    const facts = [["id", ids[row]], ...texts.map(({ title, cells }) => [title, cells[row]]), ...valued];
    return facts.filter(([title, value]) => title !== "nothing" && (value ?? "") !== "");
  }

  search(text) {
    const wanted = text.trim().toLowerCase(), { ids, texts, colourings } = this.data;
    const has = (cell) => cell.toLowerCase().includes(wanted), exact = [], others = [];
    const classes = colourings.filter(({ codes }) => codes).map(({ codes, names }) => [codes, names.map(has)]);
    for (let row = 0; wanted && row < ids.length; row++) {
      if (ids[row].toLowerCase() === wanted) exact.push(row);
      else if (has(ids[row]) || texts.some(({ cells }) => has(cells[row]))) others.push(row);
      else if (classes.some(([codes, matches]) => matches[codes[row]])) others.push(row);
    }
    const found = exact.concat(others);
    this.hits = wanted ? new Set(found) : null;
    byId("found").textContent = wanted ? `${found.length.toLocaleString("en")} found` : "";
    byId("hits").replaceChildren(...found.slice(0, MOST_HITS).map((row) => {
      const button = element("button", [ids[row], ...texts.map(({ cells }) => cells[row])].join(" · "));
      button.onclick = () => this.goTo(row);
      return button;
    }));
    this.restyle();
  }

  goTo(row) {
    const [x, y] = this.placeOf(row);
    this.view = { x, y, scale: Math.max(this.view.scale, 4 * this.wholeScale) };
    this.draw();
    this.describe(row, this.canvas.clientWidth / 2, this.canvas.clientHeight / 2);
  }

  hover(left, top) {
    const [x, y] = this.under(left, top), least = this.hits ? STRESSED : FADED;
    let nearest = null, reach = (HOVER_PIXELS / this.view.scale) ** 2;
    for (let at = 0; at < this.rows.length; at++) {
      const square = (this.positions[2 * at] - x) ** 2 + (this.positions[2 * at + 1] - y) ** 2;
      if (square < reach && this.looks[4 * at + 3] >= least) [nearest, reach] = [this.rows[at], square];
    }
    this.describe(nearest, left, top);
  }

  describe(row, left, top) {
    const details = byId("details");
    details.hidden = row === null;
    if (row === null) return;
    details.replaceChildren(...this.factsOf(row).flatMap(([title, value]) => [element("dt", title), element("dd", value)]));
    details.style.left = `${Math.max(0, Math.min(left + 12, this.canvas.clientWidth - details.offsetWidth))}px`;
    details.style.top = `${Math.max(0, top > this.canvas.clientHeight / 2 ? top - 12 - details.offsetHeight : top + 12)}px`;
  }
}

function connectControls(map) {
  const { canvas } = map, fingers = new Map();
  byId("colour").append(...map.data.colourings.map(({ title }) => element("option", title)));
  byId("colour").onchange = (event) => map.colourBy(event.target.selectedIndex);
  byId("search").oninput = (event) => map.search(event.target.value);
  byId("zoom-in").onclick = () => map.zoom(2);
  byId("zoom-out").onclick = () => map.zoom(0.5);
  byId("zoom-reset").onclick = () => map.reset();
  new ResizeObserver(() => map.reset()).observe(canvas);
  canvas.onwheel = (event) => {
    event.preventDefault();
    map.zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, [event.offsetX, event.offsetY]);
    map.hover(event.offsetX, event.offsetY);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && map.describe(null);
  canvas.onpointermove = ({ pointerId, offsetX: left, offsetY: top }) => {
    if (!fingers.has(pointerId)) return map.hover(left, top);
    const [x, y] = fingers.get(pointerId), other = [...fingers].find(([id]) => id !== pointerId)?.[1];
    if (other) map.zoom(Math.hypot(left - other[0], top - other[1]) / Math.hypot(x - other[0], y - other[1]), ...other);
    else map.pan(left - x, top - y);
    fingers.set(pointerId, [left, top]);
    map.describe(null);
  };
}

loadData().then((data) => connectControls(new RowMap(data)));
