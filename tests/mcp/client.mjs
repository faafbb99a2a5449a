// An official npm client: `client.mjs GENERATION COMMAND…`. It prints the protocol version and the
// tools, then makes the call on each line of its input and prints the result.
import process from 'node:process';
import { createInterface } from 'node:readline';

const [generation, command, ...args] = process.argv.slice(2);
const modules = {
  1: ['@modelcontextprotocol/sdk/client/index.js', '@modelcontextprotocol/sdk/client/stdio.js'],
  2: ['@modelcontextprotocol/client', '@modelcontextprotocol/client/stdio'],
};
const [{ Client }, { StdioClientTransport }] = await Promise.all(
  modules[generation].map((name) => import(name)),
);
const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

const client = new Client(
  { name: 'test', version: '1' },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: 'auto' } },
);
if (generation === '2') {
  const agree = () => ({ action: 'accept', content: { sure: true } });
  client.setRequestHandler('elicitation/create', agree);
}
await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
print({ version: client.getNegotiatedProtocolVersion?.(), tools: tools.map(({ name }) => name) });
for await (const line of createInterface({ input: process.stdin })) {
  print(await client.callTool(JSON.parse(line)));
}
await client.close();
