// The page of suggested rules: their evidence, and the way through replay and shadow to enforcing.

import { currentAgent, leaveSaved, patch } from './agent.js';
import { call } from './api.js';
import { counted, element, quoting } from './dom.js';
import { array, members, pieces } from './json.js';
import { confirmed, toast } from './messages.js';
import { attempt } from './problems.js';
import { replay } from './replay.js';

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
  const evidence = `Supported by ${counted(supported, 'call')}, would have stopped ${stopped}`;
  const rule = element('div', '', ...quoting(visible(summary)));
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
  agent = await currentAgent(form);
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
  replay: () => replay(form, [['tools', tools]]),
  async shadow() {
    agent = await patch(form, agent, [['shadow_tools', array([...otherShadows(), ...changed])]]);
    toast('The rules are in shadow. The Shadow tab lists the calls that they would stop.', 'good');
  },
  async enforce() {
    const fields = { tools, shadow_tools: array(otherShadows()) };
    leaveSaved(form.dataset.then, await patch(form, agent, Object.entries(fields)));
  },
};

form.addEventListener('submit', (event) => {
  event.preventDefault();
  const button = event.submitter;
  attempt(form, async () => {
    if (!(await confirmed(button))) return;
    if ((await currentAgent(form)).get('version') !== agent.get('version')) {
      throw new Error('Someone has changed this agent. Reload the page for a new suggestion.');
    }
    await ACTIONS[button.value]();
  });
});
attempt(form, suggest);
