// One tool's edit, as a change to its agent's lists of tools and of shadows.
//
// A tool is named by the JSON of its name, and `changes` maps its fields to their new JSON.

import { array, checked, members, object, pieces } from './json.js';

const isNamed = (name) => (tool) => name && JSON.parse(members(tool).get('name')) === JSON.parse(name);

const find = (agent, list, name) => pieces(agent.get(list)).find(isNamed(name));

export const shadowOf = (agent, name) => find(agent, 'shadow_tools', name);

export function toolOf(agent, name) {
  const tool = find(agent, 'tools', name);
  if (!tool) throw new Error('Someone has removed or renamed this tool since you opened it.');
  return tool;
}

/** The agent's tools with this one changed, or added if it has no name yet. */
export function withTool(agent, name, changes) {
  const tools = pieces(agent.get('tools'));
  if (!name) return array([...tools, object(changes)]);
  const old = toolOf(agent, name);
  const edited = object(new Map([...members(old), ...changes]));
  return array(tools.map((tool) => (tool === old ? edited : tool)));
}

export const withoutTool = (agent, name) =>
  array(pieces(agent.get('tools')).filter((tool) => !isNamed(name)(tool)));

/** The agent's shadows with this tool's replaced by `patch`, or removed. */
export function withShadow(agent, name, patch) {
  const tools = new Set(pieces(agent.get('tools')).map((tool) => JSON.parse(tool).name));
  const applies = ({ name, args_schema }) => tools.has(name) || args_schema;
  const others = pieces(agent.get('shadow_tools')).filter(
    (other) => !isNamed(name)(other) && applies(JSON.parse(other)),
  );
  return array(patch ? [...others, object(patch)] : others);
}

/** The shadow that tries these changes. */
export function trying(agent, name, changes) {
  const patch = new Map([['name', name], ...changes]);
  if (name && patch.get('policy')?.startsWith('{')) {
    // A patch keeps the rules that it does not name.
    const enforced = members(members(toolOf(agent, name)).get('policy'));
    const dropped = [...enforced.keys()].map((rule) => [rule, 'null']);
    patch.set('policy', object(new Map([...dropped, ...members(patch.get('policy'))])));
  }
  return patch;
}

/** What is left to try of a tool's shadow once these changes are enforced, under its new name. */
export function leftToTry(shadow, tool, changes) {
  const enforced = members(tool ?? '{}');
  const differs = ([field, json]) =>
    field !== 'name' && !changes.has(field) && checked(json) !== checked(enforced.get(field) ?? 'null');
  const left = [...members(shadow)].filter(differs);
  const name = changes.get('name') ?? members(shadow).get('name');
  return left.length > 0 && [['name', name], ...left];
}
