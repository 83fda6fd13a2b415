export interface ListNode<Item> {
  readonly item: Item;
  previous: ListNode<Item> | undefined;
  next: ListNode<Item> | undefined;
}

/** A queue that anyone can leave in constant time. A Set slows down when its front is deleted again and again. */
export class LinkedList<Item> {
  size = 0;
  private head: ListNode<Item> | undefined;
  private tail: ListNode<Item> | undefined;

  get first(): Item | undefined {
    return this.head?.item;
  }

  *[Symbol.iterator](): Generator<Item> {
    for (let link = this.head; link; link = link.next) yield link.item;
  }

  push(item: Item): ListNode<Item> {
    const link: ListNode<Item> = { item, previous: this.tail, next: undefined };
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

  remove(link: ListNode<Item>): void {
    if (link.previous) link.previous.next = link.next;
    else this.head = link.next;
    if (link.next) link.next.previous = link.previous;
    else this.tail = link.previous;
    this.size--;
  }
}
