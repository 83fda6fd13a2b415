// What a service does in addition when it has several processes. This process, the primary, keeps the jobs, sessions,
// schedules, named queues, sinks and log. Its children serve the ports.
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type { DoorCredentials } from '../config/credentials.js';
import type { Config } from '../config/types.js';
import type { DoorParts, Doors, Ports } from '../doors.js';
import { messageOf, SetupError } from '../errors.js';
import type { Gateway, GatewayRole } from '../gateway/gateway.js';
import { startHttpServer, type HttpServer } from '../http/server.js';
import type { Reload } from '../listener/admin/service.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { settlesWithin } from '../notices/timing.js';
import { NO_PORT } from '../pool/descriptor-monitor.js';
import type { ServiceLog } from '../telemetry/log.js';
import type { Metrics } from '../telemetry/metrics.js';
import { Acceptor } from './acceptor.js';
import { BudgetArbiters } from './budgets.js';
import { ChildCalls } from './child-calls.js';
import { ChildHandle, forkChild } from './child-handle.js';
import { ChildrenMetrics } from './children-metrics.js';
import { workOf } from './children-work.js';
import { askEach, Children } from './children.js';
import { FleetUpdates } from './fleet-updates.js';
import { PoolPeers } from './pool-peers.js';
import type { ChildSettings } from './protocol.js';

/** A child that has not answered this long after its time for closing is killed. */
const CLOSE_GRACE_MS = 2000;

/** A SIGTERM for the whole process group may reach a child first, so the primary waits this long for its own. */
const OWN_SIGNAL_MS = 100;

/** Node cuts a longer path short without a word, which would put the socket outside its folder. */
const MAX_SOCKET_PATH_BYTES = 103;

export class Primary implements Doors {
  /** The gateway must be made with this, and then given to `open`. */
  readonly role: GatewayRole;

  private readonly socketPath = privateSocketPath();
  /** Answers the requests that the children pass on. */
  private server: HttpServer | undefined;
  private gateway!: Gateway;
  private reloadSettings: Reload | undefined;
  private settings!: ChildSettings;
  private readonly children: Children;
  private readonly acceptor: Acceptor;
  private readonly updates: FleetUpdates;
  private readonly arbiters = new BudgetArbiters();
  private readonly metrics = new ChildrenMetrics();
  private readonly saltSecret = randomBytes(32);
  private readonly clients = { count: 0 };
  private isStopping = false;

  constructor(pipeline: NoticePipeline, serviceLog: ServiceLog) {
    const { log } = serviceLog;
    this.acceptor = new Acceptor(log);
    this.children = new Children(
      {
        spawn: async (index) =>
          new ChildHandle(await forkChild(), index, (child) => this.callsOf(child), pipeline, serviceLog),
        start: (child) => this.startChild(child),
        ended: (child) => this.metrics.keepCounters(child),
      },
      log,
    );
    this.updates = new FleetUpdates(this.children);
    const budgets = this.arbiters.connect((allowance) => peers.allow(allowance));
    const peers: PoolPeers = new PoolPeers({
      publish: (event) => this.children.ask('apply', event),
      makeRoom: async (refusal) => (await this.children.ask('makeRoom', refusal)).includes(true),
      reportBudget: (report) => budgets.report(report),
    });
    this.role = { isReplica: true, peers, children: { mirrors: this.updates, work: workOf(this.children) } };
  }

  async open(config: Config, credentials: DoorCredentials, parts: DoorParts): Promise<Ports> {
    const { acceptor, children } = this;
    const { gateway, metrics, clientLimit } = parts;
    this.gateway = gateway;
    this.updates.fleet = gateway.fleet;
    this.reloadSettings = parts.reloadSettings;
    this.server = await startHttpServer(config, undefined, parts, true);
    await this.server.listenOnSocket(this.socketPath);
    clientLimit.start([NO_PORT]);
    const wire = config.wire && (await acceptor.listen('wire', config.wire, 'wire.port'));
    const http = await acceptor.listen('http', config.http, '--port or http.port');
    this.settings = {
      credentials,
      config: {
        ...config,
        instance: gateway.instance,
        connections: [],
        schedules: [],
        journal: undefined,
        wire: config.wire && { ...config.wire, port: wire! },
      },
    };
    this.followReplicas();
    this.exposeMetrics(metrics);
    await children.start(config.processes);
    return { http, wire };
  }

  readonly accept: Doors['accept'] = (socket) => this.server!.accept(socket);

  reconfigure({ servers, defaults, auth, log, wire }: Config, credentials: DoorCredentials): Promise<void> {
    this.server!.reconfigure(auth, undefined);
    const { config } = this.settings;
    const users = wire?.users ?? [];
    this.settings = {
      credentials,
      config: { ...config, servers, defaults, auth, log, wire: config.wire && { ...config.wire, users } },
    };
    return this.updates.reload(this.settings);
  }

  beginDrain(drainMs: number): void {
    this.isStopping = true;
    this.children.stopReplacing();
    for (const { channel } of this.children.serving) channel.tell('beginDrain', drainMs);
  }

  /** Resolves when the children's work has ended, and their notices are here. */
  async drain(drainMs: number): Promise<void> {
    await this.children.ask('drain', drainMs);
    await this.metrics.renew(this.children.serving, true);
    await Promise.all(this.children.serving.map((child) => child.noticesArrived()));
  }

  cancelAll(): void {
    for (const { channel } of this.children.serving) channel.tell('cancelAll');
  }

  /** Closes the ports, and resolves when no child is left. */
  async close(graceMs: number): Promise<void> {
    this.acceptor.close();
    const children = [...this.children.all].map((child) => this.closeChild(child, graceMs));
    await Promise.all([this.server?.close(graceMs), ...children]);
    rmSync(dirname(this.socketPath), { recursive: true, force: true });
  }

  private async startChild(child: ChildHandle): Promise<void> {
    const { settings, socketPath, saltSecret } = this;
    await this.updates.start(child, {
      index: child.index,
      settings,
      socketPath,
      saltSecret,
      canReload: this.reloadSettings !== undefined,
    });
    child.channel.tell('divideAmong', this.gateway.servers.replicas);
    child.isServing = true;
    this.acceptor.add(child.process);
  }

  private async closeChild(child: ChildHandle, graceMs: number): Promise<void> {
    this.acceptor.remove(child.process);
    const closing = askEach([child], 'close', graceMs).then(([last]) => last && child.takeMetrics(last));
    await settlesWithin(closing, graceMs + CLOSE_GRACE_MS);
    child.kill('it was told to end');
    await child.ended;
  }

  private followReplicas(): void {
    const { journal, servers } = this.gateway;
    journal?.replica.beaten.listen(() => {
      for (const { channel } of this.children.serving) channel.tell('divideAmong', servers.replicas);
    });
  }

  private exposeMetrics(metrics: Metrics): void {
    const { children, gateway } = this;
    metrics.others = async (peek) => {
      await this.metrics.renew(children.serving, peek);
      gateway.servers.elsewhere = children.serving.flatMap(
        ({ latestMetrics }) => latestMetrics?.servers ?? [],
      );
      return this.metrics.valuesOf(children.serving);
    };
    metrics.expose(
      () => children,
      [
        {
          name: 'pgfan_processes',
          help: 'Child processes that serve the ports.',
          read: ({ serving }) => serving.length,
        },
        {
          name: 'pgfan_process_restarts_total',
          help: 'Child processes that ended and were replaced.',
          read: ({ restarts }) => restarts,
        },
      ],
    );
  }

  private callsOf(child: ChildHandle): ChildCalls {
    const { gateway, children, arbiters, clients, reloadSettings } = this;
    const retire = (): void =>
      void setTimeout(() => {
        if (!this.isStopping && child.isServing) void this.closeChild(child, gateway.limits.drainMs);
      }, OWN_SIGNAL_MS);
    return new ChildCalls(child, { gateway, children, arbiters, clients, reloadSettings, retire });
  }
}

/** Makes a folder that only this user can enter. */
function privateSocketPath(): string {
  const prefix = join(tmpdir(), 'pgfan-');
  try {
    if (Buffer.byteLength(`${prefix}XXXXXX/http`) > MAX_SOCKET_PATH_BYTES)
      throw new Error(`${tmpdir()} is too long for a socket's path`);
    return join(mkdtempSync(prefix), 'http');
  } catch (error) {
    throw new SetupError(`processes: they need a folder for a socket, so set TMPDIR: ${messageOf(error)}`);
  }
}
