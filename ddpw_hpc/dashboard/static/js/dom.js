// Building and updating elements. Text only ever becomes a text node, and is never parsed.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onpointermove", "onpointerleave"];

const isShown = (value) => value !== null && value !== undefined && value !== false;

function nodesOf(children) {
  const shown = children.flat(Infinity).filter((child) => isShown(child) && child !== "");
  return shown.map((child) => (child instanceof Node ? child : new Text(child)));
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.classList.add(...classes);
  for (const child of nodesOf(children)) node.append(child);
  return node;
}

/** `h("a.name", {href}, "text")`. Null and false are left out. */
export const h = (selector, ...children) =>
  build((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Make `parent` hold these children, keeping the focus, the selection and scroll positions. */
export function patch(parent, ...children) {
  let old = parent.firstChild;
  const drop = () => {
    const gone = old;
    old = old.nextSibling;
    gone.remove();
  };
  for (const node of nodesOf(children)) {
    const key = node.dataset?.key;
    let match = old;
    while (key && match && match.dataset?.key !== key) match = match.nextSibling;
    if (match?.nodeName === node.nodeName && match.dataset?.key === key) {
      while (old !== match) drop();
      if (old !== node) update(old, node);
      old = old.nextSibling;
    } else {
      parent.insertBefore(node, old);
    }
  }
  while (old) drop();
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  const chosen = node.nodeName === "SELECT" ? node.value : null;
  patch(old, [...node.childNodes]);
  if (chosen !== null && old.value !== chosen) old.value = chosen;
}
