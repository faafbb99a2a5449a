// Making elements. The content policy lets no script parse markup.

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(label, className, onclick) {
  const made = element('button', `button ${className}`, label);
  return Object.assign(made, { type: 'button', onclick });
}

export const counted = (number, noun) =>
  `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;

/** A message as text and elements. It quotes names in backticks. */
export const quoting = (message, quote = (name) => element('code', '', name)) =>
  message.split('`').map((text, at) => (at % 2 ? quote(text) : text));
