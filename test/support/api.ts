// A caller of pgfan's HTTP API that shares no code with pgfan.
import { once } from 'node:events';
import { request as httpRequest, type Agent, type IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';

export interface CallOptions {
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export function apiAt(url: string, defaultHeaders: Record<string, string> = {}, agent?: Agent) {
  /** The response with its body unread. A string or a Buffer is sent as it is. */
  async function open(method: string, path: string, body?: unknown, options: CallOptions = {}) {
    const raw = typeof body === 'string' || Buffer.isBuffer(body) || body === undefined;
    const headers = { ...defaultHeaders, ...options.headers };
    const request = httpRequest(url + path, { method, headers, agent, signal: options.signal });
    request.end(raw ? body : JSON.stringify(body));
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    request.on('error', () => {});
    return response;
  }

  async function call(method: string, path: string, body?: unknown, options?: CallOptions) {
    const response = await open(method, path, body, options);
    const text = Buffer.concat(await response.toArray()).toString();
    const isJson = /[/+]json/.test(response.headers['content-type'] ?? '');
    return {
      status: response.statusCode!,
      headers: response.headers,
      text,
      body: isJson ? JSON.parse(text) : undefined,
    };
  }

  const withTargets = (body: any) =>
    'perTarget' in body || 'session' in body ? body : { targets: '*', ...body };

  /** The answer of a fan-out that ran: to every target, unless the body says otherwise. */
  async function query(body: object, options?: CallOptions) {
    const answer = await call('POST', '/v1/query', withTargets(body), options);
    if (answer.status !== 200) throw new Error(`HTTP ${answer.status}: ${answer.text}`);
    return answer.body;
  }

  const openStream = (body: object, options: CallOptions = {}) =>
    open('POST', '/v1/query', withTargets(body), { ...options, headers: { accept: 'application/x-ndjson' } });

  return {
    url,
    open,
    call,
    query,
    openStream,
    /** The first target's result. */
    async run(sql: unknown, more: object = {}) {
      return (await query({ sql, ...more })).results[0];
    },
    async stream(body: object) {
      return readEvents(await openStream(body));
    },
    /** The sum of a metric's samples whose labels hold `labels`. */
    async metric(name: string, labels = '') {
      const lines = (await call('GET', '/metrics')).text.split('\n');
      const samples = lines.filter((line) => /^\w+/.exec(line)?.[0] === name && line.includes(labels));
      if (samples.length === 0) throw new Error(`no sample of ${name} ${labels}`);
      return samples.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
    },
  };
}

export async function* eventsOf(response: IncomingMessage): AsyncGenerator<any> {
  for await (const line of createInterface({ input: response })) yield JSON.parse(line);
}

export async function readEvents(response: IncomingMessage): Promise<any[]> {
  const events = [];
  for await (const event of eventsOf(response)) events.push(event);
  return events;
}
