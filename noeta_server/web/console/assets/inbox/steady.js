// Keeps a click on what the person aimed at.

// What the pointer was over when the person last moved it. It is unknown after they scroll.
let aimedAt = null;
addEventListener("pointermove", (event) => (aimedAt = event.target), true);
addEventListener("wheel", () => (aimedAt = null), { passive: true });

// Whether the button came to a resting pointer, rather than the pointer to the button.
export const slidUnderPointer = (click, button) => click.pointerType === "mouse" && aimedAt !== null && !button.contains(aimedAt);

// While the pointer is over `element`, scrolls by as much as the page above it grows or shrinks.
export function holdStill(element, signal) {
  const page = document.documentElement;
  const place = () => element.getBoundingClientRect().top + scrollY;
  // The page must stay long enough to be scrolled that far, whatever is taken off its end.
  const keepRoom = (top) => (document.body.style.minHeight = `${top + innerHeight}px`);
  let heldAt = null;
  function hold() {
    heldAt = place();
    keepRoom(scrollY);
    page.classList.add("held");
  }
  function release() {
    heldAt = null;
    page.classList.remove("held");
  }
  const observer = new ResizeObserver(() => {
    if (heldAt === null) return;
    const top = scrollY + place() - heldAt;
    heldAt = place();
    keepRoom(top);
    scrollTo(scrollX, top);
  });
  observer.observe(document.querySelector("main"));
  element.addEventListener("pointerenter", hold);
  element.addEventListener("pointerleave", release);
  addEventListener("scroll", () => scrollY + innerHeight < parseFloat(document.body.style.minHeight) && keepRoom(scrollY), { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    release();
    document.body.style.minHeight = "";
  });
}
