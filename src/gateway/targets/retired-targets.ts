import type { FindSuccessor } from '../../pool/pool.js';
import type { Target } from './target.js';

/**
 * The targets that have left the fleet. Work that was accepted before still uses them, so a pause must reach them too.
 * They are held weakly, since only that work knows when it has no more use for them.
 */
export class RetiredTargets {
  private readonly references = new Set<WeakRef<Target>>();
  private readonly finalizer = new FinalizationRegistry<WeakRef<Target>>((each) =>
    this.references.delete(each),
  );

  get targets(): Target[] {
    return [...this.references].flatMap((reference) => reference.deref() ?? []);
  }

  /** No one could resume a retired target, so callers who wait at its pause go to a successor, or fail. */
  retire(target: Target, findSuccessor?: FindSuccessor): Promise<void> {
    const reference = new WeakRef(target);
    this.references.add(reference);
    this.finalizer.register(target, reference);
    if (target.paused) closeOtherLogins(target);
    return target.close(findSuccessor);
  }

  /**
   * Pauses for good the targets that had this name, or belonged to a connection of this name, and returns them.
   * A connection's schemas are paused through its pool.
   */
  pause(name: string): Target[] {
    const targets = this.targets.filter(
      (target) => target.name === name || (target.config.name === name && target.schema === undefined),
    );
    for (const target of targets) {
      target.setPaused(true);
      closeOtherLogins(target);
    }
    return targets;
  }
}

/** A successor's pool logs in as the DSN's user, so it cannot serve those who log in as themselves. */
function closeOtherLogins(target: Target): void {
  if (target.schema !== undefined) return;
  for (const pool of target.pools.slice(1)) void pool.close();
}
