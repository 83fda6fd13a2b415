// Answers one child's calls in the primary, and keeps track of what that child holds of the service's.
import { messageOf, SetupError } from '../errors.js';
import type { Caller } from '../gateway/caller.js';
import type { Gateway } from '../gateway/gateway.js';
import { makeReport } from '../listener/admin/report.js';
import type { Reload, Report } from '../listener/admin/service.js';
import { DatabaseStats } from '../listener/admin/stats.js';
import type { LimitRefusal } from '../pool/connection-limits.js';
import type { PeerEvent } from '../pool/registry.js';
import type { BudgetArbiters, BudgetReport } from './budgets.js';
import type { ChildHandle } from './child-handle.js';
import { askEach, type Children } from './children.js';
import { applyPeerEvent } from './pool-peers.js';
import type { PrimaryMethods } from './protocol.js';

/** The parts of the primary that all children's calls share. */
export interface PrimaryParts {
  gateway: Gateway;
  children: Children;
  arbiters: BudgetArbiters;
  /** The logged-in clients of the listener, in all children. */
  clients: { count: number };
  reloadSettings: Reload | undefined;
  retire(): void;
}

export class ChildCalls implements PrimaryMethods {
  private readonly budgets: ReturnType<BudgetArbiters['connect']>;
  private readonly vacating = new Set<string>();
  private clients = 0;

  constructor(
    private readonly child: ChildHandle,
    private readonly parts: PrimaryParts,
  ) {
    this.budgets = parts.arbiters.connect((allowance) => child.channel.tell('allow', allowance));
  }

  /** Frees what the child held when it ended. */
  close(): void {
    this.budgets.close();
    for (const id of this.vacating) void this.publish({ kind: 'vacated', id });
    this.parts.clients.count -= this.clients;
  }

  reportBudget(report: BudgetReport): void {
    this.budgets.report(report);
  }

  async publish(event: PeerEvent): Promise<void> {
    if (event.kind === 'vacating') this.vacating.add(event.id);
    if (event.kind === 'vacated') this.vacating.delete(event.id);
    applyPeerEvent(this.parts.gateway, event);
    await askEach(this.siblings, 'apply', event);
  }

  async makeRoom(refusal: LimitRefusal): Promise<boolean> {
    const here = this.parts.gateway.servers.registry.connectionLimits.makeRoom(refusal);
    return (await Promise.all([here, askEach(this.siblings, 'makeRoom', refusal)])).flat().includes(true);
  }

  admitClient(limit: number): boolean {
    const { clients } = this.parts;
    if (clients.count >= limit) return false;
    clients.count++;
    this.clients++;
    return true;
  }

  clientLeft(): void {
    this.parts.clients.count--;
    this.clients--;
  }

  async cancelClient(index: number, pid: number, secretKey: number): Promise<void> {
    await askEach(
      this.siblings.filter((each) => each.index === index),
      'cancelClient',
      pid,
      secretKey,
    );
  }

  /** The primary has no clients, but its jobs and sessions have backends. */
  async reports(admin: Caller): Promise<Report[]> {
    const { gateway, children } = this.parts;
    const stats = new DatabaseStats(() => false);
    const isPassthrough = gateway.config.wire!.auth === 'passthrough';
    const own = makeReport(admin, { gateway, clients: [], clientsLoggingIn: 0, stats, isPassthrough });
    return (await Promise.all([own.finally(() => stats.close()), children.ask('report', admin)])).flat();
  }

  async pause(admin: Caller, name: string): Promise<void> {
    await this.parts.gateway.connections.pause(admin, name);
  }

  async resume(admin: Caller, name: string): Promise<void> {
    await this.parts.gateway.connections.resume(admin, name);
  }

  async reconnect(admin: Caller, name: string): Promise<void> {
    await this.parts.gateway.connections.reconnect(admin, name);
  }

  async reload(): Promise<string[]> {
    try {
      return await this.parts.reloadSettings!();
    } catch (error) {
      throw new SetupError(messageOf(error));
    }
  }

  retire(): void {
    this.parts.retire();
  }

  private get siblings(): ChildHandle[] {
    return this.parts.children.serving.filter((each) => each !== this.child);
  }
}
