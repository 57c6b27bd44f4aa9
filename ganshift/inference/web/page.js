// Pasting anywhere on the page sets the picture, or the reference while the focus is in it.
document.addEventListener("paste", (event) => {
  const place = document.activeElement.closest("#reference") ? "#reference" : "#picture";
  const input = document.querySelector(`${place} input[type=file]`);
  if (event.clipboardData.files.length && input) {
    input.files = event.clipboardData.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
});

// Gradio gives these no names that a screen reader could use.
new MutationObserver(() => {
  const name = (selector, attribute, text) =>
    document.querySelectorAll(selector).forEach((each, at) => {
      if (each.getAttribute(attribute) !== text(each, at)) each.setAttribute(attribute, text(each, at));
    });
  name("#examples button", "aria-label", (_, at) => `Example ${at + 1}`);
  name("#styles button.thumbnail-item", "aria-label", (each) => each.textContent.trim());
  name("#result img", "alt", (_, at) => (at ? "After" : "Before"));
}).observe(document.body, { childList: true, subtree: true, characterData: true });
