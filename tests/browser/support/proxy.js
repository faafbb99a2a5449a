// nginx in front of the server, with the settings that the manual gives.

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';

const MANUAL = new URL('../../../docs/operations.md', import.meta.url);

export class Proxy {
  #child;
  /** Holds the port until nginx starts, so that no other test is given it. */
  #probe;

  /** The server must be told the proxy's address before the proxy is told the server's. */
  async choosePort() {
    this.#probe = createServer().listen(0, '127.0.0.1').unref();
    await once(this.#probe, 'listening');
    this.port = this.#probe.address().port;
    this.url = `https://localhost:${this.port}`;
    return this;
  }

  /** Gives a test of whether it is listening. */
  start(folder, upstream) {
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost';
    const files = ['-keyout', 'key.pem', '-out', 'fullchain.pem'];
    execFileSync('openssl', [...request.split(' '), ...files], { cwd: folder, stdio: 'ignore' });
    const settings = /```nginx\n(.*?)```/s
      .exec(readFileSync(MANUAL, 'utf8'))[1]
      .replace('127.0.0.1:3100', new URL(upstream).host)
      .replace('listen 443', `listen 127.0.0.1:${this.port}`)
      .replace(/\/etc\/ssl\/checkrein|\/var\/log\/nginx/g, folder);
    const buffers = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
      (kind) => `${kind}_temp_path ${folder};`,
    );
    const [config, pid] = [join(folder, 'nginx.conf'), join(folder, 'nginx.pid')];
    const main = `daemon off; master_process off; pid ${pid}; events {}`;
    writeFileSync(config, `${main} http { access_log off; ${buffers.join(' ')} ${settings} }`);
    this.#probe.close();
    this.#child = spawn('nginx', ['-e', 'stderr', '-c', config], { stdio: 'ignore' });
    return () => existsSync(pid);
  }

  async stop() {
    if (this.#child?.kill('SIGKILL')) await once(this.#child, 'exit');
  }
}
