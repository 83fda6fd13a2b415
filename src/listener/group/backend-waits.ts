import type { ClientMeter } from '../client-meter.js';

/** Meters a group's client, which is waiting while it wants a backend and holds none. Any object may stand for one use. */
export class BackendWaits {
  private readonly wanted = new Set<object>();
  private readonly held = new Set<object>();

  constructor(private readonly meter: ClientMeter) {}

  want(use: object): void {
    this.wanted.add(use);
    this.update();
  }

  hold(use: object): void {
    if (!this.wanted.delete(use)) return;
    this.held.add(use);
    this.meter.leases++;
    this.update();
  }

  end(use: object): void {
    if (this.wanted.delete(use) || this.held.delete(use)) this.update();
  }

  private update(): void {
    this.meter.enter(this.wanted.size > 0 && this.held.size === 0 ? 'waiting' : 'running');
  }
}
