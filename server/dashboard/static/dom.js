export const byId = (id) => document.getElementById(id);

export const cloneTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const formatCount = (number, singular, plural = `${singular}s`) => `${number} ${number === 1 ? singular : plural}`;

// Skips unchanged text, to preserve the user's selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setState(element, { text, tone }) {
  setText(element, text);
  element.dataset.tone = tone ?? "";
}

// Reconciles the children of `parent` with `items` by id. Elements are reused, which preserves focus and clicks.
export function syncChildren(parent, items, template, update) {
  const existing = new Map([...parent.children].map((child) => [child.dataset.id, child]));
  const ids = new Set(items.map((item) => item.id));
  for (const [id, child] of existing) if (!ids.has(id)) child.remove();
  items.forEach((item, index) => {
    const child = existing.get(item.id) ?? cloneTemplate(template);
    child.dataset.id = item.id;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update(child, item);
  });
}

export function showToast(text, isProblem) {
  const toasts = byId("toasts");
  const line = document.createElement("p");
  line.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  line.classList.toggle("problem", isProblem);
  toasts.append(line);
  if (toasts.children.length > 4) toasts.firstElementChild.remove();
  setTimeout(() => line.remove(), isProblem ? 15_000 : 5000);
}
