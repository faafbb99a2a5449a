// Takes a turn at each conversation that it is sent, and stays until it is killed.
import { Checkrein } from 'checkrein';
import { type Conversation, go } from './conversation.js';

process.on('message', async (chats: (Conversation & { runId: string })[]) => {
  const client = new Checkrein();
  const turns = chats.map(async (chat) => go(chat, (await client.resumeAgentRun(chat.runId)).run));
  process.send!(await Promise.all(turns));
});
