// Numbers as words, and words as nodes. Names come from users' data, so they only ever go into
// the page as text nodes.

export const byId = (id) => document.getElementById(id);
export const whole = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
export const roundPercent = (share) => `${+(100 * share).toPrecision(3)}%`;
export const range = ([low, high]) => `${percent(low)} to ${percent(high)}`;

/** A small share gets a second decimal, and never reads as none at all. */
export function percent(share) {
  if (share <= 0) return "0%";
  if (share < 0.00005) return "<0.01%";
  return `${(100 * share).toFixed(share < 0.00995 ? 2 : 1)}%`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** `html("td.wide", ...)` makes an element with classes. Children that are false or null are left out. */
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

/** A policy's name, after a dot of its colour. The dot is hollow unless the policy is serving. */
export function policyName({ label, colour, role }) {
  const node = html(`span.policy.${role}`, label);
  node.style.setProperty("--colour", colour);
  return node;
}

/** Leave alone what has not changed, so that selections, focus and tooltips last. */
export function fill(parent, ...children) {
  const nodes = children.filter(Boolean).map((child) => (child instanceof Node ? child : new Text(child)));
  const old = [...parent.childNodes];
  if (old.length !== nodes.length) parent.replaceChildren(...nodes);
  else nodes.forEach((node, i) => node.isEqualNode(old[i]) || old[i].replaceWith(node));
}
