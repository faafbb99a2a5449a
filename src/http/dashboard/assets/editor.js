// The editors of a tool, shared policies, a bundle, shadows and settings, and the replay of an edit.

import { call } from './api.js';
import { checkSoon, stopChecking } from './checking.js';
import { confirmed, jsonOf, leaveFor, refuseToOverwrite, valuesOf } from './forms.js';
import { array, members, object, pieces } from './json.js';

const DAY_MS = 86_400_000;
const GUARD_SETTINGS = ['unknown_tools', 'max_repeats', 'timezone'];
const DECISIONS = {
  allow: ['good', 'Allow'],
  block: ['bad', 'Block'],
  escalate: ['warn', 'Escalate'],
};

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const counted = (number, noun) =>
  `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;

function changeRow({ href, tool, before, after, rule, reason }) {
  const badge = (decision) =>
    element('span', `badge ${DECISIONS[decision][0]}`, DECISIONS[decision][1]);
  const link = Object.assign(element('a', 'mono', tool), { href, target: '_blank' });
  link.dataset.row = '';
  const why = element('small', 'wrap', reason.replaceAll('`', ''));
  if (rule) why.prepend(element('code', 'rule', rule));
  const call = element('td', 'main', link, why);
  return element('tr', '', call, element('td', 'when', badge(before), ' → ', badge(after)));
}

function showReport({ changed, judged, scope, notes, changes }) {
  const verdict = changed
    ? `${changed.toLocaleString('en')} of ${counted(judged, 'call')} would change`
    : `None of ${counted(judged, 'call')} would change`;
  const told = notes.filter(([number]) => number).map((note) => note.join(' '));
  if (changes.length < changed) told.push(`the first ${changes.length} are listed`);
  const summary = element('p', 'hint', [`In ${scope}`, ...told].join(' · '));
  const table = element('table', '', element('tbody', '', ...changes.map(changeRow)));
  const panel = document.getElementById('replay');
  panel.replaceChildren(
    element('div', 'padded verdict', element('h3', '', verdict), summary),
    table,
  );
  panel.className = '';
  panel.scrollIntoView({ block: 'nearest' });
}

/** A map from the agent's fields, as they are now, to their JSON. */
export const agentOf = async (form) =>
  members(await (await call(`GET /agents/${form.dataset.agent}`)).text());

function positionOf(form, tools) {
  const at = tools.findIndex((tool) => members(tool).get('name') === form.dataset.tool);
  if (at < 0) throw new Error('Someone has removed or renamed this tool since you opened it.');
  return at;
}

/** The agent's tools with only this one changed, or removed. */
function editedTools(form, agent, removes) {
  const changes = removes ? [] : valuesOf(form);
  const tools = pieces(agent.get('tools'));
  if (!form.dataset.tool) return array([...tools, object(changes)]);
  const at = positionOf(form, tools);
  const edited = removes ? [] : [object(new Map([...members(tools[at]), ...changes]))];
  return array(tools.toSpliced(at, 1, ...edited));
}

/** The agent's shadow tools, with the form's changes as this tool's. */
function editedShadow(form, agent) {
  const changes = valuesOf(form);
  if (changes.size === 0) throw new Error('Change something first.');
  const patch = new Map([['name', form.dataset.tool], ...changes]);
  if (form.dataset.tool && patch.get('policy')?.startsWith('{')) {
    // A patch keeps the rules that it does not name.
    const tools = pieces(agent.get('tools'));
    const enforced = members(members(tools[positionOf(form, tools)]).get('policy'));
    const dropped = [...enforced.keys()].map((rule) => [rule, 'null']);
    patch.set('policy', object(new Map([...dropped, ...members(patch.get('policy'))])));
  }
  const nameOf = (fields) => JSON.parse(fields.get('name'));
  const others = pieces(agent.get('shadow_tools')).filter(
    (other) => nameOf(members(other)) !== nameOf(patch),
  );
  return array([...others, object(patch)]);
}

function editedGuardSettings(form) {
  const changes = [...valuesOf(form)].filter(([name]) => GUARD_SETTINGS.includes(name));
  if (changes.length > 0) return changes;
  throw new Error('Replay tries a change to unregistered tools, equal calls or the time zone.');
}

/** Saves these fields, unless the agent has changed since it was read. */
export async function save(form, agent, ...fields) {
  const body = object([...fields, ['if_version', agent.get('version')]]);
  const response = await call(`PATCH /agents/${form.dataset.agent}`, body).catch((error) => {
    if (error.status !== 409) throw error;
    throw new Error('Someone changed this agent just now, so nothing was saved. Try again.');
  });
  const { warnings = [] } = await response.json();
  const isShadow = fields.some(([name]) => name.startsWith('shadow_'));
  const next = (isShadow && form.dataset.shadow) || form.dataset.then;
  leaveFor(next, ['Saved.', ...warnings.slice(0, 2)].join(' '));
}

export async function replay(form, ...fields) {
  const days = document.getElementById('replay-days').value;
  const body = object([
    ...fields,
    ['since', JSON.stringify(days ? new Date(Date.now() - days * DAY_MS) : null)],
  ]);
  const { report } = await (await call(`POST /agents/${form.dataset.agent}/replay`, body)).json();
  showReport({
    changed: report.tool_calls_evaluated - report.unchanged,
    judged: report.tool_calls_evaluated,
    scope: counted(report.runs, 'run'),
    notes: [
      [report.newly_blocked, 'newly blocked'],
      [report.newly_allowed, 'newly allowed'],
      [report.escalation_changes, 'escalated differently'],
      [report.validation_now_failing, 'now failing the schema'],
      ...report.not_judged.map(({ count, message }) => [count, `not judged: ${message}`]),
    ],
    changes: report.changes.map((change) => ({
      ...change,
      tool: change.tool_name,
      href: `/ui/runs/${change.run_id}/steps/${change.step_index}`,
    })),
  });
}

function fieldOf(form, name) {
  if (!form.elements[name]) throw new Error('This is too large to edit here.');
  return form.elements[name];
}

const whole = (form, name) => jsonOf(fieldOf(form, name));

/** The shadows that the form holds, by the names under which they would be enforced. */
function shadowsOf(form, agent) {
  const edited = new Map([...agent, ...valuesOf(form)]);
  const all = ['tools', 'policies', 'bundle'].map((name) => [name, edited.get(`shadow_${name}`)]);
  return all.filter(([, json]) => json !== 'null');
}

function shadowBundle(form) {
  const bundle = whole(form, 'bundle');
  if (bundle === 'null') throw new Error('An empty bundle cannot be tried in shadow.');
  return bundle;
}

/** In shadow, null would mean that nothing is tried. */
const shadowPolicies = (form) => whole(form, 'policies').replace(/^null$/, '[]');

/** The fields of the agent that saving the form would change. */
function editOf(form, agent) {
  if (form.dataset.editor === 'tool') return [['tools', editedTools(form, agent, false)]];
  return [...valuesOf(form)];
}

const saveEdit = (form, agent) => save(form, agent, ...editOf(form, agent));

const ACTIONS = {
  tool: {
    save: saveEdit,
    remove: (form, agent) => save(form, agent, ['tools', editedTools(form, agent, true)]),
    shadow: (form, agent) => save(form, agent, ['shadow_tools', editedShadow(form, agent)]),
    replay: (form, agent) => replay(form, ...editOf(form, agent), ['replace', 'true']),
  },
  policies: {
    save: saveEdit,
    shadow: (form, agent) => save(form, agent, ['shadow_policies', shadowPolicies(form)]),
    replay: (form) => replay(form, ['policies', whole(form, 'policies')]),
  },
  bundle: {
    save: saveEdit,
    shadow: (form, agent) => save(form, agent, ['shadow_bundle', shadowBundle(form)]),
    replay: (form) => replay(form, ['bundle', whole(form, 'bundle')]),
  },
  shadow: {
    save: saveEdit,
    replay: (form, agent) => replay(form, ...shadowsOf(form, agent)),
  },
  settings: {
    save: saveEdit,
    replay: (form) => replay(form, ...editedGuardSettings(form)),
  },
};

/** Has the server check the edit once the typing in `field` pauses. */
export function checkAsTyped(field) {
  const { form } = field;
  checkSoon(field, async () => {
    const body = object(editOf(form, await agentOf(form)));
    const answer = await call(`POST /agents/${form.dataset.agent}/check`, body);
    const { warnings } = await answer.json();
    const tool = form.dataset.editor === 'tool' && `tool "${form.elements.name?.value}"`;
    return warnings.filter((warning) => !tool || warning.startsWith(tool));
  });
}

export async function edit(form, button) {
  stopChecking();
  if (!(await confirmed(button))) return;
  // Read first, so that a change which the next check misses fails the save.
  const agent = await agentOf(form);
  if (button.value === 'save') await refuseToOverwrite(form);
  await ACTIONS[form.dataset.editor][button.value](form, agent);
}

/** A report says nothing about what has been typed since. */
export function outdateReport() {
  const panel = document.getElementById('replay');
  if (panel?.querySelector('.verdict')) panel.className = 'outdated';
}

/** Adds the chosen example to the rules. A second rule of one kind makes a list. */
export function addRule(menu) {
  const [key, { example }] = [menu.value, menu.selectedOptions[0].dataset];
  const field = menu.form.elements.policy;
  menu.value = '';
  const rules = members(jsonOf(field) === 'null' ? '{}' : field.value);
  const present = rules.get(key);
  const others = present?.startsWith('[') ? pieces(present) : [present];
  const isList = present && example.startsWith('{');
  rules.set(
    key,
    isList ? `[\n    ${[...others, example].join(',\n    ')}\n  ]` : (present ?? example),
  );
  const lines = [...rules].map(([name, rule]) => `  ${JSON.stringify(name)}: ${rule}`);
  field.value = `{\n${lines.join(',\n')}\n}`;
  field.rows = Math.max(field.rows, field.value.split('\n').length + 1);
  field.focus();
  field.dispatchEvent(new Event('input'));
}
