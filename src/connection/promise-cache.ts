/**
 * An LRU cache of promises. Callers share a promise while it is pending and after it resolves; a rejected one is
 * evicted.
 */
export class PromiseCache<Value> {
  private readonly entries = new Map<string, Promise<Value>>();

  constructor(private readonly capacity: number) {}

  get(key: string, make: () => Promise<Value>): Promise<Value> {
    const entry = this.entries.get(key) ?? this.start(key, make);
    // A Map iterates in insertion order, so its first key is then the least recently used.
    this.entries.delete(key);
    this.entries.set(key, entry);
    if (this.entries.size > this.capacity) this.entries.delete(this.entries.keys().next().value!);
    return entry;
  }

  private start(key: string, make: () => Promise<Value>): Promise<Value> {
    const entry = make();
    entry.catch(() => {
      if (this.entries.get(key) === entry) this.entries.delete(key);
    });
    return entry;
  }
}
