// Reading and saving the agent that a form is about. An agent is a map from its fields to their JSON.

import { call } from './api.js';
import { members, object, pieces } from './json.js';
import { leaveFor } from './navigation.js';
import { Conflict } from './problems.js';

/** A save is moved onto a newer version at most this often. */
const TRIES = 4;

const read = async (form, rest) =>
  members(await (await call(`GET /agents/${form.dataset.agent}${rest}`)).text());

export const currentAgent = (form) => read(form, '');

const shown = new WeakMap();

/** The version of the agent that the form was drawn from. */
export async function shownAgent(form) {
  const { version } = form.closest('[data-version]').dataset;
  for (let page = 1; !shown.has(form); ) {
    const [listed] = pieces((await read(form, `/versions?limit=1&page=${page}`)).get('versions'));
    const agent = members(members(listed).get('config'));
    if (agent.get('version') === version) shown.set(form, agent);
    page += agent.get('version') - version;
  }
  return shown.get(form);
}

/** Saves these fields, unless the agent is past this version. Gives the agent as saved. */
export async function patch(form, agent, fields) {
  const body = object([...fields, ['if_version', agent.get('version')]]);
  return members(await (await call(`PATCH /agents/${form.dataset.agent}`, body)).text());
}

export function leaveSaved(path, saved, news = 'Saved.') {
  leaveFor(path, [news, ...JSON.parse(saved.get('warnings') ?? '[]').slice(0, 2)].join(' '));
}

function readable(json = 'null') {
  if (json === 'null') return '(none)';
  return json.startsWith('"') ? JSON.parse(json) : json.replace(/("(?:[^"\\]|\\.)*")|[,:]/g, spaced);
}

const spaced = (mark, string) => string ?? `${mark} `;

/**
 * Saves `change.fields(agent)` on the version that the form showed. If there is a newer one, the save
 * moves onto it, unless it differs in `change.replaces(agent)`: a label and the JSON of each part
 * that the save overwrites.
 */
export async function save(form, change, base) {
  let agent = base ?? (await shownAgent(form));
  for (let tries = 1; ; tries++) {
    try {
      return change.done(await patch(form, agent, change.fields(agent)), agent);
    } catch (error) {
      if (error.code !== 'conflict' || tries === TRIES) throw error;
    }
    const current = await currentAgent(form);
    const before = new Map(change.replaces(agent));
    const theirs = change.replaces(current).filter(([label, json]) => before.get(label) !== json);
    if (theirs.length > 0) {
      const told = theirs.map(([label, json]) => [label, readable(json)]);
      throw new Conflict(told, () => save(form, change, current));
    }
    agent = current;
  }
}
