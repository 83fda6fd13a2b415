// Answers made of bytes go straight to the socket, past Fastify's serializer.
import type { FastifyReply } from 'fastify';
import Negotiator from 'negotiator';
import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { AnswerBudget, AnswerMemory } from '../gateway/output/answer-budget.js';
import { areAboutWithin, byteLengthOf, toChunks, type JsonPart } from '../gateway/output/json.js';
import { StreamWriter } from '../gateway/output/stream-writer.js';

export const JSON_TYPE = 'application/json; charset=utf-8';
export const NDJSON_TYPE = 'application/x-ndjson';
export const CSV_TYPE = 'text/csv';

/** A reader that takes nothing of a large answer for this long is cut off, since the memory is shared. */
const STALLED_READER_MS = 60_000;
const LARGE_ANSWER_BYTES = 256 * 1024;

/** Up to these sizes, handing an answer's buffers to the socket takes no longer than making one slice. */
const MAX_READY_BYTES = 8 * 1024 * 1024;
const MAX_READY_PARTS = 2000;

/** An answer of more parts is sent without its length, since adding that up would take too long. */
const MAX_MEASURED_PARTS = 50_000;

/**
 * Sends a small answer at once, and any other in slices as its reader takes them. Given the `budget` that counts the
 * parts, a reader that stalls is disconnected when others need that memory.
 */
export function sendJsonParts(reply: FastifyReply, parts: Iterable<JsonPart>, budget?: AnswerBudget): void {
  const response = reply.hijack().raw;
  if (response.destroyed) return;
  const measured =
    Array.isArray(parts) && parts.length <= MAX_MEASURED_PARTS ? (parts as JsonPart[]) : undefined;
  if (measured && areAboutWithin(measured, LARGE_ANSWER_BYTES))
    return sendChunks(response, toChunks(measured));
  response.setTimeout(STALLED_READER_MS, () => response.destroy());
  const length = measured && byteLengthOf(measured);
  if (measured && length! <= MAX_READY_BYTES && isReady(measured, budget))
    return sendChunks(response, toChunks(measured));
  response.writeHead(200, { 'content-type': JSON_TYPE, ...(measured && { 'content-length': length }) });
  const writer = new StreamWriter(response, budget ?? new AnswerBudget(Infinity, new AnswerMemory(Infinity)));
  writer.keep(() => parts, 0);
  writer.end();
}

function sendChunks(response: ServerResponse, chunks: Buffer[]): void {
  response.writeHead(200, { 'content-type': JSON_TYPE, 'content-length': byteLengthOf(chunks) });
  const last = chunks.pop();
  for (const chunk of chunks) response.write(chunk);
  response.end(last);
}

/** Whether no part has yet to be rendered, and the answer is too small for its reader to be disconnected. */
function isReady(parts: JsonPart[], budget: AnswerBudget | undefined): boolean {
  if (parts.length > MAX_READY_PARTS || !budget || budget.shared.isWorthDisconnecting(budget)) return false;
  return parts.every((part) => typeof part === 'string' || Buffer.isBuffer(part));
}

/** Sets the headers of a stream, which leave with its first bytes. */
export function beginStream(
  reply: FastifyReply,
  contentType: string,
  more: OutgoingHttpHeaders = {},
): ServerResponse {
  // The last header keeps nginx from holding events back.
  const headers = { 'content-type': contentType, 'cache-control': 'no-store', 'x-accel-buffering': 'no' };
  return reply.hijack().raw.writeHead(200, { ...headers, ...more });
}

/** Calls `listener` if the caller leaves before the answer is complete. */
export function onHangUp(reply: FastifyReply, listener: () => void): void {
  const response = reply.raw;
  // The socket, not the response: a request pipelined behind another has no 'close' of its own.
  const { socket } = reply.request.raw;
  if (socket.destroyed) return listener();
  socket.setMaxListeners(0).once('close', listener);
  response.once('finish', () => socket.off('close', listener));
}

export function hangUpSignal(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  onHangUp(reply, () => controller.abort());
  return controller.signal;
}

/** Calls `listener` once the answer has left this process, or never will. */
export function onDelivered(reply: FastifyReply, listener: () => void): void {
  onHangUp(reply, listener);
  reply.raw.once('finish', listener);
}

/** Returns the offered type that the Accept header prefers, or the first if it accepts none. */
export function negotiate<Offer extends string>(
  accept: string | undefined,
  offered: readonly [Offer, ...Offer[]],
): Offer {
  if (accept === undefined || accept === '*/*') return offered[0];
  const exact = offered.find((offer) => offer === accept);
  if (exact) return exact;
  const negotiator = new Negotiator({ headers: { accept: withWeightsOnly(accept) } });
  return (negotiator.mediaType([...offered]) as Offer | undefined) ?? offered[0];
}

/** Each type has one form here, so a parameter such as `charset` or `header` must not rule it out. */
function withWeightsOnly(accept: string): string {
  const ranges = accept
    .toLowerCase()
    .replace(/"(?:[^"\\]|\\.)*"?/g, '')
    .split(',')
    .map((range) => `${range.split(';')[0]!.trim()};q=${Number(/;\s*q=([\d.]+)/.exec(range)?.[1] ?? 1)}`);
  return [...new Set(ranges)].join(',');
}
