// A child process: a gateway and both front doors, on the connections that the primary hands over.
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { Socket } from 'node:net';
import { dirname } from 'node:path';
import type { ActivityList } from '../api/activity.js';
import type { ActivityFilter } from '../gateway/activity/activity.js';
import type { Caller } from '../gateway/caller.js';
import { exposeGatewayMetrics } from '../gateway/gateway-metrics.js';
import { Gateway } from '../gateway/gateway.js';
import type { ProcessUsage } from '../gateway/targets/admin.js';
import type { ConnectionDefinition } from '../gateway/targets/connection.js';
import { unpackDefinitions } from '../gateway/targets/packed-definitions.js';
import { startChildHttpServer, type HttpServer } from '../http/server.js';
import type { Report } from '../listener/admin/service.js';
import { Listener, type ListenerParts } from '../listener/listener.js';
import { WireMetrics } from '../listener/wire-metrics.js';
import type { LimitRefusal } from '../pool/connection-limits.js';
import { DescriptorMonitor } from '../pool/descriptor-monitor.js';
import type { PeerEvent } from '../pool/registry.js';
import { createServiceLog } from '../telemetry/log.js';
import { Metrics } from '../telemetry/metrics.js';
import { exposeProcessMetrics } from '../telemetry/process-metrics.js';
import type { HandOver } from './acceptor.js';
import type { BudgetAllowance } from './budgets.js';
import { Channel } from './channel.js';
import { NoticeSender } from './notice-sender.js';
import { applyPeerEvent, PoolPeers } from './pool-peers.js';
import {
  CALLS_FD,
  NOTICES_FD,
  type CallerData,
  type ChildMethods,
  type ChildMetrics,
  type ChildSettings,
  type ChildSetup,
  type FleetUpdate,
  type PrimaryMethods,
} from './protocol.js';

export class Child implements ChildMethods {
  private readonly serviceLog = createServiceLog('info');
  readonly primary = new Channel<PrimaryMethods>(new Socket({ fd: CALLS_FD }), this, (err) =>
    this.serviceLog.log.error({ err }, "internal error in the primary's call"),
  );
  private readonly ownMetrics = new Metrics();
  private readonly peers = new PoolPeers({
    publish: (event) => this.primary.call('publish', event),
    makeRoom: (refusal) => this.primary.call('makeRoom', refusal),
    reportBudget: (report) => this.primary.tell('reportBudget', report),
  });
  // `start` is the primary's first call, and sets these.
  private notices!: NoticeSender;
  private gateway!: Gateway;
  private descriptors!: DescriptorMonitor;
  private server!: HttpServer;
  private listener: Listener | undefined;
  private socketPath: string | undefined;

  private latestChange: Promise<unknown> = Promise.resolve();
  private drained: Promise<void> | undefined;

  constructor() {
    process.on('message', this.accept);
    void this.primary.closed.then(() => {
      if (this.socketPath) rmSync(dirname(this.socketPath), { recursive: true, force: true });
      // An exit would wait for threads, and for whatever they wait for.
      process.kill(process.pid, 'SIGKILL');
    });
  }

  start(setup: ChildSetup, fleet: FleetUpdate): Promise<void> {
    const { socketPath, settings } = setup;
    const { config, credentials } = settings;
    const { serviceLog, ownMetrics: metrics, peers } = this;
    const { log } = serviceLog;
    this.socketPath = socketPath;
    this.notices = new NoticeSender(config.notices, new Socket({ fd: NOTICES_FD, readable: false }), log);
    const gateway = (this.gateway = new Gateway(config, this.notices, log, { isReplica: false, peers }));
    const descriptors = (this.descriptors = new DescriptorMonitor(
      gateway.servers.registry.connectionLimits.descriptors,
      log,
    ));
    exposeGatewayMetrics(metrics, gateway);
    exposeProcessMetrics(metrics, () => ({
      droppedLogLines: serviceLog.dropped(),
      descriptorShortages: descriptors.shortages,
      isReloadFailing: false,
    }));
    const wireMetrics = new WireMetrics(metrics);
    this.listener =
      config.wire &&
      new Listener(config.wire, credentials.wire, {
        gateway,
        metrics: wireMetrics,
        clientLimit: descriptors,
        ...this.listenerParts(setup),
      });
    return this.inOrder(async () => {
      this.server = await startChildHttpServer(
        config,
        credentials.http,
        { gateway, metrics, clientLimit: descriptors },
        socketPath,
      );
      await this.applyUpdate(fleet);
      descriptors.start([]);
    });
  }

  update(update: FleetUpdate): Promise<void> {
    return this.inOrder(() => this.applyUpdate(update));
  }

  async pause(name: string, timeoutMs: number): Promise<string[] | undefined> {
    // The changes that come after it, such as a resume, must not wait for the pause's end.
    const [pausing] = await this.inOrder(() => [this.gateway.connections.pauseHere(name, timeoutMs)]);
    return pausing;
  }

  reconnect(name: string): Promise<void> {
    return this.inOrder(() => this.gateway.connections.reconnectHere(name));
  }

  divideAmong(replicas: number): void {
    this.gateway.servers.divideAmong(replicas);
  }

  allow(allowance: BudgetAllowance): void {
    this.peers.allow(allowance);
  }

  apply(event: PeerEvent): void {
    applyPeerEvent(this.gateway, event);
  }

  makeRoom(refusal: LimitRefusal): Promise<boolean> {
    return this.gateway.servers.registry.connectionLimits.makeRoom(refusal);
  }

  usage(): ProcessUsage {
    return { pools: this.gateway.connections.poolsHere(), servers: this.gateway.servers.states };
  }

  async metrics(peek: boolean): Promise<ChildMetrics> {
    return {
      values: await this.ownMetrics.values(peek),
      notices: this.notices.counts,
      servers: this.gateway.servers.states,
    };
  }

  report(admin: Caller): Promise<Report> {
    return this.listener!.registry.report(admin);
  }

  listActivity(caller: CallerData, filter: ActivityFilter): Promise<ActivityList> {
    return this.gateway.activity.list(this.callerOf(caller), filter);
  }

  cancelWork(caller: CallerData, id: string): Promise<void> {
    return this.gateway.activity.cancel(this.callerOf(caller), id);
  }

  cancelQuery(caller: CallerData, id: string): Promise<void> {
    return this.gateway.cancelQuery(this.callerOf(caller), id);
  }

  cancelClient(pid: number, secretKey: number): Promise<void> {
    return this.listener!.registry.cancel(pid, secretKey);
  }

  ping(): void {}

  beginDrain(drainMs: number): void {
    this.gateway.dispatcher.stopAdmitting();
    this.listener?.registry.beginDrain();
    setTimeout(() => this.gateway.cancelAll(), drainMs);
  }

  drain(drainMs: number): Promise<void> {
    return (this.drained ??= this.gateway
      .close(drainMs, () => this.listener?.close(drainMs))
      .then(() => this.notices.flush()));
  }

  cancelAll(): void {
    this.listener?.cancelAll();
    this.gateway.cancelAll();
  }

  async close(graceMs: number): Promise<ChildMetrics> {
    await Promise.all([this.drain(graceMs), this.server.close(graceMs)]);
    this.descriptors.stop();
    await this.serviceLog.close();
    return this.metrics(true);
  }

  private readonly accept = ({ door, number }: HandOver, socket: Socket | undefined): void => {
    process.send!(number, undefined, undefined, () => undefined);
    if (!socket) return;
    this.descriptors.addClient(socket);
    if (socket.destroyed) return;
    if (door === 'http') this.server.accept(socket);
    else this.listener!.registry.accept(socket);
  };

  private inOrder<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    const result = this.latestChange.then(change);
    this.latestChange = result.catch(() => undefined);
    return result;
  }

  private async applyUpdate({ reload, liveChanges, states = [] }: FleetUpdate): Promise<void> {
    const { fleet } = this.gateway;
    if (reload) {
      const definitions = await unpackDefinitions(reload.definitions);
      await fleet.whenStaged(definitions, () => this.reconfigure(reload.settings, definitions));
    }
    if (liveChanges) fleet.applyLiveChanges(liveChanges);
    for (const state of states) await fleet.connectionNamed(state.name)?.adoptState(state);
  }

  private reconfigure({ config, credentials }: ChildSettings, definitions: ConnectionDefinition[]): void {
    const { wire, auth, log } = config;
    this.gateway.reconfigure({ ...config, connections: definitions.map((each) => each.config) });
    this.server.reconfigure(auth, credentials.http);
    if (wire) this.listener?.reconfigure(wire.users, credentials.wire);
    this.serviceLog.log.level = log.level;
  }

  private callerOf({ all, ...caller }: CallerData): Caller {
    return all ? this.gateway.overseer(caller) : caller;
  }

  private listenerParts({
    index,
    settings,
    saltSecret,
    canReload,
  }: ChildSetup): Pick<ListenerParts, 'peers' | 'adminService'> {
    const { primary } = this;
    return {
      peers: {
        index,
        count: settings.config.processes,
        saltSecret,
        admit: (limit) => primary.call('admitClient', limit),
        leave: () => primary.tell('clientLeft'),
        cancel: (...args) => primary.call('cancelClient', ...args),
      },
      adminService: {
        reports: (admin) => primary.call('reports', admin),
        pause: (admin, name, signal) =>
          Promise.race([
            primary.call('pause', admin, name),
            once(signal, 'abort').then(() => signal.throwIfAborted()),
          ]),
        resume: (admin, name) => primary.call('resume', admin, name),
        reconnect: (admin, name) => primary.call('reconnect', admin, name),
        reload: canReload ? () => primary.call('reload') : undefined,
      },
    };
  }
}
