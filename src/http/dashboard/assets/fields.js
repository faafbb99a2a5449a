// Reading a form's fields as JSON. These attributes say how:
//
//   data-json        the field holds JSON, not text; with `inputmode`, a number
//   data-lines       the field holds a list of texts, one to a line
//   data-item        the checkbox is one item of the list that has its name
//   data-if-changed  the fields within are sent only if they were changed
//   data-never-null  the fields within may not be emptied

import { checked } from './json.js';

const NUMBER = /^\$?([1-9]\d{0,2}(?:[, \u00a0\u202f]\d{3})+|\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;

export const fieldsOf = (form) => [...form.elements].filter((field) => field.name);

export const labelOf = (field) => field.closest('label')?.querySelector('span')?.textContent;

export function isChanged(field) {
  if (['checkbox', 'radio'].includes(field.type)) return field.checked !== field.defaultChecked;
  if (field.options) {
    const served = [...field.options].findIndex((option) => option.defaultSelected);
    return field.selectedIndex !== Math.max(served, 0);
  }
  // The browser tidies line breaks in a value, and not in its default.
  const tidy = (text) => text.replace(/\r\n?/g, '\n');
  const served = tidy(field.defaultValue ?? field.value);
  return field.value !== (field.type === 'textarea' ? served : served.replaceAll('\n', ''));
}

/** Whether the page has something typed into it that leaving would lose. */
export const hasUnsavedWork = () =>
  [...document.querySelectorAll('main form:not([method=get])')].flatMap(fieldsOf).some(isChanged);

/** A number as people write it, such as `.5` or `10,000`. `1,5` could mean two things. */
function number(text) {
  const [, whole, fraction, exponent = ''] = NUMBER.exec(text) ?? [];
  if (!whole && !fraction) throw new Error('This must be a number, such as 2.5 or 10,000.');
  return `${BigInt(whole.replace(/\D/g, ''))}${fraction ? `.${fraction}` : ''}${exponent}`;
}

function validJson(text) {
  try {
    return checked(text);
  } catch (error) {
    throw new Error(`This is not valid JSON: ${error.message}`, { cause: error });
  }
}

export function jsonOf(field) {
  if ('item' in field.dataset) {
    const ticked = fieldsOf(field.form).filter((box) => box.name === field.name && box.checked);
    return JSON.stringify(ticked.map((box) => box.value));
  }
  if ('lines' in field.dataset) {
    const lines = field.value.split('\n').map((line) => line.trim());
    return JSON.stringify(lines.filter(Boolean));
  }
  if (field.type === 'checkbox') return String(field.checked);
  try {
    const text = field.value.trim();
    let json = 'null';
    if (text && 'json' in field.dataset) json = field.inputMode ? number(text) : validJson(text);
    else if (text) json = JSON.stringify(field.value);
    if (json === 'null' && field.closest('[data-never-null]')) {
      throw new Error('This is required, but it is empty.');
    }
    return json;
  } catch (error) {
    throw Object.assign(error, { field });
  }
}

/** A map from the names of a form's fields to their JSON. */
export function valuesOf(form, omitted) {
  const isSent = (field) =>
    field.name !== omitted &&
    (field.type !== 'radio' || field.checked) &&
    (!field.closest('[data-if-changed]') || isChanged(field));
  return new Map(
    fieldsOf(form).flatMap((field) => (isSent(field) ? [[field.name, jsonOf(field)]] : [])),
  );
}
