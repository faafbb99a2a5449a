// A newcomer's first guarded call, made as an agent's loop would make it.

import { call } from './api.js';
import { leaveFor } from './navigation.js';

const post = async (path, body) => (await call(`POST ${path}`, body)).json();

/** The button carries the bodies, which the page also shows as commands. */
export async function sendExample({ dataset }) {
  await post('/agents', dataset.agent);
  const { run_id } = await post('/agent-runs', dataset.run);
  const { approval_id } = await post(`/agent-runs/${run_id}/guard-tool`, dataset.example);
  leaveFor(`/ui/approvals/${approval_id}`, 'The guard stopped this call. Now you decide.');
}
