// The page of suggested rules: their evidence, and the way through replay and shadow to enforcing.

import { call } from './api.js';
import { agentOf, counted, element, replay, save } from './editor.js';
import { attempt, confirmed, toast } from './forms.js';
import { array, members, pieces } from './json.js';

const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

const form = document.getElementById('suggestion');
/** The agent that the suggestion builds on. A save fails if someone has changed it since. */
let agent;
/** The texts of all the tools, and of those that differ from the agent's. */
let tools, changed;

/** Names come from the model, so what cannot be seen in them is spelt out. */
const visible = (text) =>
  text.replace(UNSEEN, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);

const nameOf = (tool) => JSON.parse(members(tool).get('name'));

function ruleRow({ summary, supported, stopped }) {
  const piece = (text, at) => (at % 2 ? element('code', '', text) : text);
  const evidence = `Supported by ${counted(supported, 'call')}, would have stopped ${stopped}`;
  const rule = element('div', '', ...visible(summary).split('`').map(piece));
  return element('div', '', rule, element('div', 'hint', evidence));
}

function show({ runs, calls, evidence, omitted }) {
  const section = (name, ...rows) =>
    element('div', 'part', element('h3', 'mono', visible(name)), ...rows);
  const byTool = Map.groupBy(evidence, (rule) => rule.tool);
  const found = changed.length ? counted(evidence.length, 'new rule') : 'Nothing to add';
  document
    .getElementById('suggested')
    .replaceChildren(
      element('p', 'hint', `${found}, from ${counted(calls, 'call')} in ${counted(runs, 'run')}`),
      ...changed.map(nameOf).map((name) => section(name, ...(byTool.get(name) ?? []).map(ruleRow))),
      ...omitted.map(({ tool, reason }) =>
        section(tool, element('p', 'hint', `Left out: ${reason.replaceAll('`', '')}.`)),
      ),
    );
}

/** The agent's shadows of the tools that the suggestion leaves as they are. */
function otherShadows() {
  const names = new Set(changed.map(nameOf));
  return pieces(agent.get('shadow_tools')).filter((patch) => !names.has(nameOf(patch)));
}

async function suggest() {
  agent = await agentOf(form);
  const answer = await (await call(`POST /agents/${form.dataset.agent}/suggest`, '{}')).text();
  const current = new Set(pieces(agent.get('tools')));
  tools = members(answer).get('tools');
  changed = pieces(tools).filter((tool) => !current.has(tool));
  show(JSON.parse(answer));
  if (otherShadows().length < pieces(agent.get('shadow_tools')).length) {
    form.querySelector('[value=shadow]').dataset.confirm = "Replace these tools' shadows?";
  }
  form.querySelectorAll('button').forEach((button) => (button.disabled = changed.length === 0));
}

const ACTIONS = {
  replay: () => replay(form, ['tools', tools]),
  async shadow() {
    const patches = array([...otherShadows(), ...changed]);
    const body = `{"shadow_tools":${patches},"if_version":${agent.get('version')}}`;
    agent = members(await (await call(`PATCH /agents/${form.dataset.agent}`, body)).text());
    toast('The rules are in shadow. Calls that they would stop are marked in their runs.', 'good');
  },
  enforce: () => save(form, agent, ['tools', tools], ['shadow_tools', array(otherShadows())]),
};

form.addEventListener('submit', (event) => {
  event.preventDefault();
  const button = event.submitter;
  attempt(form, async () => {
    if (!(await confirmed(button))) return;
    if ((await agentOf(form)).get('version') !== agent.get('version')) {
      throw new Error('Someone has changed this agent. Reload the page for a new suggestion.');
    }
    await ACTIONS[button.value]();
  });
});
attempt(form, suggest);
