// The editors of a tool, shared policies, a bundle, shadows and settings.

import { currentAgent, leaveSaved, save, shownAgent } from './agent.js';
import { call } from './api.js';
import { checkSoon, stopChecking } from './checking.js';
import { jsonOf, labelOf, valuesOf } from './fields.js';
import { members, object, pieces } from './json.js';
import { ask, confirmed, toast } from './messages.js';
import { replay } from './replay.js';
import { leftToTry, shadowOf, toolOf, trying, withoutTool, withShadow, withTool } from './tools.js';

const GUARD_SETTINGS = ['unknown_tools', 'max_repeats', 'timezone'];
const IN_SHADOW = 'In shadow';

const label = (form, name) => labelOf(form.elements.namedItem(name));

function done(form, hasEndedShadow = () => false) {
  return (saved, before) => {
    const news = hasEndedShadow(before) ? 'Saved, and no longer tried in shadow.' : 'Saved.';
    leaveSaved(form.dataset.then, saved, news);
  };
}

const doneInShadow = (form) => (saved) =>
  leaveSaved(form.dataset.shadow, saved, 'Saved in shadow. Nothing new is enforced.');

/** The present values of the tool's fields that are being changed. */
function toolParts(form, agent, changes) {
  const tool = members(form.dataset.tool ? toolOf(agent, form.dataset.tool) : '{}');
  return [...changes.keys()].map((name) => [label(form, name), tool.get(name)]);
}

function savingTool(form, changes) {
  const name = form.dataset.tool;
  const shadow = (agent) => shadowOf(agent, name ?? changes.get('name'));
  const ended = (agent) =>
    [...members(shadow(agent) ?? '{}')].filter(([field]) => field !== 'name' && changes.has(field));
  const left = (agent) => leftToTry(shadow(agent), name && toolOf(agent, name), changes);
  const shadows = (agent) => withShadow(agent, name ?? changes.get('name'), left(agent));
  return {
    fields: (agent) => [
      ['tools', withTool(agent, name, changes)],
      ...(shadow(agent) ? [['shadow_tools', shadows(agent)]] : []),
    ],
    replaces: (agent) => [...toolParts(form, agent, changes), [IN_SHADOW, object(ended(agent))]],
    done: done(form, (agent) => ended(agent).length > 0),
  };
}

function removingTool(form) {
  const name = form.dataset.tool;
  return {
    fields: (agent) => [
      ['tools', withoutTool(agent, name)],
      ['shadow_tools', withShadow(agent, name)],
    ],
    replaces: (agent) => [
      ['The tool', toolOf(agent, name)],
      [IN_SHADOW, shadowOf(agent, name)],
    ],
    done: done(form),
  };
}

function shadowingTool(form, changes) {
  const { tool } = form.dataset;
  if (tool && changes.has('name')) throw new Error('A new name cannot be tried in shadow.');
  const name = tool ?? changes.get('name');
  return {
    fields: (agent) => [['shadow_tools', withShadow(agent, name, trying(agent, tool, changes))]],
    replaces: (agent) => [...toolParts(form, agent, changes), [IN_SHADOW, shadowOf(agent, name)]],
    done: doneInShadow(form),
  };
}

/** For a form whose fields are the agent's own. Saving one ends its shadow. */
function savingFields(form, changes) {
  const shadows = (agent) =>
    [...changes.keys()].map((name) => `shadow_${name}`).filter((name) => agent.has(name));
  // A secret cannot be read, so any newer version may hold another.
  const present = (agent, name) =>
    agent.get(name) ?? `"Version ${agent.get('version')} may have set another."`;
  return {
    fields: (agent) => [...changes, ...shadows(agent).map((name) => [name, 'null'])],
    replaces: (agent) => [
      ...[...changes.keys()].map((name) => [label(form, name), present(agent, name)]),
      ...shadows(agent).map((name) => [IN_SHADOW, agent.get(name)]),
    ],
    done: done(form, (agent) => shadows(agent).some((name) => agent.get(name) !== 'null')),
  };
}

/** For the editor of the shared policies or of the bundle. */
function shadowingField(form, changes) {
  const [[name, json]] = changes;
  if (name === 'bundle' && json === 'null') {
    throw new Error('An empty bundle cannot be tried in shadow.');
  }
  return {
    // In shadow, null would mean that nothing is tried.
    fields: () => [[`shadow_${name}`, json === 'null' ? '[]' : json]],
    replaces: (agent) => [[IN_SHADOW, agent.get(`shadow_${name}`)]],
    done: doneInShadow(form),
  };
}

const isTool = (form) => form.dataset.editor === 'tool';
const saving = (form, changes) => (isTool(form) ? savingTool : savingFields)(form, changes);
const shadowing = (form, changes) => (isTool(form) ? shadowingTool : shadowingField)(form, changes);

/** What a replay of the form tries. */
function tried(form, changes, agent) {
  const [kind, edited] = [form.dataset.editor, new Map([...agent, ...changes])];
  if (kind === 'tool') {
    return [
      ['tools', withTool(agent, form.dataset.tool, changes)],
      ['replace', 'true'],
    ];
  }
  if (kind === 'shadow') {
    const all = ['tools', 'policies', 'bundle'].map((name) => [name, edited.get(`shadow_${name}`)]);
    return all.filter(([, json]) => json !== 'null');
  }
  if (kind !== 'settings') return [[kind, edited.get(kind)]];
  const settings = [...changes].filter(([name]) => GUARD_SETTINGS.includes(name));
  if (settings.length > 0) return settings;
  throw new Error('Replay tries a change to unregistered tools, equal calls or the time zone.');
}

/** Whether these budgets would be used up at once, where the present ones are not. */
async function stopsRuns(form, budgets) {
  const { buckets } = await (await call(`GET /agents/${form.dataset.agent}/spend`)).json();
  const reaches = ({ spent }, { max_usd, max_tokens }) =>
    spent.usd >= (max_usd ?? Infinity) || spent.tokens >= (max_tokens ?? Infinity);
  const stops = (budget) => (bucket) =>
    bucket.period === budget?.period &&
    bucket.per === (budget.per ?? 'agent') &&
    reaches(bucket, budget) &&
    !reaches(bucket, bucket);
  return [JSON.parse(budgets)].flat().some((budget) => buckets.some(stops(budget)));
}

/** Asks about the settings whose effect is more than it seems. */
async function settingsConfirmed(form, changes) {
  if (changes.has('budgets') && (await stopsRuns(form, changes.get('budgets')))) {
    const consequence = 'That much is spent already, so runs under it halt at their next call.';
    if (!(await ask('Lower this budget?', consequence, 'Save and halt'))) return false;
  }
  const consequence = 'Programs that start its runs by the old name will be refused.';
  return !changes.has('name') || ask('Rename this agent?', consequence, 'Rename');
}

export async function edit(form, button) {
  stopChecking();
  if (button.value === 'remove') return (await confirmed(button)) && save(form, removingTool(form));
  const changes = valuesOf(form);
  if (button.value === 'replay') return replay(form, tried(form, changes, await currentAgent(form)));
  if (changes.size === 0) return toast('You have changed nothing, so nothing was saved.', 'warn');
  const change = (button.value === 'shadow' ? shadowing : saving)(form, changes);
  if (form.dataset.editor === 'settings' && !(await settingsConfirmed(form, changes))) return;
  if (await confirmed(button)) await save(form, change);
}

/** Has the server check the edit once the typing in `field` pauses. */
export function checkAsTyped(field) {
  const { form } = field;
  checkSoon(field, async () => {
    const body = object(saving(form, valuesOf(form)).fields(await shownAgent(form)));
    const answer = await call(`POST /agents/${form.dataset.agent}/check`, body);
    const { warnings } = await answer.json();
    const tool = isTool(form) && `tool "${form.elements.name?.value}"`;
    return warnings.filter((warning) => !tool || warning.startsWith(tool));
  });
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
