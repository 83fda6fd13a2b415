// Sends pages of jobs. A page keeps its bytes alive even if the job is evicted, so they count until it has been read.
import type { FastifyReply } from 'fastify';
import type { AnswerBudget } from '../gateway/output/answer-budget.js';
import { memoryOf, type JsonParts } from '../gateway/output/json.js';
import { onDelivered, sendJsonParts } from './respond.js';

/** The pages under way, each with its size, by the owner of the bytes that they share. */
const pagesByOwner = new WeakMap<object, Map<AnswerBudget, number>>();

/** Pages of one `owner` lie in the same memory, so only the largest of them is charged. */
export function sendPage(reply: FastifyReply, parts: JsonParts, budget: AnswerBudget, owner: object): void {
  const pages = pagesByOwner.get(owner) ?? new Map<AnswerBudget, number>();
  pagesByOwner.set(owner, pages.set(budget, memoryOf(parts)));
  chargeLargest(pages);
  budget.shared.makeRoomForStream(budget);
  onDelivered(reply, () => {
    pages.delete(budget);
    budget.close();
    chargeLargest(pages);
  });
  sendJsonParts(reply, parts, budget);
}

function chargeLargest(pages: Map<AnswerBudget, number>): void {
  let largest: AnswerBudget | undefined;
  for (const [budget, bytes] of pages) if (!largest || bytes > pages.get(largest)!) largest = budget;
  for (const [budget, bytes] of pages) budget.track((budget === largest ? bytes : 0) - budget.used);
}
