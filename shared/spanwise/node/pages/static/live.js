// Redraws each part that has data-every-s from the server. A part that cannot be redrawn turns grey.
for (const part of document.querySelectorAll("[data-every-s]")) {
  const later = () => setTimeout(redraw, 1000 * part.dataset.everyS);
  const redraw = async () => {
    if (document.hidden) {
      return document.addEventListener("visibilitychange", redraw, { once: true });
    }
    let fresh = null;
    try {
      const answer = await fetch(part.dataset.from || location.href, {
        signal: AbortSignal.timeout(20000),
      });
      fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById(part.id);
    } catch {
      // The banner says so.
    }
    if (fresh) part.replaceChildren(...fresh.childNodes);
    part.classList.toggle("lost", !fresh);
    document.getElementById("lost").hidden = !document.querySelector(".lost");
    later();
  };
  later();
}

for (const select of document.querySelectorAll("select[data-submit]")) {
  select.addEventListener("change", () => select.form.submit());
}
