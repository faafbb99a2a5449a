// An official npm client: `client.mjs GENERATION COMMAND…`, or `client.mjs GENERATION URL HEADERS`.
// It prints the protocol version and the tools, then makes the call on each line of its input and
// prints the result.
import process from 'node:process';
import { createInterface } from 'node:readline';
import { URL } from 'node:url';

const [generation, target, ...args] = process.argv.slice(2);
const modules = {
  1: ['index', 'stdio', 'streamableHttp'].map((it) => `@modelcontextprotocol/sdk/client/${it}.js`),
  2: ['', '/stdio', ''].map((it) => `@modelcontextprotocol/client${it}`),
};
const [{ Client }, { StdioClientTransport }, { StreamableHTTPClientTransport }] = await Promise.all(
  modules[generation].map((name) => import(name)),
);
const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

const client = new Client(
  { name: 'test', version: '1' },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: 'auto' } },
);
const elicitation =
  generation === '2'
    ? 'elicitation/create'
    : (await import('@modelcontextprotocol/sdk/types.js')).ElicitRequestSchema;
client.setRequestHandler(elicitation, () => ({ action: 'accept', content: { sure: true } }));
const transport = target.startsWith('http')
  ? new StreamableHTTPClientTransport(new URL(target), {
      requestInit: { headers: JSON.parse(args[0]) },
    })
  : new StdioClientTransport({ command: target, args });
await client.connect(transport);
const { tools } = await client.listTools();
print({ version: client.getNegotiatedProtocolVersion?.(), tools: tools.map(({ name }) => name) });
for await (const line of createInterface({ input: process.stdin })) {
  print(await client.callTool(JSON.parse(line)).catch((error) => ({ raised: String(error) })));
}
await transport.terminateSession?.();
await client.close();
