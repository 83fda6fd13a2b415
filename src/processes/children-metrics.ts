// Adds the children's metrics to the primary's page.
import { settlesWithin } from '../notices/timing.js';
import { addCounters, type MetricValues } from '../telemetry/metrics.js';
import type { ChildHandle } from './child-handle.js';
import { askEach } from './children.js';

/** For a child that takes longer to answer, the page has its previous figures. */
const ANSWER_MS = 2000;

export class ChildrenMetrics {
  /** The last known counters of the children that have ended, so that no total falls. */
  private ofEnded: MetricValues = [];

  /** Renews each child's `latestMetrics`. */
  async renew(children: ChildHandle[], peek: boolean): Promise<void> {
    await settlesWithin(Promise.all(children.map((child) => this.ask(child, peek))), ANSWER_MS);
  }

  valuesOf(children: ChildHandle[]): MetricValues[] {
    return [this.ofEnded, ...children.map(({ latestMetrics }) => latestMetrics?.values ?? [])];
  }

  keepCounters({ latestMetrics }: ChildHandle): void {
    this.ofEnded = addCounters(this.ofEnded, latestMetrics?.values ?? []);
  }

  private async ask(child: ChildHandle, peek: boolean): Promise<void> {
    const [metrics] = await askEach([child], 'metrics', peek);
    if (metrics) child.takeMetrics(metrics);
  }
}
