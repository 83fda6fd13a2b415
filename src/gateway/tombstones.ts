const MAX_REMEMBERED = 10_000;

/** Remembers what became of the latest ids to go, so that asking for one gets the reason. */
export class Tombstones<Fate> {
  private readonly fates = new Map<string, { owner: string; fate: Fate }>();

  add(id: string, owner: string, fate: Fate): void {
    this.fates.set(id, { owner, fate });
    if (this.fates.size > MAX_REMEMBERED) this.fates.delete(this.fates.keys().next().value!);
  }

  of(id: string, owner: string): Fate | undefined {
    const stone = this.fates.get(id);
    return stone?.owner === owner ? stone.fate : undefined;
  }
}
