export interface Link<Item> {
  readonly item: Item;
  previous: Link<Item> | undefined;
  next: Link<Item> | undefined;
}

/** A queue that anyone can leave in constant time. A Set slows down when its front is deleted again and again. */
export class LinkedList<Item> {
  size = 0;
  private head: Link<Item> | undefined;
  private tail: Link<Item> | undefined;

  get first(): Item | undefined {
    return this.head?.item;
  }

  push(item: Item): Link<Item> {
    const link: Link<Item> = { item, previous: this.tail, next: undefined };
    if (this.tail) this.tail.next = link;
    else this.head = link;
    this.tail = link;
    this.size++;
    return link;
  }

  shift(): Item | undefined {
    const { head } = this;
    if (head) this.remove(head);
    return head?.item;
  }

  remove(link: Link<Item>): void {
    if (link.previous) link.previous.next = link.next;
    else this.head = link.next;
    if (link.next) link.next.previous = link.previous;
    else this.tail = link.previous;
    this.size--;
  }
}
