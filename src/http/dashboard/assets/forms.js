// Buttons and forms that call the API. What they do is in their attributes:
//
//   data-call     the method and path        data-confirm  a question to ask first
//   data-body     JSON to send, which a      data-then     a page to go to after
//                 form adds its fields to    data-done     what to say after
//   data-omit     a field to leave out       data-shows    a secret in the answer to show
//   data-conflict  what to say if the version in `data-body` is out of date
//   data-failure   a field of the answer that says why it did not work, if it did not

import { call } from './api.js';
import { valuesOf } from './fields.js';
import { members, object } from './json.js';
import { refresh } from './live.js';
import { confirmed, toast } from './messages.js';
import { leaveFor } from './navigation.js';

async function finish({ then, done, failure }, answer) {
  if (failure && answer[failure]) return toast(`It failed: ${answer[failure]}`);
  // `{id}` stands for the id of what was created.
  if (then) return leaveFor(then.replace('{id}', answer.id), done ?? 'Saved.');
  if (done) toast(done, 'good');
  await refresh();
}

const answerTo = async (route, body) => JSON.parse((await (await call(route, body)).text()) || '{}');

export async function submit(form, button) {
  const action = { ...form.dataset, ...button?.dataset };
  const body = object(new Map([...members(action.body ?? '{}'), ...valuesOf(form, action.omit)]));
  if (!(await confirmed(button))) return;
  const answer = await answerTo(action.call, body);
  form.reset();
  if (action.shows) {
    const place = form.querySelector('[data-shown]');
    place.textContent = answer[action.shows];
    place.parentElement.hidden = !answer[action.shows];
  }
  await finish(action, answer);
}

export async function press(button) {
  // Read first: a live update may change the button while the question is open.
  const action = { ...button.dataset };
  if (await confirmed(button)) await finish(action, await answerTo(action.call, action.body));
}
