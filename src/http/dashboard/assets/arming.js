// An action ignores a click that comes before its control could have been seen, such as the second
// half of a double click that opened a page, a question or a warning.

const SEEING_MS = 500;
const ACTIONS = `:is(
  [data-call], [data-acts], form:not([method=get]) button:not([type=button], [value=''])
):is(button):not([data-harmless], #sign-in *)`;

const timers = new WeakMap();
const actions = () => [...document.querySelectorAll(ACTIONS)];

export function disarm(controls = actions()) {
  for (const control of controls) {
    const arm = () => control.removeAttribute('aria-disabled');
    control.setAttribute('aria-disabled', 'true');
    clearTimeout(timers.get(control));
    timers.set(control, setTimeout(arm, SEEING_MS));
  }
}

function appearance(control) {
  const { x, y } = control.getBoundingClientRect();
  const { call, body } = control.dataset;
  return JSON.stringify([Math.round(x), Math.round(y), control.textContent, call, body]);
}

/** Disarms only the actions that `update` adds, changes or moves, so a busy page stays usable. */
export function disarmChangedBy(update) {
  const before = new Map(actions().map((control) => [control, appearance(control)]));
  update();
  disarm(actions().filter((control) => before.get(control) !== appearance(control)));
}

function onClick(event) {
  const control = event.target.closest?.(ACTIONS);
  // Enter in a field clicks its form's first button, and whoever types there has seen the form.
  const isFromField = event.detail === 0 && document.activeElement?.matches('input');
  if (control && !isFromField && (control.hasAttribute('aria-disabled') || event.detail > 1)) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else if (event.target.closest?.('a, button, summary')) {
    disarm();
  }
}

export function guardClicks() {
  disarm();
  addEventListener('click', onClick, { capture: true });
  document.addEventListener('visibilitychange', () => disarm());
}
