// Changing a run's caps. The form's `data-version` is the caps that it showed.

import { call } from './api.js';
import { fieldsOf, labelOf, valuesOf } from './fields.js';
import { members, object } from './json.js';
import { ask } from './messages.js';
import { leaveFor } from './navigation.js';
import { Conflict } from './problems.js';

async function send(form, caps, shown, mayHalt) {
  const path = `/agent-runs/${form.dataset.run}`;
  const body = object([...caps, ['if_budget', shown], ['may_halt', String(mayHalt)]]);
  try {
    const { status } = await (await call(`POST ${path}/budget`, body)).json();
    if (status !== 'halted') return leaveFor(location.pathname, 'Saved.');
    const news = mayHalt ? 'Saved. The run is halted.' : 'Saved, but the run has not resumed.';
    return leaveFor(location.pathname, news, 'warn');
  } catch (error) {
    if (error.code !== 'conflict') throw error;
    if (!error.message.startsWith('`if_budget`')) {
      const consequence = 'It has spent that much already, so this cap stops it at once.';
      if (await ask('Halt this run?', consequence, 'Save and halt')) await send(form, caps, shown, true);
      return;
    }
  }
  const current = members(await (await call(`GET ${path}?limit=1`)).text()).get('budget');
  const [before, after] = [shown, current].map(members);
  const theirs = fieldsOf(form)
    .filter(({ name }) => before.get(name) !== after.get(name))
    .map((field) => [labelOf(field), after.get(field.name).replace('null', 'No cap')]);
  throw new Conflict(theirs, () => send(form, caps, current, false));
}

export function saveCaps(form) {
  const shown = form.querySelector('[data-version]').dataset.version;
  return send(form, valuesOf(form), shown, false);
}
