// Pointing at a segment, a line or a transfer lights everything that shares a segment with it.
const linked = [...document.querySelectorAll("[data-segments]")];
const segmentsOf = (element) => element?.dataset.segments.split(" ").filter(Boolean) ?? [];

function light({ target }) {
  const chosen = new Set(segmentsOf(target.closest("[data-segments]")));
  for (const element of linked) {
    element.classList.toggle("lit", segmentsOf(element).some((segment) => chosen.has(segment)));
  }
}

document.body.addEventListener("mouseover", light);
document.body.addEventListener("focusin", light);
