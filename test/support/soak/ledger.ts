/** What a caller was told of one attempt at a write on one target. */
export type Claim = 'committed' | 'notCommitted' | 'unknown';

const ALLOWED_ROWS: Record<Claim, number[]> = { committed: [1], notCommitted: [0], unknown: [0, 1] };

export function claimOf({ status, safeToRetry }: { status: string; safeToRetry?: boolean }): Claim {
  if (status === 'ok') return 'committed';
  return safeToRetry ? 'notCommitted' : 'unknown';
}

/** One row with a unique id, which is to be inserted on some targets. */
export class Write {
  private readonly attempts: { target: string; claim: Claim; evidence: unknown }[] = [];

  constructor(
    readonly id: number,
    readonly load: string,
    readonly targets: string[],
  ) {}

  record(target: string, claim: Claim, evidence: unknown) {
    this.attempts.push({ target, claim, evidence });
  }

  recordAll(claim: Claim, evidence: unknown) {
    for (const target of this.targets) this.record(target, claim, evidence);
  }

  /** What all the attempts on a target add up to. With none, the row must not be there. */
  claimOn(target: string): Claim {
    const claims = this.attemptsOn(target).map(({ claim }) => claim);
    return (['committed', 'unknown'] as const).find((claim) => claims.includes(claim)) ?? 'notCommitted';
  }

  attemptsOn(target: string) {
    return this.attempts.filter((attempt) => attempt.target === target);
  }
}

/** Every write of a soak, with what its caller was told. */
export class Ledger {
  readonly writes: Write[] = [];

  add(load: string, targets: string[]): Write {
    const write = new Write(this.writes.length + 1, load, targets);
    this.writes.push(write);
    return write;
  }

  /** Compares the claims with the ids in a target's table. */
  discrepancies(target: string, ids: number[]): string[] {
    const rows = new Map<number, number>();
    for (const id of ids) rows.set(id, (rows.get(id) ?? 0) + 1);
    return this.writes.flatMap((write) => {
      const [claim, count] = [write.claimOn(target), rows.get(write.id) ?? 0];
      if (ALLOWED_ROWS[claim].includes(count)) return [];
      const evidence = JSON.stringify(write.attemptsOn(target).map(({ evidence }) => evidence));
      return `write ${write.id} on ${target} is ${claim}, but has ${count} rows (${write.load}: ${evidence})`;
    });
  }

  /** How many writes to single targets have each claim. */
  counts(): Record<Claim, number> {
    const counts = { committed: 0, notCommitted: 0, unknown: 0 };
    for (const write of this.writes) for (const target of write.targets) counts[write.claimOn(target)]++;
    return counts;
  }
}
