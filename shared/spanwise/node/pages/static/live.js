// Redraws each part that has data-every-s from the server. A part that cannot be redrawn turns grey.
const FOCUSABLE = "a[href], button, input, select, textarea, summary";

function isBeingFilledIn(part) {
  return part.dataset.typed || part.querySelector(":is(input, select, textarea):focus");
}

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const isLike = (other) => other.tagName === focused.tagName
    && other.getAttribute("href") === focused.getAttribute("href")
    && (other.href || other.textContent === focused.textContent);
  const alike = () => focused ? [...part.querySelectorAll(FOCUSABLE)].filter(isLike) : [];
  const place = alike().indexOf(focused);
  part.replaceChildren(...fresh.childNodes);
  alike()[place]?.focus({ preventScroll: true });
}

// Parts with one source are redrawn from one answer, so that a form matches the evidence above it.
const sources = new Map();
for (const part of document.querySelectorAll("[data-every-s]")) {
  const from = part.dataset.from || location.href;
  sources.set(from, [...(sources.get(from) || []), part]);
  part.addEventListener("input", () => (part.dataset.typed = "yes"));
}
for (const [from, parts] of sources) {
  const later = () => setTimeout(redraw, 1000 * parts[0].dataset.everyS);
  const redraw = async () => {
    if (document.hidden) {
      return document.addEventListener("visibilitychange", redraw, { once: true });
    }
    let page = null;
    try {
      const answer = await fetch(from, { signal: AbortSignal.timeout(20000) });
      page = new DOMParser().parseFromString(await answer.text(), "text/html");
    } catch {
      // The banner says so.
    }
    for (const part of parts) {
      const fresh = page?.getElementById(part.id);
      if (fresh && !isBeingFilledIn(part)) replace(part, fresh);
      part.classList.toggle("lost", !fresh);
    }
    document.getElementById("lost").hidden = !document.querySelector(".lost");
    later();
  };
  later();
}

for (const select of document.querySelectorAll("select[data-submit]")) {
  select.addEventListener("change", () => select.form.submit());
}

// Dragging across a chart opens that range of time, which the server draws in full detail.
const LEAST_DRAG_PX = 12;
document.addEventListener("pointerdown", (down) => {
  const chart = down.target.closest("svg[data-zoom]");
  if (!chart || down.button || down.target.closest("a")) return;
  const box = chart.getBoundingClientRect();
  const shares = (event) => [down, event]
    .map((each) => Math.min(Math.max((each.clientX - box.left) / box.width, 0), 1))
    .sort((a, b) => a - b);
  const shade = chart.appendChild(document.createElementNS(chart.namespaceURI, "rect"));
  shade.setAttribute("class", "chosen");
  shade.setAttribute("height", "100%");
  chart.setPointerCapture(down.pointerId);
  chart.onpointermove = (move) => {
    const [left, right] = shares(move);
    shade.setAttribute("x", `${100 * left}%`);
    shade.setAttribute("width", `${100 * (right - left)}%`);
  };
  chart.onpointerup = chart.onpointercancel = (end) => {
    chart.onpointermove = chart.onpointerup = chart.onpointercancel = null;
    shade.remove();
    if (end.type !== "pointerup" || Math.abs(end.clientX - down.clientX) < LEAST_DRAG_PX) return;
    const start = Number(chart.dataset.start), span = chart.dataset.end - start;
    const [from, to] = shares(end).map((share) => (start + share * span).toFixed(3));
    const address = new URL(chart.dataset.zoom, location.href);
    address.searchParams.set("from", from);
    address.searchParams.set("to", to);
    location.assign(address);
  };
});
